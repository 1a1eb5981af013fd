"""The ways in which a tree of folders could be read, each as the flag that says so."""

import shlex
from collections import Counter

from foldpack.planning.sources import path_fields, vocabulary
from foldpack.planning.sources.folders.inside import Inside
from foldpack.records.wording import counted, listed


def describe(inside: Inside) -> list[str]:
    """A reading that gives no classes isn't offered."""
    shapes: Counter[tuple[str, ...]] = Counter()
    for folder, count in inside.counts.items():
        shape = tuple(map(_role, filter(None, folder.split("/"))))
        if "*" in shape and not vocabulary.is_companion(shape[-1]):
            shapes[shape] += count
    if not shapes:
        return []
    shape, lines = max(shapes, key=lambda one: (shapes[one], one)), []
    for at in (at for at, role in enumerate(shape) if role == "*"):
        pattern = "/".join((*shape[:at], "{label}", *shape[at + 1 :], "*"))
        found = {
            folder: path_fields.match(first, [pattern]) for folder, first in inside.firsts.items()
        }
        classes = sorted({match["label"] for match in found.values() if match})
        if len(classes) > 1 and not any(map(vocabulary.says_no_class, classes)):
            left = sum(inside.counts[folder] for folder, match in found.items() if not match)
            lines.append(
                f"--path-pattern {shlex.quote(pattern)} gives the classes {listed(classes, 4)}"
                + (f", and leaves out {counted(left, 'image')}" if left else "")
            )
    return lines


def _role(name: str) -> str:
    if vocabulary.folder_split(name):
        return "{split}"
    if vocabulary.is_fold_name(name):
        return "{fold}"
    is_plain = vocabulary.key(name) in ("images", "imgs", "img", "data", "jpegimages")
    return name if is_plain or vocabulary.is_companion(name) else "*"
