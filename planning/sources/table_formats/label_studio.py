"""Label Studio's JSON export of choices, as a table with a row for each annotation."""

import json
import re
import urllib.parse
from collections.abc import Iterator
from typing import Any

from foldpack.records.errors import InputError

ADVICE = "export it from Label Studio as COCO, or as PNG masks for brush strokes"
_SERVED = re.compile(r"/data/(?:upload/\d+/|local-files/\?d=)(.*)")  # how it serves a file
_OF_WHOLE_IMAGES = ("choices", "textarea", "rating", "number", "datetime")


def is_task(item: Any) -> bool:
    if not isinstance(item, dict) or not isinstance(item.get("data"), dict):
        return False
    return isinstance(item.get("annotations"), list)


def rows(task: dict[str, Any], name: str) -> Iterator[dict[str, Any]]:
    """The task's data, and a column for each question. Without an answer, those are blank."""
    data = {key: _path(value) for key, value in task["data"].items()}
    try:
        done = [one["result"] for one in task["annotations"] if not one.get("was_cancelled")]
        for results in done or [[]]:
            yield data | {one.get("from_name"): _answer(one, name) for one in results}
    except (AttributeError, LookupError, TypeError):
        raise InputError(
            f"task {task.get('id')} of {name} isn't as Label Studio writes it\n  export it again"
        ) from None


def _path(value: Any) -> Any:
    served = _SERVED.fullmatch(value) if isinstance(value, str) else None
    return urllib.parse.unquote(served[1]) if served else value


def _answer(result: dict[str, Any], name: str) -> Any:
    """As Label Studio's own CSV spells it."""
    if (kind := result["type"]) not in _OF_WHOLE_IMAGES:
        raise InputError(f"{name} has Label Studio's {kind}, and only choices are read\n  {ADVICE}")
    answer = result["value"]["text" if kind == "textarea" else kind]
    if isinstance(answer, list) and len(answer) == 1:
        return answer[0]
    return json.dumps({"choices": answer}, ensure_ascii=False) if kind == "choices" else answer
