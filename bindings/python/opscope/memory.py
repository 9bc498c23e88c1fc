"""An owner for every byte: tags, names, and the hooks of a caching pool."""

from . import _native
from ._native import Block, Pool, mxnet_csv, reset_peak
from ._scopes import refuse_suspension

__all__ = ["Pool", "mxnet_csv", "name", "reset_peak", "tag"]


class tag(Block):
    """Names this thread's allocations in a block. Tags nest, as "outer:inner", and follow `bind`.

    A block with an `await` or a `yield` in it raises RuntimeError as it is entered.
    """

    __slots__ = ("_name",)

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        refuse_suspension("a memory tag")
        self._held = _native.begin_tag(self._name)


def name(device: str, address: int, name: str) -> bool:
    """Names the block that begins at `address`, and moves it to the current tag.

    `device` is "host", "pinned" or "cuda:N". Returns False if the recording has seen no such block.
    """
    return _native.name_block(device, address, name)
