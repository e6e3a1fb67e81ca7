"""Finds and explains the parts of a graph that an earlier batch has used up."""

import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ngp.errors import StaleGraphError
from ngp.ops.core.holders import holders

Node = Any  # a torch.autograd.graph.Node; what it has saved is in attributes made at run time

_FIX = (
    "Each batch needs a graph of its own: recompute the tensor inside the loop or, if it needs no "
    "gradient, store it with .detach()."
)

_checking_inputs = False
# Torch numbers nodes as it makes them. These are its counts at the latest backward passes.
_backward_marks: deque[int] = deque(maxlen=64)


class Origin(NamedTuple):
    """An operation, and the line outside this package and torch that ran it."""

    title: str
    file: str
    line: int

    @classmethod
    def of_caller(cls, title: str) -> "Origin":
        frame: FrameType = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__package__") is not None:
            if frame.f_globals["__package__"].partition(".")[0] not in ("ngp", "torch"):
                break
            frame = frame.f_back
        return cls(title, frame.f_code.co_filename, frame.f_lineno)

    def __str__(self) -> str:
        return f"the {self.title} run at {self.file}:{self.line}"


def saved_tensors(ctx: Any) -> tuple[Tensor, ...]:
    """`ctx.saved_tensors` in a backward pass, with an error that says what to do."""
    if torch.compiler.is_compiling():
        return ctx.saved_tensors
    _mark_backward()
    try:
        return ctx.saved_tensors
    except RuntimeError as error:
        if (fault := _fault_of(error)) is None:
            raise
        raise StaleGraphError(
            f"Backward reached {ctx.origin}, but {fault}. A result of it has been kept from an "
            f"earlier batch. {_FIX} ngp.explain_stale_graph(loss) finds the kept tensor."
        ) from None


def explain_stale_graph(loss: Tensor) -> str:
    """Say which parts of the graph behind `loss` cannot run backward again, and what to do.

    Call it before `loss.backward()`, or after that has failed, whoever raised the error. Under
    `torch.autograd.set_detect_anomaly(True)` it also gives the lines that ran torch's operations.
    """
    stale = _stale_nodes(loss)
    if not stale:
        return "Nothing in this graph is stale."
    if kept := _kept(loss, stale):
        heading = "This graph reaches into an earlier batch's, through a tensor that was kept:"
        return "\n".join([heading, *_describe(kept), *_describe_holders(loss, kept), _FIX])
    heading = "These parts of the graph have been used up, the oldest first:"
    return "\n".join([heading, *_describe(stale), _FIX])


@cache
def explain_every_backward() -> None:
    """From now on a kept tensor gets its explanation, whichever node of the graph raises first."""
    autograd: Any = torch.autograd  # `backward` and `grad` both end in this private function.
    run_backward = autograd._engine_run_backward

    def explained(roots: Any, seeds: Any, retain_graph: bool, *args: Any, **kwargs: Any) -> Any:
        try:
            return run_backward(roots, seeds, retain_graph, *args, **kwargs)
        except RuntimeError as error:
            is_ours = isinstance(error, StaleGraphError)
            for root in roots if is_ours or _fault_of(error) else ():
                if isinstance(root, Tensor) and (kept := _kept(root, _stale_nodes(root))):
                    if is_ours:
                        lines = [str(error), *_describe_holders(root, kept)]
                    else:
                        lines = [
                            "Backward reached a node a second time.",
                            explain_stale_graph(root),
                        ]
                    raise StaleGraphError("\n".join(lines)) from None
            raise
        finally:
            if kwargs.get("accumulate_grad") or not retain_graph:  # Else it is part of a batch.
                _mark_backward()

    autograd._engine_run_backward = explained


@contextmanager
def check_graphs() -> Iterator[None]:
    """A debug mode: in the `with` block, operations refuse an input that carries a stale graph.

    The error names the argument, and comes from the forward pass. Each call walks the graph.
    """
    global _checking_inputs
    before, _checking_inputs = _checking_inputs, True
    try:
        yield
    finally:
        _checking_inputs = before


def check_inputs(title: str, names: Sequence[str], inputs: Sequence[Tensor | None]) -> None:
    if not _checking_inputs:
        return
    for name, tensor in zip(names, inputs, strict=False):
        if tensor is not None and (stale := _stale_nodes(tensor)):
            heading = f"The argument '{name}' of {Origin.of_caller(title)} carries a stale graph:"
            raise StaleGraphError("\n".join([heading, *_describe(stale), _FIX]))


def _mark_backward() -> None:
    mark = torch._C._autograd._get_sequence_nr()
    if not _backward_marks or _backward_marks[-1] != mark:
        _backward_marks.append(mark)


def _batch_start(loss: Tensor) -> int:
    """The number of the first node that was made after the backward pass before `loss`."""
    return max((mark for mark in _backward_marks if mark <= _number(loss.grad_fn)), default=0)


def _kept(loss: Tensor, stale: dict[Node, str]) -> dict[Node, str]:
    """A failed backward has freed this batch's nodes too. The culprits are older."""
    start = _batch_start(loss) if stale else 0
    return {node: fault for node, fault in stale.items() if _number(node) < start}


def _describe_holders(loss: Tensor, kept: dict[Node, str], limit: int = 4) -> list[str]:
    start = _batch_start(loss)
    old = {node for node in walk(loss.grad_fn) if _number(node) < start}
    # The program holds the tensors by which this batch's nodes enter the old graph.
    new = (node for node in walk(loss.grad_fn) if node not in old)
    entries = {child for node in new for child, _ in node.next_functions if child in old}
    entries = {entry for entry in entries if not kept.keys().isdisjoint(walk(entry))}
    return [f"It is held by {x}." for x in holders(lambda x: _node_of(x) in entries)[:limit]]


def _node_of(tensor: Tensor) -> Node:
    with suppress(RuntimeError):  # Some views refuse, once their base has been changed.
        return tensor.grad_fn


def _fault_of(error: RuntimeError) -> str | None:
    if "a second time" in str(error):
        return "an earlier backward has freed what it saved"
    if "modified by an inplace operation" in str(error):
        return "an optimizer step or another in-place edit has changed one of its inputs"
    return None


def walk(root: Node) -> Iterator[Node]:
    pending, seen = [root], {None}
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            pending += [child for child, _ in node.next_functions]
            yield node


def _stale_nodes(tensor: Tensor) -> dict[Node, str]:
    stale = {}
    for node in walk(tensor.grad_fn):
        try:
            for name in dir(node):
                if name.startswith("_saved_") or name == "saved_tensors":
                    getattr(node, name)
        except RuntimeError as error:
            if fault := _fault_of(error):
                stale[node] = fault
    return stale


def _number(node: Node) -> int:
    return node._sequence_nr()


def _describe(stale: dict[Node, str], limit: int = 8) -> list[str]:
    lines = []
    for node in sorted(stale, key=_number)[:limit]:
        name = str(getattr(node, "origin", node.name()))
        if trace := node.metadata.get("traceback_"):
            name += f" ({trace[-1].strip().splitlines()[0]})"
        leaves = [list(leaf.variable.shape) for leaf in walk(node) if hasattr(leaf, "variable")]
        lines.append(
            f"- {name}, with a result of shape {list(node._input_metadata[0].shape)} from leaves "
            f"of shape {', '.join(map(str, leaves[:4]))}: {stale[node]}"
        )
    return lines + [f"- and {len(stale) - limit} more"] * (len(stale) > limit)
