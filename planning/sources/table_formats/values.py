"""How a typed value is spelled as a text cell."""

import datetime
import json
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

BINARY = "<binary data>"
_LISTS = (list, tuple, set, frozenset, np.ndarray)


def spell(value: Any) -> str:
    """Blank for no value, 3 for 3.0, and JSON for a list."""
    if isinstance(value, str):
        return value
    if value is None or value is pd.NA or value is pd.NaT:
        return ""
    if isinstance(value, float | np.floating):
        if math.isnan(value):
            return ""
        return str(int(value)) if abs(float(value)) < 2**63 and value.is_integer() else str(value)
    if isinstance(value, os.PathLike):
        return spell(os.fspath(value))
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return BINARY
    if isinstance(value, np.ndarray) and value.ndim == 0:
        return spell(value.item())
    if isinstance(value, _LISTS):
        items = [spell(item) for item in value]
        ordered = sorted(items) if isinstance(value, set | frozenset) else items
        return json.dumps(ordered, ensure_ascii=False)
    if isinstance(value, Mapping):
        return json.dumps({str(k): spell(v) for k, v in value.items()}, ensure_ascii=False)
    if (
        isinstance(value, datetime.datetime)
        and not value.tzinfo
        and value.time() == value.time().min
    ):
        return value.date().isoformat()
    return str(value)
