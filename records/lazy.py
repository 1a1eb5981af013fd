"""Package attributes that are imported when first used, so that `import foldpack` is instant."""

import importlib
import sys
from collections.abc import Callable, Mapping
from typing import Any


def exports(package: str, places: Mapping[str, str]) -> Callable[[str], Any]:
    """Return a package's `__getattr__` for {name: "submodule" or "submodule:attribute"}."""

    def attribute(name: str) -> Any:
        if name not in places:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module, _, inner = places[name].partition(":")
        found = getattr(importlib.import_module(f"{package}.{module}"), inner or name)
        setattr(sys.modules[package], name, found)  # so that the next use is a plain look-up
        return found

    return attribute
