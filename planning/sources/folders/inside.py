"""Which inner folder each image lies in, and the ways in which such a tree could be read."""

import shlex
from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from foldpack.planning.arrays import Mask
from foldpack.planning.sources import path_fields
from foldpack.planning.sources.cell_table import Texts, batches, texts
from foldpack.records import vocabulary
from foldpack.records.wording import counted, listed


class Inside:
    """A folder is named by its path within the source, and they come in their images' order."""

    def __init__(self, images: Texts) -> None:
        self.firsts: dict[str, str] = {}  # each folder's first image
        numbers: dict[str, int] = {}
        codes = []
        for batch in batches(images):
            own, folders = pd.factorize(batch.str.replace(r"/?[^/]*$", "", regex=True))
            firsts = batch.iloc[np.unique(own, return_index=True)[1]].tolist()
            # A bucket's names may have empty parts, as in cat//a.jpg.
            plain = ["/".join(filter(None, folder.split("/"))) for folder in folders.tolist()]
            for folder, first in zip(plain, firsts, strict=True):
                self.firsts.setdefault(folder, first)
            known = [numbers.setdefault(folder, len(numbers)) for folder in plain]
            codes.append(np.array(known, np.int32)[own])
        self._codes = np.concatenate(codes)
        self.counts = dict(zip(numbers, np.bincount(self._codes).tolist(), strict=True))

    def among(self, folders: Collection[str]) -> Mask:
        """Whether each image lies in one of these."""
        return np.array([folder in folders for folder in self.counts], bool)[self._codes]

    def cells(self, by_folder: Mapping[str, str], rows: Mask | np.ndarray) -> Texts:
        """For the chosen images, their folder's cell."""
        each = texts([by_folder.get(folder, "") for folder in self.counts])
        return texts(each.array.take(self._codes[rows]))

    def readings(self) -> list[str]:
        """The ways to read the folders that give classes, each as the flag that says so."""
        shapes: Counter[tuple[str, ...]] = Counter()
        for folder, count in self.counts.items():
            shape = tuple(map(_role, filter(None, folder.split("/"))))
            if "*" in shape and not vocabulary.is_companion(shape[-1]):
                shapes[shape] += count
        if not shapes:
            return []
        shape, lines = max(shapes, key=lambda one: (shapes[one], one)), []
        for at in (at for at, role in enumerate(shape) if role == "*"):
            pattern = "/".join((*shape[:at], "{label}", *shape[at + 1 :], "*"))
            found = {
                folder: path_fields.match(first, [pattern]) for folder, first in self.firsts.items()
            }
            classes = sorted({match["label"] for match in found.values() if match})
            if len(classes) > 1 and not any(map(vocabulary.says_no_class, classes)):
                left = sum(self.counts[folder] for folder, match in found.items() if not match)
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
