"""`tf.data` pipelines, for `load`. Importing this needs TensorFlow, which no conversion does."""

import importlib.util

from foldpack.records.errors import InputError

if importlib.util.find_spec("tensorflow") is None:
    raise InputError(
        "load() needs TensorFlow: pip install 'foldpack[tensorflow]'\n"
        "  records() and random_access() work without it"
    )

from foldpack.records.reading.loading.assembly import build

__all__ = ["build"]
