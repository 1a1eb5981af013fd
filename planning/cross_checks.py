"""What only all the written rows together can tell. Numbers nominate the few rows to read whole."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from foldpack.planning.arrays import Ints, Mask, varied
from foldpack.planning.coding import coded
from foldpack.planning.frames import flags
from foldpack.planning.spreading.sheet import Sheet
from foldpack.records.format import leaks
from foldpack.records.format.index import UNSETTLED
from foldpack.records.format.manifest import Leak
from foldpack.records.format.rows import COPY, SOURCE, TEST_IMAGES
from foldpack.records.wording import counted, listed


class CrossChecks:
    def __init__(self, written: Sheet) -> None:
        self._rows, self._origins = written, written.coded("origin")
        self._files = written.equal("sha256")

    def _from(self, origin: str) -> Mask:
        return flags(self._origins == origin)

    def leaks(self, duplicates: str) -> tuple[Leak, ...]:
        rows, own = self._rows, self._from(SOURCE)
        splits, groups = coded(rows.coded("split"))[0], rows.coded("group")
        links: list[Ints] = [np.where(flags(groups != ""), coded(groups)[0], -1)]
        if duplicates != "off":
            links += [rows.numbers("duplicate_set"), self._files]
        parted = np.zeros(len(rows), bool)
        for codes in links:
            parted |= varied(np.where(own, codes, -1), splits)
        return (
            leaks.find_leaks(rows.take(parted, leaks.COLUMNS), duplicates) if parted.any() else ()
        )

    def about_swaps(self, astray: list[str], bad: pd.DataFrame) -> Iterator[str]:
        rows = self._rows
        swapped = rows.holding("stamp", [UNSETTLED])
        if astray:
            swapped |= rows.holding("image_name", astray)
        others = bad.loc[bad["stamp"] == UNSETTLED, "image_name"].tolist()
        if count := int(swapped.sum()) + len(others):
            ids = listed([*rows.first(swapped, 5), *others], 5, count)
            yield (
                f"{counted(count, 'image')} changed during the run: {ids}\n"
                "  run again, once nothing is writing to them"
            )

    def about_tests(self) -> Iterator[str]:
        if not (tests := self._from(TEST_IMAGES)).any():
            return
        seen = tests & varied(np.where(self._from(COPY), -1, self._files), tests.view(np.int8))
        if count := int(seen.sum()):
            yield (
                f"{count:,} of the {tests.sum():,} test images are also labelled images, "
                f"byte for byte: {listed(self._rows.first(seen, 5), 5, count)}"
            )


def astray(decoded: Sheet) -> list[str]:
    """The images whose balancing copy, which is decoded apart, met other bytes."""
    differs = varied(decoded.equal("image_name"), decoded.equal("sha256"))
    return list(decoded.take(differs, ["image_name"])["image_name"].unique())
