"""The warnings that 8 bits, or a window, keep little of the images."""

from collections.abc import Iterator, Mapping

from foldpack.records.options.images import ImageOptions
from foldpack.records.wording import counted

_FEW_LEVELS = 65  # what 14 bits in a 16-bit file come to


def about(levels: Mapping[int, int], options: ImageOptions) -> Iterator[str]:
    """`levels` counts the records by `images.levels_kept`. A few dark images are no cause."""
    deep = sum(count for kept, count in levels.items() if kept > 0)
    few = {kept: count for kept, count in levels.items() if 0 < kept <= _FEW_LEVELS}
    if isinstance(options.window, tuple):
        if (blank := levels.get(1, 0)) and 2 * blank >= deep:
            yield (
                "--window {:g}:{:g}".format(*options.window)
                + f" leaves {counted(blank, 'image')} all black or all white\n"
                "  give it in the files' own units, which for CT that is stored at 16 bits are "
                "Hounsfield units plus 32,768; or give --window auto"
            )
    elif (poor := sum(few.values())) and 2 * poor >= deep:
        yield (
            f"little of the range is used in {counted(poor, 'image')} of more than 8 bits, "
            f"so at most {max(few)} of 256 grey levels are left\n"
            "  --bit-depth 16 with --encoding png keeps every value, and --window LOW:HIGH or "
            "--window auto spreads the values over the 8 bits"
        )
