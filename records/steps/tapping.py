"""Letting a listener see the values that a user's code handles, among them the paths.

Python reports the files that it opens, but not those that OpenCV, HDF5 or ONNX Runtime open.
Their paths pass through the step's own code, however it builds them.
"""

from collections.abc import Container
from types import CodeType
from typing import Any

from bytecode import Bytecode, Instr

# The instructions that may leave a path on top of the stack.
_GIVE_A_VALUE = {
    *("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_ATTR"),
    *("CALL", "CALL_KW", "CALL_FUNCTION_EX", "BINARY_OP", "BINARY_SUBSCR", "BUILD_STRING"),
}
_PLACEHOLDER = "\0listener"


def tapped(code: CodeType, listener: Container[Any]) -> CodeType:
    """The same code, which also asks `value in listener` of each value, and drops the answer.

    Unlike a call, that is spelled alike in every version of Python.
    """
    instructions = Bytecode.from_code(code)
    before = instructions.copy()
    instructions.clear()
    for one in before:
        instructions.append(one)
        if isinstance(one, Instr) and _may_give_a_path(one):
            tap: Any = ("COPY", 1), ("LOAD_CONST", _PLACEHOLDER), ("CONTAINS_OP", 0), ("POP_TOP",)
            instructions.extend(Instr(*parts, location=one.location) for parts in tap)
    made = instructions.to_code()

    def constant(value: Any) -> Any:
        if isinstance(value, CodeType):
            return tapped(value, listener)
        return listener if isinstance(value, str) and value == _PLACEHOLDER else value

    return made.replace(co_consts=tuple(map(constant, made.co_consts)))


def _may_give_a_path(one: Instr) -> bool:
    if one.name == "LOAD_CONST":
        return isinstance(one.arg, str)
    is_for_a_call = isinstance(one.arg, tuple) and one.arg[0]  # and the top may be no object
    return one.name in _GIVE_A_VALUE and not is_for_a_call
