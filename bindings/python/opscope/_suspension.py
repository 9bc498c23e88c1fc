"""Tells whether a call or a `with` block can be suspended by an `await` or a `yield` inside it.

Such a block must not stay on its thread's stack, where other tasks' work would stand under it.
"""

import dis
import functools
import inspect
import sys
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any

_SUSPENDABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
# Functions that enter a context manager for a block of their caller's.
_ENTERS = frozenset(["__enter__", "__aenter__", "enter_context", "enter_async_context"])
_MOST_HELPERS = 4
# An instruction of every `with` statement, and how many bytes it stands before the entering one.
if sys.version_info < (3, 11):
    _WITH, _WITH_LEAD = dis.opmap["SETUP_WITH"], 0
elif sys.version_info < (3, 14):
    _WITH, _WITH_LEAD = dis.opmap["BEFORE_WITH"], 0
else:
    _WITH, _WITH_LEAD = dis.opmap["LOAD_SPECIAL"], 2


def is_declared_to_suspend(function: object) -> bool:
    return (
        inspect.isgeneratorfunction(function)
        or inspect.iscoroutinefunction(function)
        or inspect.isasyncgenfunction(function)
    )


def suspending_code(function: Any) -> CodeType | None:
    """The code of the generator or coroutine, if calling it does nothing but make one."""
    while isinstance(function, functools.partial | MethodType):
        function = function.__func__ if isinstance(function, MethodType) else function.func
    if not is_declared_to_suspend(function):
        function = getattr(function, "__call__", None)  # noqa: B004 (its kind is wanted)
        if not isinstance(function, FunctionType | MethodType):
            return None
    code = getattr(function, "__code__", None)
    return code if isinstance(code, CodeType) and code.co_flags & _SUSPENDABLE else None


def suspends(function: object) -> bool:
    """Whether calling it only makes a generator, a coroutine or the like."""
    return is_declared_to_suspend(function) or suspending_code(function) is not None


def _is_in_with_statement(frame: FrameType) -> bool:
    instructions, offset = frame.f_code.co_code, frame.f_lasti
    # Python 3.10 stays at the prefix that an instruction with a large argument has.
    while instructions[offset] == dis.EXTENDED_ARG:
        offset += 2
    return instructions[offset - _WITH_LEAD] == _WITH


def never_suspends(frame: FrameType) -> bool:
    """Whether `may_suspend` is False for this place in this code, whoever has called it."""
    code = frame.f_code
    if code.co_name in _ENTERS or code.co_flags & _SUSPENDABLE:
        return _block_yields(code, frame.f_lasti) is False
    return _is_in_with_statement(frame)


def may_suspend(frame: FrameType | None) -> bool:
    """`frame` is the one that is calling `__enter__`."""
    while frame is not None:
        code = frame.f_code
        is_entering = code.co_name in _ENTERS
        if not is_entering and not code.co_flags & _SUSPENDABLE:
            if _is_in_with_statement(frame):
                return False
            frame = _helped_by(frame)
            continue
        caller = frame.f_back
        yields = _block_yields(code, frame.f_lasti)
        if yields is False:
            return False
        # A generator of `contextmanager` yields to a block that may well run straight on.
        is_delegated = (is_entering and yields is None) or (
            caller is not None and caller.f_code.co_name in _ENTERS
        )
        if not is_delegated:
            return True
        frame = caller
    return False


def _helped_by(helper: FrameType) -> FrameType | None:
    """The frame, if any, for which a plain function enters a context manager by hand."""
    for depth in range(_MOST_HELPERS):
        caller = helper.f_back
        if caller is None or _may_exit(helper.f_code):
            return None
        if caller.f_code.co_name in _ENTERS:
            return caller
        if caller.f_code.co_flags & _SUSPENDABLE:
            # A function in between may well call another helper that ends the block.
            return None if depth else caller
        helper = caller
    return None


def _may_exit(code: CodeType) -> bool:
    names = code.co_names
    has_own_stack = "enter_context" in names and _WITH in code.co_code[::2]
    return "__exit__" in names or "close" in names or (has_own_stack and "pop_all" not in names)


@functools.lru_cache(maxsize=4096)
def _block_yields(code: CodeType, entry: int) -> bool | None:
    """Whether the block entered at this offset has a suspension, or None if there is no `with`."""
    instructions = list(dis.get_instructions(code))
    current = [it for it in instructions if it.offset <= entry][-1]
    if current.opcode == dis.EXTENDED_ARG:
        return _block_yields(code, entry + 2)
    yields = [it.offset for it in instructions if it.opname in ("YIELD_VALUE", "YIELD_FROM")]
    if sys.version_info < (3, 11):
        if current.opname != "SETUP_WITH":
            return None
        return any(entry < offset < current.argval for offset in yields)
    else:
        table = dis.Bytecode(code).exception_entries

        def handler(offset: int) -> int | None:
            return next((it.target for it in table if it.start <= offset < it.end), None)

        def is_inside(offset: int | None, block: int) -> bool:
            # Each handler is itself covered by the next one out.
            for _ in table:
                offset = None if offset is None else handler(offset)
                if offset == block:
                    return True
            return False

        following = next(it.offset for it in instructions if it.offset > entry)
        block = handler(following)
        # A `with` statement's own handler begins where it has called `__enter__`.
        if block is None or block == handler(current.offset):
            return None
        cleanup = [it.opname for it in instructions if it.offset >= block][:2]
        if "WITH_EXCEPT_START" not in cleanup:
            return None
        return any(is_inside(offset, block) for offset in yields)
