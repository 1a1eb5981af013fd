"""The one spelling of a class, a mark or a number."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import TypeVar

from foldpack.records.errors import InputError
from foldpack.records.wording import quoted

_Id = TypeVar("_Id")

PADDING = " \t\r\n\x00\x1a\xa0\u200b\u202f\u3000\ufeff"
# Not 007 or 1e5, which are as likely to be names as numbers.
_DECIMAL = re.compile(r"[+-]?(0|[1-9]\d{0,30})(\.\d{0,40}([eE][+-]?\d\d?)?|[eE][+-]\d\d?)?")
_MARKS = {"1": 1, "true": 1, "yes": 1, "0": 0, "false": 0, "no": 0, "-1": -1}
_EXPONENT = r"([eE][+-]?\d+)?"
_POINT = re.compile(rf"[+-]?((\d+|[1-9]\d{{0,2}}([, ']\d{{3}})+)(\.\d*)?|\.\d+){_EXPONENT}", re.A)
_COMMA = re.compile(rf"[+-]?((\d+|[1-9]\d{{0,2}}([. ']\d{{3}})+)(,\d*)?|,\d+){_EXPONENT}", re.A)
_WIDE_DIGITS = {0x2212: "-", **{0xFEE0 + ord(c): c for c in "0123456789+-.,"}}
# Words that stand for "no value". Among labels they are classes all the same.
MISSING = frozenset(("na", "n/a", "nan", "none", "null", "<na>", "#n/a"))
SPREADSHEET_ERROR = re.compile(r"#(N/A|REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!|SPILL!)")
_MOST_SLIPS, _RARER = 5, 20  # a typo is in this many rows at most, and this many times rarer
# Such as grade 1, type_b or stage III, which rightly differ by a character; and ideographs.
_IS_A_CODE = re.compile(r"\d|(^|[\W_])(\w{1,2}|[IVX]+)($|[\W_])|[\u2e80-\U0003ffff]")


def _plain_digits(cell: str) -> str:
    return cell if cell.isascii() else " ".join(cell.translate(_WIDE_DIGITS).split())


def canonical(cell: str) -> str:
    """Spell a class or a group. This looks at no other row, so it's the same every night."""
    text = " ".join(unicodedata.normalize("NFC", cell).strip(PADDING).split())
    digits = text.translate(_WIDE_DIGITS)
    if not digits.isascii() or not _DECIMAL.fullmatch(digits):
        return text
    number = Decimal(digits)
    # A fraction stays as written: 1.10 and 1.1 may be two sections of a catalogue.
    return str(int(number)) if number == int(number) else text


def is_whole(label: str) -> bool:
    return bool(re.fullmatch(r"-?[0-9]{1,18}", label))


def mark(cell: str) -> int | None:
    """Read a cell of a 0/1 column as 1, 0 or -1."""
    if cell in _MARKS:
        return _MARKS[cell]
    return _MARKS.get(canonical(re.sub(r",0+$", "", cell)).lower())


def is_number(cell: str) -> bool:
    text = _plain_digits(cell)
    return bool(_POINT.fullmatch(text) or _COMMA.fullmatch(text))


def number_reader(cells: Iterable[str], mark: str | None, what: str) -> Callable[[str], float]:
    """Settle a column's decimal mark, and return a parser that gives NaN for other text."""
    comma = (mark or _decimal_mark(cells, what)) == "comma"
    pattern = _COMMA if comma else _POINT
    plain = str.maketrans(",", ".", ". '") if comma else str.maketrans("", "", ", '")

    def read(cell: str) -> float:
        text = _plain_digits(cell)
        return float(text.translate(plain)) if pattern.fullmatch(text) else math.nan

    return read


def _decimal_mark(cells: Iterable[str], what: str) -> str:
    numbers = [_plain_digits(cell) for cell in cells]
    with_comma = [text for text in numbers if "," in text and is_number(text)]
    if not with_comma:
        return "point"
    comma = next((text for text in with_comma if not _POINT.fullmatch(text)), None)
    point = next((t for t in numbers if _POINT.fullmatch(t) and not _COMMA.fullmatch(t)), None)
    if comma and not point:
        # Beside 1,5, is 1.234 a thousand, or a fraction from someone else's keyboard?
        point = next((t for t in numbers if re.fullmatch(r"[+-]?\d+\.\d{3}", t)), None)
    if bool(comma) != bool(point):
        return "comma" if comma else "point"
    seen = (
        f"has both {quoted(comma)} and {quoted(point)}"
        if comma and point
        else f"has {quoted(with_comma[0])}, whose comma could mark a fraction or thousands"
    )
    raise InputError(f"{what} {seen}\n  give --decimal-mark comma or --decimal-mark point")


def likeness(name: str) -> str:
    """The same for names that differ only in case, spacing, a full stop or leading zeros."""
    plain = unicodedata.normalize("NFKC", name).casefold().replace("\u2019", "'").rstrip(".")
    plain = re.sub(r"[ _]|(?<=[^\W\d])[-\u2013]", "", plain)
    return plain.lstrip("0") if plain.isdigit() else plain


def lookalikes(names: Iterable[str]) -> list[list[str]]:
    sets = defaultdict(list)
    for name in names:
        sets[likeness(name)].append(name)
    return sorted(sorted(alike) for alike in sets.values() if len(alike) > 1)


def told_apart(names: Mapping[_Id, str]) -> dict[_Id, str]:
    """Class names by id. One that is blank becomes its id, and one that recurs gains it."""
    counts = Counter(names.values())
    return {
        id_: f"{name} ({id_})" if name and counts[name] > 1 else name or str(id_)
        for id_, name in names.items()
    }


def typos(counts: Mapping[str, int]) -> list[list[str]]:
    """Each rare name that is one slip of the hand from a common one, and then that one."""
    words = {name: likeness(name) for name in counts if not _IS_A_CODE.search(name)}
    common = {key: n for n in words if counts[n] >= _RARER for key in _slips(words[n])}
    found = {
        (name, meant)
        for name, word in words.items()
        if counts[name] <= _MOST_SLIPS
        for meant in map(common.get, _slips(word))
        if meant and counts[meant] >= _RARER * counts[name] and words[meant] != word
    }
    return sorted(map(list, found))


def _slips(word: str) -> set[str]:
    """What two words a slip apart share. Short ones, such as cat and car, often are by chance."""
    if len(word) < 5:
        return {word, f"={''.join(sorted(set(word)))}"}
    return {word, *(word[:at] + word[at + 1 :] for at in range(len(word)))}


def mostly(cells: Sequence[str], test: Callable[[str], object], share: float = 0.5) -> bool:
    return sum(bool(test(cell)) for cell in cells) > share * len(cells)
