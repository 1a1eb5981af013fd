"""--class-names: a map, a list of names or lines of pairs, and how it applies to the labels."""

import ast
import csv
import dataclasses
import re
from collections.abc import Iterable, Iterator, Set
from typing import Any

from foldpack.planning.sources import table_formats
from foldpack.planning.sources.protocol import SourceFacts
from foldpack.planning.sources.table_formats.json_rows import DECODER, REMARKS
from foldpack.records import storage, vocabulary
from foldpack.records.annotations import spelling
from foldpack.records.annotations.spelling import PADDING, mostly
from foldpack.records.errors import InputError, UnusableError
from foldpack.records.options.values import is_json
from foldpack.records.wording import listed, quoted

_LARGEST = 1 << 24
_FORMS = '  write a JSON map such as {"0": "cat", "1": "dog"}, or one name per line'
_SEPARATORS = ("\t", ";", ",", "|", ":", " ")
_SOME = 0.3  # the share of lines that must be pairs; the rest may be titles and a header
_HEADINGS = vocabulary.LABEL_COLUMNS | {"id", "name", "names", "classnames", "displayname"}
_CONFIGURATION = re.compile(r"^(names\s*:|item\s*\{)", re.MULTILINE)  # YOLO's, and a .pbtxt


def apply(
    facts: SourceFacts, cells: Iterable[str], path: str, are_corrected: bool = False
) -> SourceFacts:
    """`cells` are the labels of the usable rows. If they `are_corrected`, some may go yet."""
    kind = facts.annotation
    if not kind.has_classes:
        raise InputError(f"--label-kind {kind.name} has no classes: drop --class-names")
    labels = {name for cell in cells for name in kind.classes_in(cell)}
    labels |= set(facts.declared_classes) - {""}
    shown = _title(path)
    names, in_order = _by_label(load(path, labels), labels, shown)
    if not are_corrected and (unnamed := sorted(labels - names.keys())):
        raise InputError(
            f"{shown} lacks the {'labels' if len(unnamed) > 1 else 'label'} "
            f"{listed(map(quoted, unnamed), 5)}\n"
            f"  it covers {listed(map(quoted, names), 5)}\n"
            "  add what is missing, or drop --class-names"
        )
    return dataclasses.replace(
        facts,
        declared_classes=tuple(names),
        declared_in_order=in_order,
        class_names={label: name for label, name in names.items() if label != name},
    )


def _by_label(
    given: list[str] | dict[str, str], labels: set[str], shown: str
) -> tuple[dict[str, str], bool]:
    """Map each label, as the source spells it, to its name; and say if the order gives ids."""
    if isinstance(given, InIdOrder):
        return given, True
    if isinstance(given, list):
        if (labels and labels <= set(given)) or not all(map(spelling.is_whole, labels)):
            return _in_order(given, shown), True
        given = {str(position): name for position, name in enumerate(given)}
    elif all(map(spelling.is_whole, given.values())) and not all(map(spelling.is_whole, given)):
        ids = {name: int(number) for name, number in given.items()}  # as in class_to_idx
        if len(set(ids.values())) < len(ids):
            raise InputError(f"{shown} gives two classes one id: give each its own")
        given = {str(ids[name]): name for name in sorted(ids, key=ids.__getitem__)}
    if mostly(list(given), spelling.is_whole):  # a stray key would turn the ids into names
        given = {
            k if k in labels else str(int(k)): name
            for k, name in given.items()
            if spelling.is_whole(k) or k in labels
        }
    if labels and not labels & given.keys() and labels & set(given.values()):
        if set(given) != set(map(str, range(len(given)))):
            raise InputError(f"the ids in {shown} must run from 0 without a gap, to number classes")
        return _in_order([given[str(i)] for i in range(len(given))], shown), True
    padded = {str(int(label)): label for label in labels if spelling.is_whole(label)}
    return {k if k in labels else padded.get(k, k): name for k, name in given.items()}, False


def _in_order(names: list[str], shown: str) -> dict[str, str]:
    if len(set(names)) < len(names):
        twice = next(name for at, name in enumerate(names) if name in names[:at])
        raise InputError(f"{shown} lists {quoted(twice)} twice: give each class one line")
    return {name: name for name in names}


class InIdOrder(dict[str, str]):
    """Each label and its name, where the file gives their ids too."""


def _title(path: str) -> str:
    return "class_names" if is_json(path) else storage.shown(path)


def load(path: str, labels: Set[str] = frozenset()) -> list[str] | dict[str, str]:
    """The source's `labels` show whether a line such as `n0144 tench` is one name or a pair."""
    shown = _title(path)
    try:
        data = path.encode() if is_json(path) else storage.read(path, 0, _LARGEST + 1)
    except UnusableError:
        raise
    except FileNotFoundError:
        raise InputError(f"there is no file {shown}, which --class-names names") from None
    if len(data) > _LARGEST:
        raise InputError(f"{shown} is too large to be a list of classes\n{_FORMS}")
    lines = (line.strip(PADDING) for line in table_formats.decode_text(data, shown).splitlines())
    filled = [line for line in lines if line.strip(",;") and not line.startswith(REMARKS)]
    content = "\n".join(filled)
    if _CONFIGURATION.search(content):
        raise InputError(f"{shown} is a configuration file, not a list of classes\n{_FORMS}")
    if content.startswith(("{", "[")):
        names = _literal(content, shown)
    else:
        names = _pairs(filled, labels, shown) or _without_heading(filled, labels)
    if not isinstance(names, dict):
        return _plain(names, shown)
    if coded := _codes_with_names(names, labels, shown):
        return coded
    names = names.get("id2label", names)  # as in a Hugging Face config.json
    if not isinstance(names, dict):
        raise InputError(f"{shown} doesn't give each class a name\n{_FORMS}")
    return dict(zip(_plain(list(names), shown), _plain(list(names.values()), shown), strict=True))


