"""Package attributes that are imported when first used, so that `import foldpack` is instant."""

import ast
import importlib
import sys
from pathlib import Path
from typing import Any


def attribute(package: str, name: str) -> Any:
    """Make the import of `name` that the package's own source shows to type checkers."""
    module = sys.modules[package]
    source = Path(str(module.__file__)).read_bytes() if name in module.__all__ else b""
    for node in (one for one in ast.walk(ast.parse(source)) if isinstance(one, ast.ImportFrom)):
        for alias in (alias for alias in node.names if name == (alias.asname or alias.name)):
            found = getattr(importlib.import_module(str(node.module)), alias.name)
            setattr(module, name, found)  # so that the next use is a plain look-up
            return found
    raise AttributeError(f"module {package!r} has no attribute {name!r}")
