"""Libraries that run_tests.sh installs in a folder of their own.

Model Garden needs an older Keras, iterative-stratification brings a package called `tests`,
and `pandas2` holds the pandas of Dataflow's workers.
"""

import importlib
import os
import sys
import types
from pathlib import Path
from unittest import mock

import pytest


def folder_of(package):
    promised = os.environ.get("FOLDPACK_TEST_ORACLES")
    folder = Path(promised or Path(sys.prefix, "oracles"), *package.split("."))
    if not folder.is_dir():
        (pytest.fail if promised else pytest.skip)(f"run_tests.sh installs {package}")
    return folder


def _without_its_init(package):
    sys.modules.setdefault(package, types.ModuleType(package)).__path__ = [str(folder_of(package))]


def iterative_stratification():
    _without_its_init("iterstrat")
    return importlib.import_module("iterstrat.ml_stratifiers").MultilabelStratifiedKFold


def garden_dataloader(name):
    for package in ("", ".vision", ".vision.dataloaders", ".vision.ops"):
        _without_its_init(f"official{package}")
    configs = sys.modules.setdefault("official.vision.configs", mock.Mock())
    configs.semantic_segmentation.DenseFeatureConfig.return_value = types.SimpleNamespace(
        feature_name="image/encoded", num_channels=3, mean=[0] * 3, stddev=[255] * 3
    )
    sys.modules["tf_keras"] = mock.Mock()
    try:
        return importlib.import_module(f"official.vision.dataloaders.{name}")
    finally:
        del sys.modules["tf_keras"]
