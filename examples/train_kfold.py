"""Train one Keras model per fold, write a submission file, and score the models.

foldpack convert train.csv --images train_images --test-images test_images --output out
python examples/train_kfold.py out --epochs 10 --size 64
"""

import argparse
import csv

import keras
import numpy as np
import pandas as pd

import foldpack


def small_model(size: int, classes: int) -> keras.Model:
    """Quick on a CPU. For real photos, put a pretrained backbone here."""
    layers = [keras.Input((size, size, 3)), keras.layers.Rescaling(2, -1)]
    for filters in (16, 32, 64):
        layers.append(keras.layers.Conv2D(filters, 3, 2, padding="same", activation="relu"))
    layers += [keras.layers.GlobalMaxPooling2D(), keras.layers.Dense(classes, "softmax")]
    model = keras.Sequential(layers)
    model.compile(
        keras.optimizers.Adam(3e-3), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    return model


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", help="the --output of foldpack convert, with --test-images")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--submission", default="submission.csv")
    parser.add_argument("--oof", default="oof.csv", help="for the out-of-fold predictions")
    arguments = parser.parse_args(words)

    keras.utils.set_random_seed(0)
    data = foldpack.open(arguments.dataset)
    options = {"size": arguments.size, "channels": 3, "batch_size": 32}
    # The test split comes in the same order every time, so names and predictions line up.
    test = data.load_split("test", keys="image", **options)
    names = [record["image_name"] for record in data.records("test", keys=["image_name"])]

    tables, predictions = [], []
    for fold in data.folds:
        train, val = data.load(val_fold=fold, augment=True, **options)
        model = small_model(arguments.size, len(data.classes))
        weights = data.class_weights(fold)
        model.fit(train, epochs=arguments.epochs, class_weight=weights, shuffle=False, verbose=0)
        chances = model.predict(val, verbose=0)
        tables.append(pd.DataFrame(chances, data.table(fold)["image_name"], data.class_labels))
        predictions.append(model.predict(test, verbose=0))
        print(f"trained fold {fold}", flush=True)

    labels = [data.class_labels[id_] for id_ in np.mean(predictions, axis=0).argmax(axis=1)]
    with open(arguments.submission, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("image_id", "label"), *zip(names, labels, strict=True)])
    print(f"wrote {len(names):,} rows to {arguments.submission}")

    pd.concat(tables).to_csv(arguments.oof)
    print(data.score(arguments.oof))


if __name__ == "__main__":
    main()
