"""A competition from start to finish: crop, extra data, metadata, out-of-fold scores, submission.

python examples/competition.py DATA

DATA holds train.csv (image_id, label, age) with train_images/, last_year/labels.csv beside its
images, and test.csv (image_id, age) with test_images/, in the order of the sample submission.
"""

import argparse
from pathlib import Path

import keras
import numpy as np
import pandas as pd

import foldpack


def crop_to_subject(sample: foldpack.Sample) -> foldpack.Sample | foldpack.Reject:
    """Cut the black border away, and tell the model how much of the frame was left."""
    lit = sample.image.max(axis=2) > 20
    if not lit.any():
        return foldpack.Reject("the image is black")
    rows, columns = np.flatnonzero(lit.any(axis=1)), np.flatnonzero(lit.any(axis=0))
    sample.image = sample.image[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    sample.columns["coverage"] = float(lit.mean())
    return sample


def make_model(size: int, classes: int, ages: pd.Series) -> keras.Model:
    image = keras.Input((size, size, 3), name="image")
    age, coverage = keras.Input((), name="age"), keras.Input((), name="coverage")
    seen = keras.layers.Conv2D(16, 3, 2, activation="relu")(image)
    facts = keras.ops.stack([(age - ages.mean()) / ages.std(), coverage], axis=1)
    both = keras.layers.Concatenate()([keras.layers.GlobalAveragePooling2D()(seen), facts])
    inputs = {"image": image, "age": age, "coverage": coverage}
    model = keras.Model(inputs, keras.layers.Dense(classes, "softmax")(both))
    model.compile(keras.optimizers.Adam(0.03), "sparse_categorical_crossentropy")
    return model


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--size", type=int, default=64)
    given = parser.parse_args(words)

    result = foldpack.convert(
        given.data / "train.csv",
        given.data / "records",
        images=given.data / "train_images",
        extra=given.data / "last_year" / "labels.csv",
        test_table=given.data / "test.csv",
        test_images=given.data / "test_images",
        keep_columns="age",
        steps=[crop_to_subject],
        size=given.size,
        folds=given.folds,
    )
    data, inputs = foldpack.open(result.path), ["image", "age", "coverage"]
    keras.utils.set_random_seed(0)
    test, tested, validated = data.load_split("test", keys=inputs), [], []
    for fold in data.folds:
        train, val = data.load(fold, keys=(inputs, "label"), cache=True)
        model = make_model(given.size, len(data.classes), data.table(data.partition(fold)[0]).age)
        model.fit(train, epochs=given.epochs, shuffle=False, verbose=0)
        # A table is in loading order, so predictions line up with its rows.
        validated.append(data.table(fold).assign(predicted=model.predict(val, verbose=0).argmax(1)))
        tested.append(model.predict(test, verbose=0))

    out_of_fold = pd.concat(validated)
    out_of_fold.to_csv(given.data / "out_of_fold.csv", index=False)
    print(f"Out-of-fold accuracy: {(out_of_fold.predicted == out_of_fold.label).mean():.3f}")
    labels = np.array(data.class_labels)[np.mean(tested, axis=0).argmax(1)]
    submission = pd.DataFrame({"image_id": data.table("test").image_name, "label": labels})
    submission.to_csv(given.data / "submission.csv", index=False)


if __name__ == "__main__":
    main()
