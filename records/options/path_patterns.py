"""The syntax of --path-pattern, such as `{split}/{label}/images/*`."""

import functools
import re
from collections.abc import Sequence
from typing import Any

from foldpack.records.options import values

FIELDS = ("split", "fold", "label", "group")
_TOKEN = re.compile(r"\*\*/|/\*\*$|\*\*|\*|\{[^{}]*\}|[{}]|[^*{}/]+|/")
_WILDCARDS = {"**/": "(?:.*/)?", "/**": "/.+", "**": ".+", "*": "[^/]*"}
_MOST_WILDCARDS = 12  # matching backtracks, so very many could take for ever


@functools.cache
def compiled(pattern: str) -> re.Pattern[str]:
    """A field takes as little of one name as it can, and `**` any number of folders."""
    parts, fields = [], []
    for token in _TOKEN.findall(pattern.replace("\\", "/").removeprefix("./")):
        if token[0] not in "{}":
            parts.append(_WILDCARDS.get(token) or re.escape(token))
        elif (name := token[1:-1]) in FIELDS:
            parts.append(f"(?P={name})" if name in fields else f"(?P<{name}>[^/]+?)")
            fields.append(name)
        else:
            raise ValueError(f"{token} isn't one of {', '.join(f'{{{f}}}' for f in FIELDS)}")
    if pattern.count("*") + len(fields) > _MOST_WILDCARDS:
        raise ValueError(f"it has more than {_MOST_WILDCARDS} wildcards and fields")
    return re.compile("".join(parts), re.DOTALL)


def fields_of(patterns: Sequence[str]) -> list[str]:
    return [name for name in FIELDS if any(name in compiled(p).groupindex for p in patterns)]


def parse(value: Any) -> tuple[str, ...]:
    patterns = values.several(value)
    for pattern in patterns:
        compiled(pattern)
    return patterns
