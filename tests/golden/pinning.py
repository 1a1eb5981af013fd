"""The pin files, and how a result is held against one."""

import json
from pathlib import Path

PINS = Path(__file__).parent / "pins"
TOLERANCE = 3  # levels of 255, in the mean colour of a ninth of an image
# A later foldpack may add keys to a mapping, but not to these.
CLOSED = {"records", "rows", "ordered", "features", "class_counts", "rejects"}


def read(name):
    return json.loads((PINS / f"{name}.json").read_text(encoding="utf-8"))


def write(name, value):
    PINS.mkdir(exist_ok=True)
    (PINS / f"{name}.json").write_text(_text(value) + "\n", encoding="utf-8")


def _text(value, indent=""):
    """JSON with a line for each record or row."""
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    line = json.dumps(value, ensure_ascii=False)
    if len(line) < 200 or not any(isinstance(item, dict | list) for item in items):
        return line
    lines = [_text(item, indent + " ") for item in items]
    if isinstance(value, dict):
        lines = [f"{json.dumps(key)}: {text}" for key, text in zip(value, lines, strict=True)]
    body = ",\n".join(f"{indent} {text}" for text in lines)
    return f"{line[0]}\n{body}\n{indent}{line[-1]}"


def differences(pinned, found, path=("",)):
    """Return a line for each place where `found` departs from the pin."""
    where = "/".join(path)
    if isinstance(pinned, dict) and isinstance(found, dict):
        lines = [f"{where}: lacks {key}" for key in pinned if key not in found]
        if path[-1] in CLOSED:
            lines += [f"{where}: has also {key}" for key in found if key not in pinned]
        for key in (key for key in pinned if key in found):
            lines += differences(pinned[key], found[key], (*path, key))
        return lines
    if isinstance(pinned, list) and isinstance(found, list) and len(pinned) == len(found):
        pairs = enumerate(zip(pinned, found, strict=True))
        return [line for n, pair in pairs for line in differences(*pair, (*path, str(n)))]
    if path[-1] == "signature" and len(pinned) == len(found):
        levels = zip(bytes.fromhex(pinned), bytes.fromhex(found), strict=True)
        same = all(abs(a - b) <= TOLERANCE for a, b in levels)
    else:
        same = pinned == found and type(pinned) is type(found)
    return [] if same else [f"{where}: pinned {pinned!r}, found {found!r}"]
