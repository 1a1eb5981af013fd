"""--class-names: a map, a list of names or lines of pairs, and how it applies to the labels."""

import ast
import contextlib
import csv
import dataclasses
import re
from collections import Counter
from collections.abc import Set
from typing import Any

from foldpack.planning.sources import table_formats
from foldpack.planning.sources.protocol import SourceFacts
from foldpack.planning.sources.table_formats.json_rows import DECODER, REMARKS
from foldpack.planning.sources.unused import storable
from foldpack.records import storage, vocabulary
from foldpack.records.annotations import spelling
from foldpack.records.annotations.spelling import PADDING, is_whole, mostly
from foldpack.records.errors import InputError, UnusableError
from foldpack.records.options.values import is_json
from foldpack.records.wording import listed, quoted

_LARGEST = 1 << 24
_SEPARATORS = ("\t", ";", ",", "|", ":", " ")
_SOME = 0.3  # the share of lines that must be pairs; the rest may be titles and a header
_HEADINGS = vocabulary.LABEL_COLUMNS | {"id", "name", "names", "classnames", "displayname"}
_CONFIGURATION = re.compile(r"^(names\s*:|item\s*\{)", re.MULTILINE)  # YOLO's, and a .pbtxt

ClassNames = tuple[dict[str, str], bool]  # by label; and whether their order gives the ids


def apply(facts: SourceFacts, labels: set[str], path: str, are_corrected: bool) -> SourceFacts:
    """`labels` are those of the usable rows. If they `are_corrected`, some may go yet."""
    if not facts.annotation.has_classes:
        raise InputError(f"--label-kind {facts.annotation.name} has no classes: drop --class-names")
    labels = labels | set(facts.declared_classes) - {""}
    names, in_order = _by_label(load(path, labels), labels, shown := _title(path))
    if not are_corrected and (unnamed := sorted(labels - names.keys())):
        raise InputError(
            f"{shown} lacks the {'labels' if len(unnamed) > 1 else 'label'} "
            f"{listed(map(quoted, unnamed), 5)}\n  it covers {listed(map(quoted, names), 5)}\n"
            "  add what is missing, or drop --class-names"
        )
    return dataclasses.replace(facts.declaring(names, names), declared_in_order=in_order)


def _title(path: str) -> str:
    return "class_names" if is_json(path) else storage.shown(path)


def _unreadable(problem: str) -> InputError:
    forms = 'a JSON map such as {"0": "cat", "1": "dog"}, or one name per line'
    return InputError(f"{problem}\n  write {forms}")


def load(path: str, labels: Set[str] = frozenset()) -> Any:
    """A list or a map. `labels` show whether a line such as `n0144 tench` is a name or a pair."""
    shown = _title(path)
    try:
        data = path.encode() if is_json(path) else storage.read(path, 0, _LARGEST + 1)
    except FileNotFoundError as error:
        absent = InputError(f"there is no file {shown}, which --class-names names")
        raise (error if isinstance(error, UnusableError) else absent) from None
    if len(data) > _LARGEST:
        raise _unreadable(f"{shown} is too large to be a list of classes")
    lines = (line.strip(PADDING) for line in table_formats.decode_text(data, shown).splitlines())
    filled = [line for line in lines if line.strip(",;") and not line.startswith(REMARKS)]
    if _CONFIGURATION.search(content := "\n".join(filled)):
        raise _unreadable(f"{shown} is a configuration file, not a list of classes")
    if not content.startswith(("{", "[")):
        return _pairs(filled, labels, shown) or _plain(_without_heading(filled, labels), shown)
    found = _literal(content, shown)
    return found.get("id2label", found) if isinstance(found, dict) else found  # Hugging Face's


def _by_label(found: Any, labels: set[str], shown: str) -> ClassNames:
    if not isinstance(found, dict):
        listing = _plain(found, shown)
        if (labels and labels <= set(listing)) or not all(map(is_whole, labels)):
            return _in_order(listing, listing, shown)
        found = dict(enumerate(listing))
    given = dict(zip(_plain([*found], shown), _plain([*found.values()], shown), strict=True))
    # ImageNet's map gives [code, name] for each id, and a table may hold the codes.
    if all(isinstance(pair, list) and len(pair) == 2 for pair in found.values()):
        codes = dict(zip(given, _plain([code for code, _ in found.values()], shown), strict=True))
        if not labels.isdisjoint(codes.values()):
            return _in_order(_by_id(codes, shown), _by_id(given, shown), shown)
    if all(map(is_whole, given.values())) and not all(map(is_whole, given)):  # as in class_to_idx
        if len(ids := {int(number): name for name, number in given.items()}) < len(given):
            raise InputError(f"{shown} gives two classes one id: give each its own")
        given = {str(id_): ids[id_] for id_ in sorted(ids)}
    if mostly(list(given), is_whole):  # a stray key would turn the ids into names
        keys = (key for key in given if is_whole(key) or key in labels)
        given = {key if key in labels else _number(key): given[key] for key in keys}
    if labels.isdisjoint(given) and not labels.isdisjoint(given.values()):
        listing = _by_id(given, shown)
        return _in_order(listing, listing, shown)
    padded = {_number(label): label for label in labels}
    return {k if k in labels else padded.get(k, k): name for k, name in given.items()}, False


