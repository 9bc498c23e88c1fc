"""Options as the text that the shared parser reads, which then checks their values."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from ._callbacks import plain_number


def as_text(options: Mapping[str, object]) -> dict[str, str]:
    texts = {}
    for key, value in options.items():
        write, expected = _KINDS.get(key, (_scalar, "a str, bool or number"))
        try:
            texts[key] = write(value)
        except TypeError:
            raise TypeError(f"invalid {key} {value!r}: expected {expected}") from None
    return texts


def _word(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value


def _scalar(value: object) -> str:
    # MXNet takes any value as text.
    if isinstance(value, str):
        return value
    return str(value if isinstance(value, bool) else plain_number(value)).removesuffix(".0")


def _list(value: object) -> str:
    return ",".join(value) if isinstance(value, list | tuple) else _word(value)


def _rules(value: object) -> str:
    if not isinstance(value, Mapping):
        return _word(value)
    return ";".join(f"{_word(globs)}={_list(names)}" for globs, names in value.items())


def _steps(value: Any) -> str:
    if isinstance(value, str | bytes):
        raise TypeError
    return ",".join(str(plain_number(steps)) for steps in value)


_PATH = (os.fsdecode, "a str or a path")
_RULES = (_rules, "a mapping from a str to a str or a list of str")
_WORD = (_word, "a str")
_KINDS: dict[str, tuple[Callable[[Any], str], str]] = {
    "trace": _PATH,
    "report": _PATH,
    "dir": _PATH,
    "dump_on": _WORD,
    "filename": _PATH,
    "gpu_memory_profile_filename_prefix": _PATH,
    "filter": (_list, "a str or a list of str"),
    "split_by": _RULES,
    "metrics": _RULES,
    "schedule": (_steps, "three whole numbers: skip, record, repeat"),
    "on_full": _WORD,
    "trace_form": _WORD,
    "profile_process": _WORD,
}
