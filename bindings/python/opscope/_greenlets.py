"""Follows the switches between greenlets, on each thread that records."""

from types import BuiltinFunctionType
from typing import Any

from . import _native
from ._imports import once_imported


def follow_on_this_thread() -> None:
    """Each thread is asked again once greenlet is imported, and in each recording."""
    greenlet = _greenlet
    if greenlet is None:
        return
    earlier = greenlet.gettrace()
    # Another tool's function may be calling ours. With none, that tool has removed both.
    if earlier is not None and _native.GreenletTracer.exists():
        return
    main = current = greenlet.getcurrent()
    while main.parent is not None:
        main = main.parent
    # gevent's subclass has a `__bool__` of its own, which means something else.
    ours = _native.GreenletTracer(main, current, greenlet.greenlet.__bool__)

    def both(event: str, greenlets: tuple[Any, Any]) -> None:
        ours(event, greenlets)
        earlier(event, greenlets)

    greenlet.settrace(ours if earlier is None else both)


def _note_import(greenlet: Any) -> None:
    global _greenlet
    # A mock of the module has any attribute, and no main greenlet.
    if isinstance(getattr(greenlet, "settrace", None), BuiltinFunctionType):
        _greenlet = greenlet
        _native.introduce_threads_again()


_greenlet: Any = None
once_imported("greenlet", _note_import)
