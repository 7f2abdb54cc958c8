"""Opens and closes ranges as autograd runs the nodes of one backward pass."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache, partial, wraps
from threading import get_ident
from typing import Any

import torch

from rangesvc import _core
from rangesvc._util import raise_if_interruption, warn_once
from rangesvc.torch import compat, profiler
from rangesvc.torch.backward import _node_owners, _order
from rangesvc.torch.backward._forward_log import OUTSIDE, Call, this_thread
from rangesvc.torch.backward._node_owners import Node
from rangesvc.torch.compat import passes_through, uncompiled

#: The key, in an accumulator's metadata, of weak references to the DDP wrapper that reduces its gradient.
REDUCED_BY = "rangesvc.reduced_by"
_REDUCE = _core.annotate("DDP.reduce", args={"phase": "communication"})
DDP_WAIT = _core.annotate("DDP.wait", args={"phase": "communication"})


class _Lane:
    """The ranges that one pass has open on one thread."""

    def __init__(self, begun: set[Call]) -> None:
        self.call = OUTSIDE
        self._begun = begun

    def move_to(self, target: Call) -> None:
        call = self.call
        if call.parent is target and call is not target:  # half of all moves
            _core.leave(call.scope)
            self.call = target
            return
        opening = []
        while self.call is not target:
            if self.call.depth >= target.depth:
                _core.leave(self.call.scope)
                self.call = self.call.parent
            else:
                opening.append(target)
                target = target.parent
        for self.call in reversed(opening):
            if self.call in self._begun:  # a call counts once in a pass, however its nodes are spread
                _core.enter_continued(self.call.scope)
            else:
                self._begun.add(self.call)
                _core.enter(self.call.scope)


# Only a thread can close its own ranges. After an error on autograd's thread, its next pass does that.
_left_open: dict[int, list[_Lane]] = {}


class _Pass:
    """Its hooks hold no node and no tensor, so they keep no graph alive."""

    def __init__(self) -> None:
        self._caller = get_ident()
        self._outer_call = this_thread.log.calls[-1]
        self._lanes: dict[int, _Lane] = {}
        self._begun: set[Call] = set()
        self._handles: list[Any] = []
        self._first_new_number: dict[int, int] = {}
        self._waits_for_ddp = False
        self._trial: _order.Trial | None = None

    def attach(self, outputs: Iterable[Any], create_graph: bool, is_pruned: bool) -> None:
        # What checkpointing computes again nests under the node that asks for it, not under the caller.
        this_thread.log.switch_to(OUTSIDE, compat.next_node_number())
        with compat.DisableTorchFunction():
            roots = [
                output.grad_fn if isinstance(output, torch.Tensor) else output.node for output in outputs
            ]
        numbers, accumulators = _node_owners.walk(roots)
        owners = _node_owners.find_owners(numbers)
        if any(call.depth for call in owners.values()):
            if profiler.gate["recording"]:
                self._hook_each_node(owners)
            else:
                self._hook_nodes(owners, numbers, is_pruned)
            if create_graph:
                self._hook_new_nodes(owners)
        self._hook_reductions(accumulators)

    def _hook_nodes(self, owners: dict[Node, Call], numbers: dict[Node, int], is_pruned: bool) -> None:
        """Every node that may follow another call's opens its ranges. A call's last node closes them."""
        nodes = sorted(numbers, key=numbers.__getitem__)  # the engine runs the lowest number last
        calls = [owners[node] for node in nodes]
        is_in_order = not is_pruned and _order.is_known(calls)
        if not is_pruned and not is_in_order:
            self._trial = _order.Trial(calls)
        keep, move_to = self._handles.append, self._move_to
        begin = self._note_and_move_to if self._trial else move_to
        ended = {OUTSIDE}
        for node, call, call_before in zip(nodes, calls, [*calls[1:], None], strict=True):
            if not is_in_order or call is not call_before:
                keep(node.register_prehook(partial(begin, call)))
            if call not in ended:
                remaining = call
                while remaining not in ended:
                    ended.add(remaining)
                    remaining = remaining.parent
                keep(node.register_hook(partial(move_to, remaining)))

    def _hook_each_node(self, owners: dict[Node, Call]) -> None:
        """torch.profiler has an event round each node and its hooks. Perfetto drops what crosses it."""
        for node, call in owners.items():
            if call.depth:
                self._handles.append(node.register_prehook(partial(self._move_to, call)))
                self._handles.append(node.register_hook(partial(self._move_to, OUTSIDE)))

    def _hook_new_nodes(self, owners: dict[Node, Call]) -> None:
        for node, call in owners.items():
            self._handles.append(node.register_prehook(self._note_first_new_number))
            self._handles.append(node.register_hook(partial(self._adopt_new_nodes, call)))

    def _hook_reductions(self, accumulators: list[Node]) -> None:
        """DDP's own hook on an accumulator runs between these two."""
        for node in accumulators:
            references = node.metadata.get(REDUCED_BY)
            if references and getattr(references[-1](), "require_backward_grad_sync", False):
                self._handles += [
                    node.register_prehook(self._begin_reduce),
                    node.register_hook(self._end_inner),
                ]

    def _lane(self) -> _Lane:
        thread = get_ident()
        if thread not in self._lanes:
            self._lanes[thread] = _Lane(self._begun)
            for stale in _left_open.pop(thread, ()):
                stale.move_to(OUTSIDE)
            if thread != self._caller:
                compat.at_end_of_pass(self._close_lane)
        return self._lanes[thread]

    @uncompiled
    def _move_to(self, call: Call, *gradients: object) -> None:
        lane = self._lanes.get(get_ident()) or self._lane()
        if lane.call is not call:
            lane.move_to(call)

    @uncompiled
    def _note_and_move_to(self, call: Call, gradients: object) -> None:
        if self._trial:
            self._trial.note(call)
        self._move_to(call)

    @uncompiled
    def _close_lane(self) -> None:
        if lane := self._lanes.get(get_ident()):
            lane.move_to(OUTSIDE)

    @uncompiled
    def _note_first_new_number(self, gradients: object) -> None:
        self._first_new_number[get_ident()] = compat.next_node_number()

    @uncompiled
    def _adopt_new_nodes(self, call: Call, results: Sequence[torch.Tensor | None], gradients: object) -> None:
        made = range(self._first_new_number[get_ident()], compat.next_node_number())
        _node_owners.inherit((result.grad_fn for result in results if result is not None), call, made)

    @uncompiled
    def _begin_reduce(self, gradients: object) -> None:
        lane = self._lane()
        lane.move_to(Call(_REDUCE, lane.call))
        if not self._waits_for_ddp:
            self._waits_for_ddp = True
            compat.at_end_of_pass(self._begin_wait)  # ahead of DDP's callback, which its last bucket queues

    @uncompiled
    def _end_inner(self, *gradients: object) -> None:
        lane = self._lane()
        lane.move_to(lane.call.parent)

    @uncompiled
    def _begin_wait(self) -> None:
        if DDP_WAIT in _core.open_scopes():  # `annotate_training` has opened it
            return
        self._lane().move_to(Call(DDP_WAIT, OUTSIDE))
        compat.at_end_of_pass(self._close_lane)

    @uncompiled
    def finish(self) -> None:
        self._close_lane()
        this_thread.log.switch_to(self._outer_call, compat.next_node_number())
        if self._trial:
            self._trial.judge()
        for thread, lane in self._lanes.items():
            if lane.call.depth:
                _left_open.setdefault(thread, []).append(lane)
        while self._handles:
            self._handles.pop().remove()


