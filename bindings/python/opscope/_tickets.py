"""Tickets, which carry the current scope across a queue."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

from . import _native


class Ticket:
    """Notes the current path and memory tag, for work that another thread does later.

    jobs.put((opscope.Ticket(), request))
    """

    def __init__(self) -> None:
        self._native = _native.Ticket()

    def enter(self) -> AbstractContextManager[None]:
        """Runs a `with` block under the ticket's path. The block must not await or yield."""
        return Ticket.enter_all([self])

    @staticmethod
    @contextmanager
    def enter_all(tickets: Iterable[Ticket]) -> Iterator[None]:
        """As `enter`, for work that serves a batch. It counts once, under the first ticket."""
        held = _native.Ticket.enter_all([ticket._native for ticket in tickets])
        try:
            yield
        finally:
            held.end()
