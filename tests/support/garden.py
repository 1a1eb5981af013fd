"""Model Garden's own decoders, without the rest of it, which needs an older Keras."""

import importlib
import os
import sys
import types
from pathlib import Path
from unittest import mock

import pytest

_PACKAGES = ("official", "official.vision", "official.vision.dataloaders", "official.vision.ops")


def dataloader(name):
    promised = os.environ.get("FOLDPACK_TEST_GARDEN")
    folder = Path(promised or Path(sys.prefix, "garden"))
    if not (folder / "official").is_dir():
        (pytest.fail if promised else pytest.skip)("run_tests.sh installs Model Garden")
    for package in _PACKAGES:  # whose __init__ files import every model
        sys.modules.setdefault(package, types.ModuleType(package))
        sys.modules[package].__path__ = [str(folder.joinpath(*package.split(".")))]
    configs = sys.modules.setdefault("official.vision.configs", mock.Mock())
    configs.semantic_segmentation.DenseFeatureConfig.return_value = types.SimpleNamespace(
        feature_name="image/encoded", num_channels=3, mean=[0] * 3, stddev=[255] * 3
    )
    sys.modules["tf_keras"] = mock.Mock()
    try:
        return importlib.import_module(f"official.vision.dataloaders.{name}")
    finally:
        del sys.modules["tf_keras"]
