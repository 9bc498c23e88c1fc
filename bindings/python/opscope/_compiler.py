"""Makes annotations vanish from the code that `torch.compile` traces, as `record_function` does.

PyTorch's compiler, Dynamo, cannot trace a native call. It would split the graph there, or raise. So
it is told what to trace in their place. That happens when the program imports Dynamo, because
importing it here would take seconds, and most programs never want it.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FunctionType
from typing import Any

from ._imports import once_imported
from ._torch_hooks import is_supported
from ._warning import warn

_DYNAMO = "torch._dynamo"


def is_compiling() -> bool:
    """True in code that Dynamo traces, because it is given `_yes` in place of this."""
    return False


def _yes() -> bool:
    return True


def _empty_block(*_args: object, **_kwargs: object) -> contextlib.nullcontext[None]:
    return contextlib.nullcontext()


def hide_from_compiler(blocks: Sequence[type]) -> None:
    """`blocks` are the context managers. The package's other modules must have been imported."""
    _once_dynamo_is_imported(lambda dynamo: _hide_blocks_and_functions(dynamo, blocks))


def hide_wrapper_from_compiler(wrapper: type) -> None:
    """Has the `__wrapped__` of each instance of this class traced in its place."""

    def as_wrapped(builder: Any, instance: Any) -> Any:
        source = sys.modules[_DYNAMO].source.AttrSource(builder.source, "__wrapped__")
        return type(builder)(builder.tx, source)(instance.__wrapped__)

    _once_dynamo_is_imported(lambda dynamo: _trace_as(dynamo, wrapper, as_wrapped))


def _once_dynamo_is_imported(teach: Callable[[Any], None]) -> None:
    def try_to_teach(dynamo: Any) -> None:
        try:
            # An older Dynamo would take only a part of this, and then fail on any model.
            if is_supported(sys.modules["torch"]):
                teach(dynamo)
        except Exception as error:
            warn(f"opscope: annotations may split the graphs of this torch.compile: {error!r}")

    once_imported(_DYNAMO, try_to_teach)


def _hide_blocks_and_functions(dynamo: Any, blocks: Sequence[type]) -> None:
    def as_empty(builder: Any, _block: object) -> Any:
        return dynamo.variables.ctx_manager.NullContextVariable(source=builder.source)

    def new_of_subclass(*_args: object, **_kwargs: object) -> None:
        dynamo.graph_break()

    dynamo.substitute_in_graph(is_compiling)(_yes)
    for block in blocks:
        dynamo.substitute_in_graph(block, is_embedded_type=True, skip_signature_check=True)(
            _empty_block
        )
    # A subclass may do anything, so it is left to run uncompiled.
    for new in {block.__new__ for block in blocks}:
        dynamo.substitute_in_graph(new, skip_signature_check=True)(new_of_subclass)
    # This covers a block that was made before the compiled function began, and is entered in it.
    for block in blocks:
        _trace_as(dynamo, block, as_empty)
    # A wrapper that is called from outside a graph runs as it is, and so times the compiled
    # function under it. Otherwise all wrappers, which share their code, would share one limit on
    # recompiles.
    frames = dynamo.eval_frame
    for code in _package_code():
        frames.skip_code(code)
        if code.co_name == "describe":
            # What it calls, such as the program's `flops` function, is not to be compiled either.
            skip = frames.FrameAction.SKIP
            frames.set_code_exec_strategy(code, frames.FrameExecStrategy(skip, skip))


def _trace_as(dynamo: Any, cls: type, variable_of: Callable[[Any, Any], Any]) -> None:
    """`variable_of` gives Dynamo's model of an instance that compiled code finds in a variable."""

    def build(builder: Any, instance: object) -> Any:
        builder.install_guards(dynamo.guards.GuardBuilder.TYPE_MATCH)
        return variable_of(builder, instance)

    for traces_numpy in (False, True):
        dynamo.variables.builder.VariableBuilder._type_dispatch_impl(traces_numpy)[cls] = build


def _package_code() -> Iterator[CodeType]:
    """The code of the package's functions and methods, and of the functions inside those."""
    prefix = f"{__package__}."
    modules = [module for name, module in sys.modules.copy().items() if name.startswith(prefix)]
    pending: list[object] = [value for module in modules for value in vars(module).values()]
    while pending:
        item = pending.pop()
        if isinstance(item, CodeType):
            yield item
            pending += item.co_consts
        elif isinstance(item, FunctionType | type) and item.__module__.startswith(prefix):
            pending += vars(item).values() if isinstance(item, type) else [item.__code__]
