"""Calls functions once the program has imported a module, which would be slow to import here."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Then = Callable[[Any], None]


def once_imported(name: str, then: Then) -> None:
    """`then` is given the module, and must not raise."""
    if sys.modules.get(name) is not None:
        then(sys.modules[name])
        return
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    _finder.waiting.setdefault(name, []).append(then)


class _AfterImport:
    """A finder that finds nothing itself.

    It stays in `sys.meta_path`, since its removal could make another thread skip a finder.
    """

    def __init__(self) -> None:
        self.waiting: dict[str, list[Then]] = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not self.waiting.get(name):
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                # A folder with no `__init__.py` has no loader, and is not the real package.
                if spec.loader is not None:
                    loader: Any = _Loader(spec, self.waiting[name])
                    spec.loader = loader
                return spec
        return None


class _Loader:
    """Stands for a module's loader until the module runs."""

    def __init__(self, spec: ModuleSpec, waiting: list[Then]) -> None:
        self._spec, self._waiting = spec, waiting
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        while self._waiting:
            self._waiting.pop(0)(module)


_finder = _AfterImport()
