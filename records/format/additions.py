"""What a version may use beyond format 1. A version that uses any of it is format 2.

Its manifest lists their names under `uses`, and a foldpack that doesn't know one refuses the
version by that name. So the next addition needs a line here, and no new format number.
"""

from collections.abc import Callable
from typing import Any

from foldpack.records import names
from foldpack.records.options.source import LABEL_KINDS

_FIRST_KINDS = ("class", "multi", "regression", "none")  # those of format 1


def _has_labels_of(kind: str) -> Callable[[Any], bool]:
    return lambda manifest: manifest.label_kind == kind


# Whether a manifest uses each. A name is stored, so it never changes.
ADDITIONS: dict[str, Callable[[Any], bool]] = {
    "edited duplicates": lambda manifest: manifest.options.folds.duplicates == "edited",
    "steps": lambda manifest: bool(manifest.options.images.step),
    "16-bit images": lambda manifest: manifest.options.images.bit_depth == 16,
    # A refresh that didn't know of it would add images without it.
    "a window": lambda manifest: manifest.options.images.window is not None,
    "a scale": lambda manifest: manifest.scales not in ({}, {"16-bit": (0, 65_535)}),
    "a frame": lambda manifest: manifest.options.images.frame is not None,
    "erased images": lambda manifest: any(f.file == names.ERASED for f in manifest.side_files),
    "extra rows": lambda manifest: any(
        names.extra_ties(s.name) is not None for s in manifest.splits
    ),
    "validation-only rows": lambda manifest: any(
        s.name != names.home(s.name) for s in manifest.splits
    ),
    **{f"{kind} labels": _has_labels_of(kind) for kind in LABEL_KINDS if kind not in _FIRST_KINDS},
}
