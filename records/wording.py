"""Numbers and stored text, as people read them."""

import itertools
from collections.abc import Collection, Iterable


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def byte_size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if count < 999.5 or unit == "TB":
            break
        count /= 1000
    return f"{count:.3g} {unit}"


def printable(text: str, longest: int = 200) -> str:
    """Text from a record, with nothing that a terminal would act on."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[: longest + 1])
    return shown if len(shown) <= longest else shown[: longest - 1] + "…"


def quoted(cell: str) -> str:
    return repr(cell if len(cell) <= 60 else cell[:57] + "...")


def listed(items: Iterable[object], most: int = 12, total: int | None = None) -> str:
    """Write "a, b and 3 more". Give `total` where `items` are only the first of more."""
    if total is None:
        items = items if isinstance(items, Collection) else list(items)
        total = len(items)
    more = f" and {total - most:,} more" if total > most else ""
    return ", ".join(printable(str(item)) for item in itertools.islice(items, most)) + more
