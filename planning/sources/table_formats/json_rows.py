"""JSON Lines, a list of objects, a map of images or of classes, or Label Studio's export."""

import itertools
import json
import re
import urllib.parse
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from foldpack.planning.sources import cell_table
from foldpack.planning.sources.cell_table import Table, TableOptions, as_cell, column_names
from foldpack.planning.sources.size_limits import check_rows, damaged
from foldpack.planning.sources.table_formats import grid
from foldpack.planning.sources.unused import Unused, skipped_line
from foldpack.records import vocabulary
from foldpack.records.annotations.spelling import PADDING, mostly
from foldpack.records.errors import InputError
from foldpack.records.wording import quoted

REMARKS = ("```", "//", "# ")
LABEL_STUDIO_ADVICE = "export it from Label Studio as COCO, or as PNG masks for brush strokes"
_SERVED = re.compile(r"/data/(?:upload/\d+/|local-files/\?d=)(.*)")  # how it serves a file
_OF_WHOLE_IMAGES = ("choices", "textarea", "rating", "number", "datetime")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found and found[key] != value:
            raise ValueError(f"the key {quoted(key)} has two values")
        found[key] = value
    return found


# Numbers stay as they are spelled, as in a CSV.
DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_int=str, parse_float=str)


def read(lines: Iterator[str], name: str, options: TableOptions, most: int | None) -> Table:
    skipped: list[Unused] = []
    batches, rows = [], []
    for batch in cell_table.in_batches(itertools.islice(_objects(lines, name, skipped), most)):
        rows += [row for row, _ in batch]
        check_rows(name, len(rows), options.limits)
        keys = dict.fromkeys(key for _, found in batch for key in found)
        if not 0 < len(keys) <= max(100, 20 * max(len(found) for _, found in batch)):
            raise _not_rows(name, "its objects share no keys")
        grid.check_width(len(keys), name)
        try:
            cells = {key: [as_cell(found.get(key)) for _, found in batch] for key in keys}
            batches.append(pa.table(cells, pa.schema(dict.fromkeys(keys, pa.large_string()))))
        except (UnicodeError, RecursionError) as error:
            raise _not_rows(name, str(error)) from None
    joined = pa.concat_tables(batches or [pa.table({})], promote_options="default")
    columns = [grid.trim(column.fill_null("")) for column in joined.columns]
    frame = grid.frame(column_names(joined.column_names), columns, rows)
    return Table(name, frame, skipped=tuple(skipped))


def _not_rows(name: str, why: str) -> InputError:
    return InputError(
        f"{name} isn't a table: {why}\n"
        '  write one object per line, such as {"image": "a.jpg", "label": "cat"}'
    )


def _parse(text: str, name: str, line: int) -> Any:
    try:
        return DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        line += getattr(error, "lineno", 1) - 1
        problem = f"{name} isn't valid JSON in line {line}: {getattr(error, 'msg', error)}"
        raise damaged(problem, "mend that line") from None


def _objects(lines: Iterator[str], name: str, skipped: list[Unused]) -> Iterator[tuple[int, Any]]:
    def without_remark(number: int, line: str) -> str:
        if is_remark := line.startswith(REMARKS):
            skipped.append(skipped_line(name, number, "it's a comment", line))
        return "" if is_remark else line

    each, ahead = itertools.tee(without_remark(n, x.strip(PADDING)) for n, x in enumerate(lines, 1))
    first, *more = list(itertools.islice(filter(None, ahead), 2)) or [""]
    del ahead  # which would keep every line
    if more and first.startswith("{") and first.endswith("}"):
        found = ((n, _parse(line, name, n)) for n, line in enumerate(each, 1) if line)
    else:
        whole = _parse("\n".join(each).rstrip(), name, 1)
        found = ((n, item) for n, item in enumerate(_items(whole, name), 1))
    count = itertools.count(1)
    for row, item in found:
        match item:
            case {"data": dict(), "annotations": list()}:  # a task of Label Studio's
                yield from ((next(count), one) for one in _task_rows(item, name))
            case dict():
                yield row, item
            case _:
                raise _not_rows(name, f"row {row} isn't an object")


def _items(whole: Any, name: str) -> list[Any]:
    if isinstance(whole, list):
        return whole
    if whole and mostly(list(whole), vocabulary.names_an_image):
        return [
            {**one, "image": image} if isinstance(one, dict) else {"image": image, "label": one}
            for image, one in whole.items()
        ]
    if _maps_classes_to_ids(whole):
        return [{"image": id_, "label": label} for label, ids in whole.items() for id_ in ids]
    nested = [v for v in whole.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
    if len(nested) > 1 or (whole and all(isinstance(v, dict | list) for v in whole.values())):
        raise _not_rows(name, "it holds nested lists or objects")
    return [whole]


def _maps_classes_to_ids(whole: dict[str, Any]) -> bool:
    """As in {"pie": ["pie/1", "pie/2"]}, and not an id's classes, nor a column's cells."""
    if not all(isinstance(v, list) and all(isinstance(i, str) for i in v) for v in whole.values()):
        return False
    if any(vocabulary.key(k) in vocabulary.IMAGE_COLUMNS | vocabulary.ID_COLUMNS for k in whole):
        return False
    ids = [id_ for found in whole.values() for id_ in found]
    are_paths = mostly(ids, lambda id_: "/" in id_ or vocabulary.names_an_image(id_))
    return are_paths or len(set(ids)) == len(ids) > 2 * len(whole)


def _task_rows(task: dict[str, Any], name: str) -> Iterator[dict[str, Any]]:
    """The task's data, and a column for each question. Without an answer, those are blank."""
    data = {key: _served_path(value) for key, value in task["data"].items()}
    try:
        done = [one["result"] for one in task["annotations"] if not one.get("was_cancelled")]
        for results in done or [[]]:
            yield data | {one.get("from_name"): _answer(one, name) for one in results}
    except (AttributeError, LookupError, TypeError):
        raise damaged(f"task {task.get('id')} of {name} isn't as Label Studio writes it") from None


def _served_path(value: Any) -> Any:
    served = _SERVED.fullmatch(value) if isinstance(value, str) else None
    return urllib.parse.unquote(served[1]) if served else value


def _answer(result: dict[str, Any], name: str) -> Any:
    """As Label Studio's own CSV spells it."""
    if (kind := result["type"]) not in _OF_WHOLE_IMAGES:
        raise InputError(
            f"{name} has Label Studio's {kind}, and only choices are read\n  {LABEL_STUDIO_ADVICE}"
        )
    answer = result["value"]["text" if kind == "textarea" else kind]
    if isinstance(answer, list) and len(answer) == 1:
        return answer[0]
    return json.dumps({"choices": answer}, ensure_ascii=False) if kind == "choices" else answer
