"""Times PyTorch's backward pass by module, without adding anything to the autograd graph.

Autograd numbers its nodes as the forward pass makes them, and runs them from the highest number
down. The nodes between one module's entry or exit and the next form a **stretch**, and all belong
to one **place**: the modules that were then being called, outermost first. So the backward pass
goes through the same stretches in reverse. A hook on each node by which it can enter a stretch
closes and opens scopes until they match that stretch's place.

PyTorch's own backward hooks for modules would not do. They put nodes into the graph, and so forbid
in-place operators on a module's inputs and outputs.
"""

import dataclasses
import functools
import math
from bisect import bisect_right
from collections.abc import Callable, Iterator
from threading import get_ident
from typing import Any, ClassVar

from . import _native
from ._compiler import is_compiling


class Visit:
    """One call of a module. A module that is called twice has two, and so two backward calls."""

    __slots__ = ("backward_site", "stands_for")

    def __init__(self, backward_site: _native.Site, stands_for: int | None) -> None:
        self.backward_site = backward_site
        #: For the wrapper that `torch.compile` makes, the id of the module inside it.
        self.stands_for = stands_for


Place = tuple[Visit, ...]


class _FreesInputsInLoop:
    """A hook that does nothing, but holds its node's inputs, and lets go of them without recursion.

    PyTorch frees the nodes that Python has looked at by recursion. With none of these among them, a
    chain of some ten thousand would overflow the stack.
    """

    #: By thread: what its outermost `__del__` has yet to let go of.
    _queues: ClassVar[dict[int, list[object]]] = {}

    def __init__(self, inputs: object) -> None:
        self._inputs = inputs

    @staticmethod
    def is_due_at(number: int) -> bool:
        """True for one node in 64. They are scattered, so that no regular chain misses them."""
        return number * 0x9E3779B1 % 2**32 < 2**32 // 64

    def __call__(self, _gradients: object) -> None:
        pass

    # The default outlives this module's globals, which may be gone when the interpreter ends.
    def __del__(self, get_ident: Callable[[], int] = get_ident) -> None:
        own = [vars(self).pop("_inputs", None)]
        queue = self._queues.setdefault(get_ident(), own)
        if queue is not own:
            queue.append(own.pop())
            return
        try:
            while queue:
                queue.pop()
        finally:
            del self._queues[get_ident()]


class ForwardPass:
    """The stretches of one call of an outermost module, on one thread."""

    def __init__(self) -> None:
        import torch

        self._next_number: Callable[[], int] = torch._C._autograd._get_sequence_nr
        #: The number of each stretch's first node, and its place. The last is the present one.
        self._starts = [self._next_number()]
        self._places: list[Place] = [()]
        #: For each node that has been seen, the earliest that was reached in the same walk.
        self._walked: dict[int, float] = {}
        self._hooked: set[int] = set()
        #: The earliest node that the outermost module's output depends on. Hooks share this list.
        self._last_to_run = [math.inf]

    @property
    def place(self) -> Place:
        return self._places[-1]

    def move_to(self, place: Place) -> None:
        number = self._next_number()
        # Empty stretches are not kept, so a long loop without gradients takes no memory.
        if number == self._starts[-1]:
            self._places[-1] = place
        else:
            self._starts += [number]
            self._places += [place]

    def hook_graph(self, output: object) -> None:
        """To be called when a module has returned `output`, and the pass has moved out of it."""
        starts, walked, hooked = self._starts, self._walked, self._hooked
        first, end = starts[0], starts[-1]
        if first == end:
            return
        # Each node, with the stretch of the node that uses its result.
        pending = [(node, -1) for node in _nodes_of(output)]
        new, earliest, earliest_node = [], math.inf, None
        while pending:
            node, users_stretch = pending.pop()
            number = node._sequence_nr()
            if not first <= number < end:
                continue
            stretch = bisect_right(starts, number) - 1
            if stretch != users_stretch and number not in hooked:
                hooked.add(number)
                node.register_prehook(functools.partial(_move_to, self._places[stretch]))
            if number not in walked:
                walked[number] = number
                new.append(number)
                if _FreesInputsInLoop.is_due_at(number):
                    node.register_prehook(_FreesInputsInLoop(node.next_functions))
                pending += [(it, stretch) for it, _ in node.next_functions if it is not None]
                if number < earliest:
                    earliest, earliest_node = number, node
            elif walked[number] < earliest:
                earliest, earliest_node = walked[number], None
        walked.update(dict.fromkeys(new, earliest))
        # Keeping the node until the pass has ended could keep an unused branch's tensors alive.
        if earliest_node is not None:
            earliest_node.register_hook(functools.partial(_leave_if, earliest, self._last_to_run))
        if not self.place:
            self._last_to_run[0] = earliest


