"""Signs that labels aren't the classes that they are being taken for."""

from collections.abc import Iterable, Mapping

from foldpack.records.annotations import label_lists, spelling
from foldpack.records.errors import InputError
from foldpack.records.wording import listed, quoted

_EITHER = "or --label-kind class if each is one class"


def about_kind(counts: Mapping[str, int], what: str) -> list[str]:
    """Without --label-kind: refuse what may be lists, measurements or ids."""
    for separator in (*label_lists.SEPARATORS, " "):
        if both := label_lists.combination(counts, separator):
            raise InputError(
                f"{what} seems to hold lists of labels: {quoted(both)} is made of other labels\n"
                f"  give --label-kind multi, {_EITHER}"
            )
    total = sum(counts.values())
    numbers = [label for label in counts if spelling.is_number(label)]
    if sum(counts[label] for label in numbers) > 0.8 * total:
        if fraction := next((n for n in numbers if "." in n or "," in n), None):
            raise InputError(
                f"{what} holds fractions, such as {quoted(fraction)}\n"
                f"  give --label-kind regression for measurements, {_EITHER}"
            )
        return _about_gaps(sorted(int(n) for n in numbers if spelling.is_whole(n)), what)
    if total >= 20 and len(counts) > 0.9 * total:
        raise InputError(
            f"nearly every row has a class of its own in {what}\n  if that's meant, give "
            "--label-kind class; otherwise choose another with --label-column"
        )
    _refuse_lists(list(counts), what)
    return []


def _about_gaps(values: list[int], what: str) -> list[str]:
    if len(values) < 3 or (span := values[-1] - values[0] + 1) <= len(values) or span < 12:
        return []
    return [
        f"{what} holds {len(values):,} whole numbers from {values[0]} to {values[-1]}, with gaps, "
        f"which were read as classes: give --label-kind regression for measurements, {_EITHER}"
    ]


def _refuse_lists(labels: list[str], what: str) -> None:
    for separator in (*label_lists.SEPARATORS, " "):
        if not (joined := [label for label in labels if separator in label]):
            continue
        parts = [part.strip() for label in labels for part in label.split(separator)]
        distinct = len(set(parts))
        shared = distinct < len(parts) and separator in "|;"
        if shared or distinct < len(labels) or all(map(spelling.is_whole, parts)):
            raise InputError(
                f"{what} may hold lists of labels, such as {quoted(joined[0])}\n"
                f"  give --label-kind multi, {_EITHER}"
            )


def about_spelling(names: Iterable[str], what: str = "classes") -> list[str]:
    alike = [" and ".join(map(quoted, found)) for found in spelling.lookalikes(names)]
    return [f"these {what} look alike but were kept apart: {listed(alike, 5)}"] if alike else []


def about_strays(counts: Mapping[str, int]) -> list[str]:
    """Warn of labels that probably stand for "unknown"."""
    total = sum(counts.values())
    words = [label for label in counts if not spelling.is_whole(label)]
    if sum(counts[label] for label in words) <= 0.2 * total:
        strays = words or [label for label in counts if label == "-1" and "-2" not in counts]
    else:
        strays = [label for label in words if label.lower() in spelling.MISSING - {"none"}]
    if not strays:
        return []
    return [
        f"{listed(map(quoted, sorted(strays)), 5)} among the labels counts as a class; "
        "if it means unknown, leave those cells blank"
    ]


def check_last_line(last: str, counts: Mapping[str, int], name: str) -> None:
    """A file cut inside its last label still parses, and would gain a class."""
    longer = [label for label in counts if label.startswith(last) and label != last]
    if last and counts.get(last) == 1 and longer:
        raise InputError(
            f"{name} ends without a line end in the label {quoted(last)}, which no other row has: "
            f"was {quoted(longer[0])} cut short?\n"
            "  if it's whole, end its last line, or list the classes in --class-names"
        )
