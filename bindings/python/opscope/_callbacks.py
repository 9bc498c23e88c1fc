"""What the native module asks of Python. Each gives back built-in values only."""

import operator
import sys
import threading
from typing import Any

from . import _greenlets, _native
from ._suspension import may_suspend, never_suspends

Plain = bool | int | float | str


def introduce_thread() -> str | None:
    """Gives the thread's name."""
    _greenlets.follow_on_this_thread()
    # `current_thread` would register a thread that Python did not start.
    ident = threading.get_ident()
    return next((it.name for it in threading.enumerate() if it.ident == ident), None)


def plain_number(value: Any) -> int | float:
    try:
        return operator.index(_from_numpy(value))
    except TypeError:
        if not hasattr(type(value), "__float__"):
            raise TypeError(f"expected a number, not {type(value).__name__}") from None
    return float(value)


def plain_arguments(args: dict[object, object]) -> list[tuple[str, Plain]]:
    # A copy, which no `__str__` can change under the loop.
    return [(_shown(key), _plain(value)) for key, value in args.copy().items()]


def _plain(value: Any) -> Plain:
    value = _from_numpy(value)
    if isinstance(value, float) or (isinstance(value, int) and -(2**63) <= value < 2**63):
        return value
    return _shown(value)


def _from_numpy(value: Any) -> Any:
    is_scalar = isinstance(value, getattr(sys.modules.get("numpy"), "generic", ()))
    return value.item() if is_scalar and value.dtype.kind in "biuf" else value


def _shown(value: object) -> str:
    try:
        # `str` may give an instance of a subclass.
        return str.__str__(str(value))
    except Exception:
        # A broken `__str__` must not break the program only while it is profiled.
        return "<unprintable>"


_native.set_callbacks(
    (introduce_thread, plain_number, plain_arguments, never_suspends, may_suspend)
)