def _is_being_traced() -> bool:
    """A compiler would run our hooks on fake tensors, or put them in its graph."""
    return torch.compiler.is_compiling() or compat.may_compile_autograd()


@uncompiled
def _begin_pass(outputs: Iterable[Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> _Pass | None:
    if _is_being_traced():
        return None
    create_graph = arguments[2] if len(arguments) > 2 else keywords.get("create_graph", False)
    inputs = arguments[3] if len(arguments) > 3 else keywords.get("inputs")
    backward_pass = _Pass()
    try:
        backward_pass.attach(outputs, create_graph, is_pruned=bool(inputs))
    except BaseException as error:
        backward_pass.finish()
        raise_if_interruption(error)
        if not isinstance(error, Exception):
            raise
        warn_once("backward", f"a backward pass has no ranges, because of {type(error).__name__}: {error}")
        return None
    return backward_pass


@cache
def install() -> bool:
    """Wrap the function behind `backward()` and `grad()`, which reentrant checkpointing calls too.

    Returns whether this torch allows backward ranges.
    """
    if not compat.has("backward"):
        return False
    run_backward = compat.read("run_backward")

    @wraps(run_backward)
    @passes_through
    def run_backward_in_ranges(outputs: Any, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() or not _core.is_heard():
            return run_backward(outputs, *args, **kwargs)
        backward_pass = _begin_pass(outputs, args, kwargs)
        try:
            return run_backward(outputs, *args, **kwargs)
        finally:
            if backward_pass:
                backward_pass.finish()

    compat.replace("run_backward", run_backward_in_ranges)
    return True