def _by_id(given: dict[str, str], shown: str) -> list[str]:
    if given.keys() != set(ids := list(map(str, range(len(given))))):
        raise InputError(f"the ids in {shown} must run from 0 without a gap, to number classes")
    return [given[id_] for id_ in ids]


def _in_order(labels: list[str], names: list[str], shown: str) -> ClassNames:
    for label in (label for label, count in Counter(labels).items() if count > 1):
        raise InputError(f"{shown} lists {quoted(label)} twice: give each class one line")
    return dict(zip(labels, names, strict=True)), True


def _literal(content: str, shown: str) -> Any:
    try:
        return DECODER.decode(content)
    except (ValueError, RecursionError) as error:
        fault = _unreadable(f"{shown} isn't valid JSON: {error}")
        if not hasattr(error, "lineno"):  # the syntax isn't at fault
            raise fault from None
    try:
        return ast.literal_eval(content)  # a dict or a list as Python prints it
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        raise fault from None


def _plain(names: Any, shown: str) -> list[str]:
    found = names if isinstance(names, list) else []
    last = (one[-1] if isinstance(one, list) and one else one for one in found)  # as in ImageNet's
    names = [str(name) if type(name) is int else name for name in last]
    if not names or not all(isinstance(name, str) and name.strip(PADDING) for name in names):
        raise _unreadable(f"{shown} doesn't give each class a name")
    return [spelling.canonical(storable(n)) for n in names]


def _without_heading(lines: list[str], labels: Set[str]) -> list[str]:
    """A column saved with its name on top would otherwise shift every class by one."""
    names = [re.sub(r'^"([^"]*)"$', r"\1", line.rstrip(",;")) for line in lines]
    needed = max((int(label) + 1 for label in labels if is_whole(label)), default=1)
    headed = len(names) > needed and vocabulary.key(names[0]) in _HEADINGS
    return names[1:] if headed and names[0] not in labels else names


def _number(cell: str) -> str:
    return str(int(cell)) if is_whole(cell) else cell


def _pairs(lines: list[str], labels: Set[str], shown: str) -> dict[str, str]:
    """Each id and its name, or nothing if the lines are bare names."""
    if labels and labels <= set(map(spelling.canonical, lines)):
        return {}
    wanted = set(map(_number, labels))
    for separator in _SEPARATORS:
        if sum(separator in line for line in lines) <= _SOME * len(lines):
            continue
        with contextlib.suppress(csv.Error):
            each = (csv.reader([x], delimiter=separator, skipinitialspace=True) for x in lines)
            rows = [list(map(spelling.canonical, next(reader))) for reader in each]
            if (at := _id_column(rows, separator, wanted)) is not None:
                return _named(rows, at, separator, wanted, shown)
    return {}


def _id_column(rows: list[list[str]], separator: str, wanted: set[str]) -> int | None:
    width = min(max(map(len, rows)), 1 if separator in ": " else 20)
    columns = [[row[at] if len(row) > max(at, 1) else "" for row in rows] for at in range(width)]
    numbered = [at for at in range(width) if mostly(columns[at], is_whole, _SOME)]
    covered = [len(wanted.intersection(map(_number, column))) for column in columns]
    best = max(numbered or range(width), key=covered.__getitem__)
    if 2 * covered[best] >= len(wanted) > 0:
        return best
    # `7 Up` may be a name, but hardly `7,Up`.
    names_match = not wanted.isdisjoint(" ".join(row[1:]) for row in rows)
    return best if numbered and (separator != " " or names_match) else None


def _named(
    rows: list[list[str]], at: int, separator: str, wanted: set[str], shown: str
) -> dict[str, str]:
    ids = [row[at] if at < len(row) else "" for row in rows]
    if mostly(ids, is_whole, _SOME):
        start = next(n for n, id_ in enumerate(ids) if is_whole(id_))
    else:
        start = int(ids[0] not in wanted and bool(_name_columns(rows[0], at)))
    heading = rows[start - 1] if start and separator not in ": " else []
    filled = {n for row in rows[start:] for n, cell in enumerate(row) if cell and n != at}
    chosen = sorted(filled)
    if len(filled) > 1 and len(heading) > max(filled):
        chosen = [n for n in _name_columns(heading, at) if n in filled]
        if len(chosen) != 1:
            raise _unreadable(f"can't tell which column of {shown} holds the names")
    joint = {" ": " ", "\t": " "}.get(separator, f"{separator} ")
    pairs: dict[str, str] = {}
    for id_, row in zip(ids[start:], rows[start:], strict=True):
        name = joint.join(row[n] for n in chosen if n < len(row) and row[n])
        if not id_ or not name or pairs.setdefault(id_, name) != name:
            line = quoted(separator.join(row))
            raise _unreadable(f"{shown} pairs ids with names, but {line} isn't a new pair")
    return pairs


def _name_columns(heading: list[str], at: int) -> list[int]:
    keys = {n: vocabulary.key(cell) for n, cell in enumerate(heading) if n != at}
    named = [n for n, key in keys.items() if key.endswith("name")]
    return named or [n for n, key in keys.items() if key in _HEADINGS]
