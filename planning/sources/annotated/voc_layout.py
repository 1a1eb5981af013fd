"""The folders of Pascal VOC's own layout, which holds both boxes and masks."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from foldpack.planning.sources import vocabulary
from foldpack.planning.sources.annotated import recognising
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.records import storage, usual_names

CLASS_MASKS = "SegmentationClass"
MASK_PATH = r"(?i)(?:^|/)segmentation(?:class|object)\w*/"


def is_mask(path: str) -> bool:
    return bool(re.search(MASK_PATH, path))


class ListedSplits:
    """What the lists in ImageSets say. Each holds for the folder around it, such as VOC2007."""

    def __init__(self, spec: SourceSpec, files: Iterable[str], task: str) -> None:
        pattern = re.compile(rf"(.*?/)??(?:imagesets/(?:{task}/)?)?(\w+)\.txt", re.IGNORECASE)
        lists = [found for found in map(pattern.fullmatch, sorted(files)) if found]
        lists = [found for found in lists if "imagesets/" not in (found[1] or "").lower()]
        self._splits: dict[tuple[PurePosixPath, str], str] = {}
        self._whole: set[PurePosixPath] = set()  # the folders whose lists say what is trained on
        self.files: list[str] = []
        # The first is for what the others lack.
        for wanted in ("trainval", *dict.fromkeys(usual_names.SPLITS.values())):
            for file in (f for f in lists if (vocabulary.usual_split(f[2]) or f[2]) == wanted):
                home, split = (
                    PurePosixPath(file[1] or ""),
                    vocabulary.usual_split(wanted) or "train",
                )
                self.files.append(storage.join(spec.path, file[0]))
                lines = recognising.read_lines(self.files[-1], spec)
                self._splits |= {(home, _stem_in(line)): split for line in lines}
                if split == "train" and lines:
                    self._whole.add(home)

    def leave_out(self, path: str) -> bool:
        """Whether a file that no list names is thereby no part of the set."""
        return not self._whole.isdisjoint(PurePosixPath(path).parents)

    def of(self, path: str) -> str:
        file = PurePosixPath(path)
        found = (self._splits.get((home, file.stem)) for home in file.parents)
        return next(filter(None, found), "") if self._splits else ""


def _stem_in(line: str) -> str:
    """A line is a name, or an image's path, perhaps with its annotation's after it."""
    first = line.split()[0]
    name = storage.name((first if vocabulary.is_image_name(first) else line).replace("\\", "/"))
    return recognising.stem(name) if vocabulary.is_image_name(name) else name
