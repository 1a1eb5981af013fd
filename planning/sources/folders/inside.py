"""Which inner folder each of a folder's images lies in."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from foldpack.planning.arrays import Mask
from foldpack.planning.sources.cell_table import Texts, batches, texts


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
