"""Train one PyTorch model per fold, and score their out-of-fold predictions.

foldpack convert train.csv --images train_images --output out
python examples/train_kfold_torch.py out --epochs 10 --size 64
"""

import argparse

import pandas as pd
import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision.transforms import v2

import foldpack


def small_model(classes: int) -> nn.Module:
    """Quick on a CPU. For real photos, put a pretrained backbone here."""
    layers = []
    for filters in (16, 32, 64):
        layers += [nn.LazyConv2d(filters, 3, 2, padding=1), nn.BatchNorm2d(filters), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(64, classes))


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", help="the --output of foldpack convert")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--oof", default="oof.csv", help="for the out-of-fold predictions")
    arguments = parser.parse_args(words)

    torch.manual_seed(0)
    data, tables = foldpack.open(arguments.dataset), []
    for fold in data.folds:
        train, val = data.torch(fold, size=arguments.size, transform=v2.RandomHorizontalFlip())
        model = small_model(len(data.classes))
        optimiser = torch.optim.Adam(model.parameters(), 3e-3)
        for _ in range(arguments.epochs):
            for images, labels in DataLoader(train, 32, shuffle=True):
                optimiser.zero_grad()
                nn.functional.cross_entropy(model(images), labels).backward()
                optimiser.step()
        model.eval()
        with torch.no_grad():
            chances = torch.cat([model(images).softmax(1) for images, _ in DataLoader(val, 32)])
        tables.append(pd.DataFrame(chances.numpy(), val.names, data.class_labels))

    pd.concat(tables).to_csv(arguments.oof, index_label="image_name")
    print(data.score(arguments.oof))


if __name__ == "__main__":
    main()
