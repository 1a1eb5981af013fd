"""The warning that 8 bits keep little of images that have more."""

from collections.abc import Iterator

import pandas as pd

from foldpack.records.wording import counted

_FEW_LEVELS = 65  # what 14 bits in a 16-bit file come to


def about(levels: "pd.Series[int]") -> Iterator[str]:
    """`levels` has `images.levels_kept` of each record. A few dark images are no cause."""
    deep = levels[levels > 0]
    if len(few := deep[deep <= _FEW_LEVELS]) and 2 * len(few) >= len(deep):
        yield (
            f"little of the range is used in {counted(len(few), 'image')} of more than 8 bits, "
            f"so at most {few.max()} of 256 grey levels are left\n"
            "  --bit-depth 16 with --encoding png keeps every value, and --window LOW:HIGH or "
            "--window auto spreads the values over the 8 bits"
        )
