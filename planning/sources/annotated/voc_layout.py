"""The folders of Pascal VOC's own layout, which holds both boxes and masks."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from foldpack.planning.sources import vocabulary
from foldpack.planning.sources.annotated import recognising
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.records import storage

CLASS_MASKS = "SegmentationClass"
MASK_PATH = r"(?i)(?:^|/)segmentation(?:class|object)\w*/"


def is_mask(path: str) -> bool:
    return bool(re.search(MASK_PATH, path))


class ListedSplits:
    """What the lists in ImageSets say. Each holds for the folder around it, such as VOC2007."""

    def __init__(self, spec: SourceSpec, files: Iterable[str], task: str) -> None:
        pattern = re.compile(rf"(.*?/)??(?:imagesets/(?:{task}/)?)?(\w+)\.txt", re.IGNORECASE)
        lists = [found for found in map(pattern.fullmatch, sorted(files)) if found]
        self._splits: dict[tuple[PurePosixPath, str], str] = {}
        for wanted in ("trainval", "train", "val", "test"):  # the first is for what others lack
            for file in (f for f in lists if (vocabulary.usual_split(f[2]) or f[2]) == wanted):
                home, split = PurePosixPath(file[1] or ""), vocabulary.usual_split(wanted)
                for line in recognising.read_lines(storage.join(spec.path, file[0]), spec):
                    self._splits[home, _stem_in(line)] = split or "train"

    def of(self, path: str) -> str:
        file = PurePosixPath(path)
        found = (self._splits.get((home, file.stem)) for home in file.parents)
        return next(filter(None, found), "") if self._splits else ""


def _stem_in(line: str) -> str:
    """A line is a name, or an image's path, perhaps with its annotation's after it."""
    first = line.split()[0]
    name = storage.name((first if vocabulary.is_image_name(first) else line).replace("\\", "/"))
    return recognising.stem(name) if vocabulary.is_image_name(name) else name
