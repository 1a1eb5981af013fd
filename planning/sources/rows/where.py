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

from foldpack.planning.sources.rows import kept
from foldpack.records.errors import InputError
from foldpack.records.wording import listed, quoted

EXAMPLE = (
    """write a test such as "age > 30 and site in ['A', 'B']", with `ticks` around odd names"""
)
_TOKEN = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`([^`]*)`|\b([^\W\d]\w*)|[&|~]""")
_LOGIC = {"&": " and ", "|": " or ", "~": " not "}  # which bind less than comparisons, as in pandas
_TICKED = "_ticked_"  # starts what stands for a name in ticks, which its hex digits end

_COMPARISONS = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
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


def evaluate(test: str, column: Callable[[str], "pd.Series[Any]"]) -> "pd.Series[bool]":
    """Whether each row passes. `column` gives a column of text or numbers by its name."""

    def plain(token: re.Match[str]) -> str:
        return _TICKED + token[1].encode().hex() if token[1] else _LOGIC.get(token[0], token[0])

    try:
        tree = ast.parse(f"({_TOKEN.sub(plain, test)}\n)", mode="eval")
        with np.errstate(over="raise"):
            return _truth(_Interpreter(column).value(tree.body))
    except InputError:
        raise
    except (SyntaxError, ValueError, TypeError, ArithmeticError, RecursionError, MemoryError) as e:
        why = getattr(e, "msg", e)
        raise InputError(f"--where can't test {quoted(test)}: {why}\n  {EXAMPLE}") from None


class _Interpreter:
    def __init__(self, column: Callable[[str], "pd.Series[Any]"]) -> None:
        self._column = functools.cache(column)

    def value(self, node: ast.expr) -> Any:
        """A column, a literal, or a list of literals."""
        match node:
            case ast.Constant(str() | float() as literal):
                return literal
            case ast.Constant(int() as whole):
                return np.int64(whole)
            case ast.Name(name):
                if name.startswith(_TICKED):
                    name = bytes.fromhex(name.removeprefix(_TICKED)).decode()
                return self._column(name).rename(name)
            case ast.List(items) | ast.Tuple(items):
                return [_literal(self.value(item)) for item in items]
            case ast.BoolOp(op, parts):
                join = operator.and_ if isinstance(op, ast.And) else operator.or_
                return functools.reduce(join, (_truth(self.value(part)) for part in parts))
            case ast.UnaryOp(ast.Not(), operand):
                return ~_truth(self.value(operand))
            case ast.UnaryOp(ast.USub(), operand):
                return -_number(self.value(operand))
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return _ARITHMETIC[type(op)](*(_number(self.value(n)) for n in (left, right)))
            case ast.Compare(left, ops, others):
                sides = list(map(self.value, (left, *others)))
                return functools.reduce(operator.and_, map(_compared, ops, sides, sides[1:]))
            case ast.Call(ast.Attribute(ast.Attribute(owner, "str"), name), given, []):
                return _called(f"str.{name}", *map(self.value, (owner, *given)))
            case ast.Call(ast.Attribute(owner, name), given, []):
                return _called(name, *map(self.value, (owner, *given)))
            case ast.Call(ast.Name("abs"), [owner], []):
                return _called("abs", self.value(owner))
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
    if type(op) not in _COMPARISONS:
        raise ValueError("use == or !=, and isna() for a blank")
    _check_types(left, right)
    _check_types(right, left)
    found = _COMPARISONS[type(op)](left, right)
    if isinstance(op, ast.Eq | ast.NotEq):
        return found
    return found & ~(_is_blank(left) | _is_blank(right))  # which has no place in any order


def _check_types(column: Any, other: Any) -> None:
    """Text never equals a number, so such a test would be true, or false, of every row."""
    if not isinstance(column, pd.Series) or _is_text(column) == _is_text(other):
        return
    held, remedy = "numbers, with text", "drop the quotes around the value"
    if _is_text(column):
        held, remedy = "text, with a number", "put quotes around the value"
        if word := kept.word_among_numbers(column.unique().tolist()):
            remedy = f"among its numbers is {quoted(word)}: correct that, or leave it blank"
    what = f"column {column.name}" if column.name else "a column"
    raise InputError(f"--where compares {what}, which holds {held}\n  {remedy}")


def _is_text(value: Any) -> bool:
    if isinstance(value, pd.Series):
        return not pd.api.types.is_numeric_dtype(value)
    return isinstance(value, str)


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
