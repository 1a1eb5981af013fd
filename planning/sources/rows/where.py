"""The language of --where. It's interpreted here, so it can only compare and combine columns."""

import ast
import functools
import operator
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldpack.planning.sources.cell_table import Table
from foldpack.planning.sources.columns import named_like
from foldpack.planning.sources.rows import kept
from foldpack.records.annotations.spelling import is_number, mostly
from foldpack.records.errors import InputError, suggestion
from foldpack.records.wording import listed, quoted

_EXAMPLE = """write a test like "age > 30 and site in ['A', 'B']", with `ticks` around odd names"""
_TOKEN = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`([^`]*)`|\b([^\W\d]\w*)|[&|~]""")
_LOGIC = {"&": " and ", "|": " or ", "~": " not "}  # which bind less than comparisons, as in pandas
_TICKED = "_ticked_"  # starts what stands for a name in ticks, which its hex digits end

_EQUALITIES = {ast.Eq: operator.eq, ast.NotEq: operator.ne}
_ORDERS = {ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge}
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: np.float_power,  # whole numbers could grow without end
}
_OF_TEXT = {
    "startswith": pc.starts_with,
    "endswith": pc.ends_with,
    "contains": pc.match_substring_regex,  # RE2, whose time is linear
    "lower": pc.utf8_lower,
    "upper": pc.utf8_upper,
    "len": pc.utf8_length,
}
_METHODS = ("isna", "notna", "isin", "between", "abs", *(f"str.{name}" for name in _OF_TEXT))


def words_in(test: str | None) -> list[str]:
    """What may be the names of columns."""
    return list(filter(None, ("".join(found) for found in _TOKEN.findall(test or ""))))


def evaluate(test: str, table: Table, decimal_mark: str | None) -> "pd.Series[bool]":
    """Whether each row passes."""
    names = {name.strip("{}"): name for name in table.names}

    @functools.cache
    def column(word: str) -> "pd.Series[Any]":
        if word.startswith(_TICKED):
            word = bytes.fromhex(word.removeprefix(_TICKED)).decode()
        if not (alike := named_like(word, list(names))) and word == "index":
            return pd.Series(range(len(table.cells)), name=word)
        if len(alike) != 1:
            raise InputError(
                f"--where names {word}, which isn't a column of {table.name}"
                f"{suggestion(word, names)}\n  put text in quotes; its columns are {listed(names)}"
            )
        return kept.typed_column(table, names[alike[0]], decimal_mark).rename(word)

    def plain(token: re.Match[str]) -> str:
        return _TICKED + token[1].encode().hex() if token[1] else _LOGIC.get(token[0], token[0])

    try:
        tree = ast.parse(f"({_TOKEN.sub(plain, test)}\n)", mode="eval")
        with np.errstate(over="raise"):
            keeps = _truth(_value(column, tree.body))
    except InputError:
        raise
    except (SyntaxError, ValueError, TypeError, ArithmeticError, RecursionError, MemoryError) as e:
        why = getattr(e, "msg", e)
        raise InputError(f"--where can't test {quoted(test)}: {why}\n  {_EXAMPLE}") from None
    if not keeps.any():
        raise InputError(f"--where {quoted(test)} keeps no row of {table.name}\n  {_EXAMPLE}")
    return keeps


def _value(column: Callable[[str], "pd.Series[Any]"], node: ast.expr) -> Any:
    """A column, a literal, or a list of literals."""
    value = functools.partial(_value, column)
    match node:
        case ast.Constant(str() | float() | int() as literal):
            return np.int64(literal) if isinstance(literal, int) else literal
        case ast.Name(name):
            return column(name)
        case ast.List(items) | ast.Tuple(items):
            return [_literal(value(item)) for item in items]
        case ast.BoolOp(op, parts):
            join = operator.and_ if isinstance(op, ast.And) else operator.or_
            return functools.reduce(join, (_truth(value(part)) for part in parts))
        case ast.UnaryOp(ast.Not(), operand):
            return ~_truth(value(operand))
        case ast.UnaryOp(ast.USub(), operand):
            return -_number(value(operand))
        case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
            return _ARITHMETIC[type(op)](_number(value(left)), _number(value(right)))
        case ast.Compare(left, ops, others):
            sides = list(map(value, (left, *others)))
            return functools.reduce(operator.and_, map(_compared, ops, sides, sides[1:]))
        case ast.Call(ast.Attribute(ast.Attribute(owner, "str"), name), given, []):
            return _called(f"str.{name}", *map(value, (owner, *given)))
        case ast.Call(ast.Attribute(owner, name), given, []):
            return _called(name, *map(value, (owner, *given)))
        case ast.Call(ast.Name("abs"), [owner], []):
            return _called("abs", value(owner))
    raise ValueError(f"it may only compare and combine columns, not {ast.unparse(node)[:60]}")


def _called(method: str, owner: Any, *given: Any) -> Any:
    match method, given:
        case "isna" | "isnull", ():
            return _is_blank(owner)
        case "notna" | "notnull", ():
            return ~_is_blank(owner)
        case "isin", (choices,):
            return _compared(ast.In(), owner, choices)
        case "between", (low, high):
            return _compared(ast.GtE(), owner, low) & _compared(ast.LtE(), owner, high)
        case "abs", ():
            return abs(_number(owner))
    if method.startswith("str.") and (function := _OF_TEXT.get(method.removeprefix("str."))):
        if not isinstance(owner, pd.Series) or not _is_text(owner):
            raise TypeError(f"{method}() is for a column of text")
        return function(pa.array(owner), *map(_literal, given)).to_pandas().set_axis(owner.index)
    raise ValueError(f"it may only call {listed(_METHODS, 20)}, not this {method}()")


def _compared(op: ast.cmpop, left: Any, right: Any) -> Any:
    if isinstance(op, ast.In | ast.NotIn) or isinstance(right, list):
        if not isinstance(left, pd.Series) or not isinstance(right, list):
            raise TypeError("in takes a column and a list: for a part of a text, use str.contains")
        if not isinstance(op, ast.In | ast.NotIn | ast.Eq | ast.NotEq):
            raise TypeError("a list has no order")
        for choice in right:
            _check_types(left, choice)
        return left.isin(right) if isinstance(op, ast.In | ast.Eq) else ~left.isin(right)
    _check_types(left, right)
    _check_types(right, left)
    if type(op) in _ORDERS:  # in which a blank has no place
        return _ORDERS[type(op)](left, right) & ~(_is_blank(left) | _is_blank(right))
    if type(op) not in _EQUALITIES:
        raise ValueError("use == or !=, and isna() for a blank")
    return _EQUALITIES[type(op)](left, right)


def _check_types(column: Any, other: Any) -> None:
    """Text never equals a number, so such a test would be true, or false, of every row."""
    if not isinstance(column, pd.Series) or _is_text(column) == _is_text(other):
        return
    held, remedy = "numbers, with text", "drop the quotes around the value"
    if _is_text(column):
        held, remedy = "text, with a number", "put quotes around the value"
        cells = list(filter(None, column.unique().tolist()))
        if (word := kept.first_word(cells)) and mostly(cells, is_number):
            remedy = f"among its numbers is {quoted(word)}: correct that, or leave it blank"
    what = f"column {column.name}" if column.name else "a column"
    raise InputError(f"--where compares {what}, which holds {held}\n  {remedy}")


def _is_text(value: Any) -> bool:
    is_column = isinstance(value, pd.Series)
    return not pd.api.types.is_numeric_dtype(value) if is_column else isinstance(value, str)


def _is_blank(value: Any) -> Any:
    if not isinstance(value, pd.Series):
        return np.False_
    return value == "" if _is_text(value) else value.isna()


def _literal(value: Any) -> Any:
    if isinstance(value, pd.Series | list):
        raise TypeError("only a number or a text in quotes can stand there")
    return value


def _number(value: Any) -> Any:
    if _is_text(value) or isinstance(value, list):
        raise TypeError("arithmetic needs numbers")
    return value


def _truth(value: Any) -> "pd.Series[bool]":
    if not isinstance(value, pd.Series) or not pd.api.types.is_bool_dtype(value):
        raise TypeError("it isn't true or false for each row")
    return value.astype(bool)
