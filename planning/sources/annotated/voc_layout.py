"""The folders of Pascal VOC's own layout, which holds both boxes and masks."""

import re
from collections.abc import Iterable

from foldpack.planning.sources import vocabulary
from foldpack.planning.sources.annotated import recognising
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.records import storage

CLASS_MASKS = "SegmentationClass"
MASK_PATH = r"(?i)(?:^|/)segmentation(?:class|object)\w*/"


def is_mask(path: str) -> bool:
    return bool(re.search(MASK_PATH, path))


def splits(spec: SourceSpec, files: Iterable[str], task: str) -> dict[str, str]:
    """The split of each name in ImageSets. `trainval` is for what the others leave out."""
    present = {name.lower(): name for name in files}
    found: dict[str, str] = {}
    for stem in ("trainval", "train", "val", "test"):
        for wanted in (f"imagesets/{task}/{stem}.txt", f"imagesets/{stem}.txt"):
            if file := present.get(wanted):
                names = recognising.read_lines(storage.join(spec.path, file), spec)
                stems = (recognising.stem(n) if vocabulary.is_image_name(n) else n for n in names)
                found |= dict.fromkeys(stems, vocabulary.usual_split(stem) or "train")
    return found
