"""PyTorch and Ultralytics take gigabytes, so the tests that need them are opted into."""

import os

import pytest

OPTED_IN = bool(os.environ.get("FOLDPACK_TEST_TRAINERS"))
needs_trainers = pytest.mark.skipif(
    not OPTED_IN, reason="pip install torchvision ultralytics, and set FOLDPACK_TEST_TRAINERS=1"
)
