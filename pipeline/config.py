"""A job in a TOML file."""

import tomllib
from typing import Any

from foldpack.records import storage
from foldpack.records.errors import InputError

_PATHS = ("source", "output", "images", "test_images", "class_names", "exclude")


def read_config(path: str) -> dict[str, Any]:
    """The file's settings, named like `convert`'s keywords. Paths are relative to the file."""
    try:
        stored = tomllib.loads(storage.read(path).decode("utf-8-sig"))
    except FileNotFoundError:
        raise InputError(f"there is no config file {storage.shown(path)}") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(
            f"{storage.shown(path)} isn't valid TOML: {error}\n"
            '  write UTF-8 lines such as output = "out" and folds = 5'
        ) from None
    settings = {key.replace("-", "_"): value for key, value in stored.items()}
    for key in _PATHS:
        value = settings.get(key)
        if isinstance(value, str) and "://" not in value and not value.startswith(("/", "~")):
            settings[key] = storage.join(storage.parent(path), value)
    return settings