def _codes_with_names(names: dict[Any, Any], labels: Set[str], shown: str) -> InIdOrder | None:
    """ImageNet's map gives [code, name] for each id, and a table may hold the codes."""
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in names.values()):
        return None
    codes = _plain([code for code, _ in names.values()], shown)
    if labels.isdisjoint(codes):
        return None
    pairs = zip(codes, _plain(list(names.values()), shown), strict=True)
    by_id = dict(zip(map(str, names), pairs, strict=True))
    if by_id.keys() != set(map(str, range(len(set(codes))))):
        raise InputError(f"the ids in {shown} must run from 0 without a gap, one for each code")
    return InIdOrder(by_id[str(id_)] for id_ in range(len(by_id)))


def _literal(content: str, shown: str) -> Any:
    try:
        return DECODER.decode(content)
    except (ValueError, RecursionError) as error:
        fault = InputError(f"{shown} isn't valid JSON: {error}\n{_FORMS}")
        if not hasattr(error, "lineno"):  # the syntax isn't at fault
            raise fault from None
    try:
        return ast.literal_eval(content)  # a dict or a list as Python prints it
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        raise fault from None


def _plain(names: Any, shown: str) -> list[str]:
    # ImageNet's map gives [synset, name] for each id.
    names = (
        [n[-1] if isinstance(n, list) and n else n for n in names] if type(names) is list else []
    )
    names = [str(name) if type(name) is int else name for name in names]
    if not names or not all(isinstance(name, str) and name.strip(PADDING) for name in names):
        raise InputError(f"{shown} doesn't give each class a name\n{_FORMS}")
    return [spelling.canonical(n.encode(errors="backslashreplace").decode()) for n in names]


def _without_heading(lines: list[str], labels: Set[str]) -> list[str]:
    """A column saved with its name on top would otherwise shift every class by one."""
    names = [re.sub(r'^"([^"]*)"$', r"\1", line.rstrip(",;")) for line in lines]
    needed = max((int(label) + 1 for label in labels if spelling.is_whole(label)), default=1)
    headed = len(names) > needed and vocabulary.key(names[0]) in _HEADINGS
    return names[1:] if headed and names[0] not in labels else names


def _number(cell: str) -> str:
    return str(int(cell)) if spelling.is_whole(cell) else cell


def _pairs(lines: list[str], labels: Set[str], shown: str) -> dict[str, str]:
    """Each id and its name, or nothing if the lines are bare names."""
    if labels and labels <= set(map(spelling.canonical, lines)):
        return {}
    wanted = set(map(_number, labels))
    for separator, rows in _readings(lines):
        if (at := _id_column(rows, separator, wanted)) is not None:
            return _named(rows, at, separator, wanted, shown)
    return {}


def _id_column(rows: list[list[str]], separator: str, wanted: set[str]) -> int | None:
    width = min(max(map(len, rows)), 1 if separator in ": " else 20)
    columns = [[row[at] if len(row) > max(at, 1) else "" for row in rows] for at in range(width)]
    numbered = [at for at in range(width) if mostly(columns[at], spelling.is_whole, _SOME)]
    covered = [len(wanted.intersection(map(_number, column))) for column in columns]
    best = max(numbered or range(width), key=covered.__getitem__)
    if 2 * covered[best] >= len(wanted) > 0:
        return best
    # `7 Up` may be a name, but hardly `7,Up`.
    names_match = not wanted.isdisjoint(" ".join(row[1:]) for row in rows)
    return best if numbered and (separator != " " or names_match) else None


def _readings(lines: list[str]) -> Iterator[tuple[str, list[list[str]]]]:
    for separator in _SEPARATORS:
        try:
            split = [
                next(csv.reader([x], delimiter=separator, skipinitialspace=True)) for x in lines
            ]
        except csv.Error:
            continue
        if mostly(lines, re.compile(re.escape(separator)).search, _SOME):
            yield separator, [[spelling.canonical(cell) for cell in row] for row in split]


def _named(
    rows: list[list[str]], at: int, separator: str, wanted: set[str], shown: str
) -> dict[str, str]:
    ids = [row[at] if at < len(row) else "" for row in rows]
    if mostly(ids, spelling.is_whole, _SOME):
        start = next(n for n, id_ in enumerate(ids) if spelling.is_whole(id_))
    else:
        start = int(ids[0] not in wanted and bool(_name_columns(rows[0], at)))
    heading = rows[start - 1] if start and separator not in ": " else []
    filled = {n for row in rows[start:] for n, cell in enumerate(row) if cell and n != at}
    chosen = sorted(filled)
    if len(filled) > 1 and len(heading) > max(filled):
        chosen = [n for n in _name_columns(heading, at) if n in filled]
        if len(chosen) != 1:
            raise InputError(f"can't tell which column of {shown} holds the names\n{_FORMS}")
    joint = {" ": " ", "\t": " "}.get(separator, f"{separator} ")
    pairs: dict[str, str] = {}
    for id_, row in zip(ids[start:], rows[start:], strict=True):
        name = joint.join(row[n] for n in chosen if n < len(row) and row[n])
        if not id_ or not name or pairs.setdefault(id_, name) != name:
            raise InputError(
                f"{shown} pairs ids with names, but {quoted(separator.join(row))} isn't a new pair"
                f"\n{_FORMS}"
            )
    return pairs


def _name_columns(heading: list[str], at: int) -> list[int]:
    keys = {n: vocabulary.key(cell) for n, cell in enumerate(heading) if n != at}
    named = [n for n, key in keys.items() if key.endswith("name")]
    return named or [n for n, key in keys.items() if key in _HEADINGS]
