"""The warnings that 8 bits, or a window, keep little of the images."""

from collections.abc import Iterator

import pandas as pd

from foldpack.records.options.images import ImageOptions
from foldpack.records.wording import counted

_FEW_LEVELS = 65  # what 14 bits in a 16-bit file come to


def about(levels: "pd.Series[int]", options: ImageOptions) -> Iterator[str]:
    """`levels` has `images.levels_kept` of each record. A few dark images are no cause."""
    deep = levels[levels > 0]
    if isinstance(options.window, tuple):
        if (blank := int((deep == 1).sum())) and 2 * blank >= len(deep):
            yield (
                "--window {:g}:{:g}".format(*options.window)
                + f" leaves {counted(blank, 'image')} all black or all white\n"
                "  give it in the files' own units, which for CT that is stored at 16 bits are "
                "Hounsfield units plus 32,768; or give --window auto"
            )
    elif len(few := deep[deep <= _FEW_LEVELS]) and 2 * len(few) >= len(deep):
        yield (
            f"little of the range is used in {counted(len(few), 'image')} of more than 8 bits, "
            f"so at most {few.max()} of 256 grey levels are left\n"
            "  --bit-depth 16 with --encoding png keeps every value, and --window LOW:HIGH or "
            "--window auto spreads the values over the 8 bits"
        )
