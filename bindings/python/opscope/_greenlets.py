"""Follows the switches between greenlets, on each thread that records."""

import sys
from typing import Any

from . import _native
from ._imports import once_imported


def follow_on_this_thread() -> None:
    """Each thread is asked once before greenlet is imported, and once after."""
    if not _is_imported:
        return
    greenlet = sys.modules["greenlet"]
    main = current = greenlet.getcurrent()
    while main.parent is not None:
        main = main.parent
    # gevent's subclass has a `__bool__` of its own, which means something else.
    ours = _native.GreenletTracer(main, current, greenlet.greenlet.__bool__)
    earlier = greenlet.gettrace()

    def both(event: str, greenlets: tuple[Any, Any]) -> None:
        ours(event, greenlets)
        earlier(event, greenlets)

    greenlet.settrace(ours if earlier is None else both)


def _note_import(greenlet: Any) -> None:
    global _is_imported
    _is_imported = hasattr(greenlet, "settrace")
    _native.introduce_threads_again()


_is_imported = False
once_imported("greenlet", _note_import)
