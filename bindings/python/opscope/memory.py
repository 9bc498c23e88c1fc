"""An owner for every byte: tags, names, and the hooks of a caching pool."""

from typing import Any

from . import _native
from ._native import Block, Pool, mxnet_csv, reset_peak
from ._scopes import refuse_suspension

__all__ = ["Holders", "Pool", "Snapshot", "mxnet_csv", "name", "reset_peak", "snapshot", "tag"]

_KEYS = ("device", "path", "tag", "name", "bytes", "blocks")


class tag(Block):
    """Names this thread's allocations in a block. Tags nest, as "outer:inner", and follow `bind`.

    A block with an `await` or a `yield` in it raises RuntimeError as it is entered.
    """

    __slots__ = ("_name",)

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        refuse_suspension("a memory tag")
        self._held = _native.begin_tag(self._name, False)


def name(device: str, address: int, name: str) -> bool:
    """Names the block that begins at `address`, and moves it to the current tag.

    `device` is "host", "pinned" or "cuda:N". Returns False if the recording has seen no such block.
    """
    return _native.name_block(device, address, name)


class Holders:
    """Holders of memory, which print as a table."""

    def __init__(self, holdings: list[tuple[Any, ...]], table: str) -> None:
        #: A dict for each, from the most "bytes", with its "device", "path", "tag" and "name".
        self.rows: list[dict[str, Any]] = [dict(zip(_KEYS, it, strict=True)) for it in holdings]
        self._table = table

    def __repr__(self) -> str:
        return self._table


class Snapshot(Holders):
    """Who held memory at one moment."""

    def __init__(self) -> None:
        self._native = _native.Snapshot()
        super().__init__(*self._native.now())

    def since(self, earlier: "Snapshot") -> Holders:
        """What each holder has gained or lost since an earlier snapshot. A leak comes first."""
        return Holders(*self._native.since(earlier._native))


def snapshot() -> Snapshot:
    """Who holds memory now, in the running recording."""
    return Snapshot()
