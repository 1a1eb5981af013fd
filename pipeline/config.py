"""A job in a TOML file."""

import tomllib
from typing import Any

from foldpack.records import storage
from foldpack.records.errors import InputError
from foldpack.records.options import DECLARATIONS, values

_OF_PATHS = (values.path, values.paths, values.path_or_json)
_PATHS = ("source", "output", *(n for n, d in DECLARATIONS.items() if d.parse in _OF_PATHS))
_STEPS = ("step", "steps")


def with_config(given: dict[str, Any], config: Any) -> dict[str, Any]:
    """`given` overrides the config file, and None in it means not given."""
    settings = read_config(storage.normalise(config)) if config else {}
    return settings | {name: value for name, value in given.items() if value is not None}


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

    def beside(value: Any, is_step: bool) -> Any:
        if isinstance(value, list):
            return [beside(item, is_step) for item in value]
        is_path = isinstance(value, str) and (not is_step or ".py:" in value)
        is_relative = is_path and "://" not in value and not value.startswith(("/", "~"))
        return storage.join(storage.parent(path), value) if is_relative else value

    for key in settings.keys() & {*_PATHS, *_STEPS}:
        if key != "class_names" or isinstance(settings[key], str):  # a list is the names themselves
            settings[key] = beside(settings[key], key in _STEPS)
    return settings