def _nodes_of(output: Any, depth: int = 3) -> Iterator[Any]:
    """A tensor that this misses is found later, from the results that it goes into."""
    import torch

    if isinstance(output, torch.Tensor):
        try:
            node = output.grad_fn
        except RuntimeError:
            # Autograd refuses a view that was changed in place. The program may never use it.
            return
        if node is not None:
            yield node
    elif depth > 0:
        if isinstance(output, dict):
            output = dict.values(output)
        elif dataclasses.is_dataclass(output):
            output = getattr(output, "__dict__", {}).values()
        elif not isinstance(output, tuple | list):
            return
        for item in output:
            yield from _nodes_of(item, depth - 1)


class _Run:
    """One call of `backward` or `grad`."""

    def __init__(self) -> None:
        self.thread = get_ident()
        #: Leads from autograd's thread for a device back to the caller.
        self.ticket: _native.Ticket | None = None
        self.is_over = False


class _OpenScopes:
    """What one run has open on one thread."""

    def __init__(self, run: _Run) -> None:
        self.run = run
        self._place: Place = ()
        self._scopes: list[_native.GuardSlot] = []
        is_elsewhere = run.thread != get_ident()
        self._ticket = run.ticket.enter() if is_elsewhere and run.ticket else None

    def move_to(self, place: Place) -> None:
        scopes = self._scopes
        shared = min(len(place), len(scopes))
        while shared and place[shared - 1] is not self._place[shared - 1]:
            shared -= 1
        while len(scopes) > shared:
            scopes.pop().end()
        self._place = place
        for visit in place[shared:]:
            scopes.append(visit.backward_site.enter())

    def close(self) -> None:
        self.move_to(())
        if self._ticket is not None:
            self._ticket.end()


#: The runs that have not ended, oldest first.
_runs: list[_Run] = []
#: By thread, innermost last. A checkpoint can begin a run inside a node of another.
_open: dict[int, list[_OpenScopes]] = {}


def _close(ending: _Run | None = None) -> None:
    """Closes what this thread has open for `ending`, and for runs that are over."""
    stack = _open.get(get_ident())
    while stack and (stack[-1].run.is_over or stack[-1].run is ending):
        stack.pop().close()
    if not stack:
        _open.pop(get_ident(), None)


def _own_scopes() -> _OpenScopes | None:
    """Those of the run that this thread is working for."""
    thread, runs = get_ident(), _runs.copy()
    if not runs:
        return None
    run = next((it for it in reversed(runs) if it.thread == thread), runs[-1])
    stack = _open.get(thread)
    if stack and stack[-1].run is run:
        return stack[-1]
    # After an exception, a device's thread has had no chance to close its scopes.
    _close()
    scopes = _OpenScopes(run)
    _open.setdefault(thread, []).append(scopes)
    if run.thread != thread:
        import torch

        torch.autograd.Variable._execution_engine.queue_callback(functools.partial(_close, run))
    return scopes


def _move_to(place: Place, *_gradients: object) -> None:
    if not is_compiling() and (scopes := _own_scopes()):
        scopes.move_to(place)


def _leave_if(number: float, last_to_run: list[float], *_gradients: object) -> None:
    """What runs after a forward pass's earliest node is no work of that model's."""
    if number <= last_to_run[0]:
        _move_to(())


def _join_run(_gradients: object) -> None:
    if not is_compiling():
        _own_scopes()


def run_backward(
    site: _native.Site, engine: Callable[..., Any], roots: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """Calls autograd's `engine` under the scope `site`. Modules get scopes only inside this."""
    run = _Run()
    is_nested = run.thread in _open or any(it.thread == run.thread for it in _runs.copy())
    on_devices = [it for it in roots if not getattr(it, "is_cpu", True)]
    held: list[_native.GuardSlot] = []
    hooks = []
    try:
        _runs.append(run)
        if not is_nested:
            held += [site.enter()]
        if on_devices and not is_nested:
            # Another thread runs their nodes, while this one blocks.
            run.ticket = _native.Ticket()
            hooks += [node.register_prehook(_join_run) for node in _nodes_of(on_devices)]
            held += [_native.begin_wait()]
        return engine(roots, *args, **kwargs)
    finally:
        run.is_over, run.ticket = True, None
        _runs.remove(run)
        _close()
        while held:
            held.pop().end()
        for hook in hooks:
            hook.remove()
