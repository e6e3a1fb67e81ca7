"""Keeps the NaN of a failed batch item out of the gradients that the batch shares.

A failed item's gradient is zero, but backward multiplies that zero by the item's own numbers, and
0 x NaN is NaN. That happens in the costs, in users' functions, and in whatever made the inputs, so
it is cured in the graph itself: there zero times anything becomes zero.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress

import torch
from torch import Tensor

from ngp.errors import TrainingError
from ngp.ops.core.stale_graph import Node, walk

Gradients = Sequence[Tensor | None]


def isolate_failures(results: Iterable[Tensor]) -> None:
    """Prepare the graph behind `results`. No gradient that would have been finite changes."""
    for node in {node for result in results for node in walk(result.grad_fn)}:
        if node.next_functions:  # The node of a leaf outlives this graph.
            _make_saved_tensors_finite(node)
            node.register_hook(_keep_zeros)


def _make_saved_tensors_finite(node: Node) -> None:
    """For gradients that a node sums over the batch, where a hook comes too late."""
    for name in dir(node):
        if name.startswith("_saved_"):
            with suppress(RuntimeError):  # It is stale, or has hooks already.
                saved = getattr(node, name)
                if isinstance(saved, Tensor) and not saved.isfinite().all():
                    slot = getattr(node, f"_raw{name}")
                    slot.register_hooks(lambda x: x.detach().nan_to_num(1.0), lambda x: x)


def _keep_zeros(d_inputs: Gradients, d_outputs: Gradients) -> Gradients | None:
    """For derivatives that are not finite though their arguments are, as of a square root at 0."""
    d_output = d_outputs[0]
    if d_output is None or not _has_nan(d_inputs) or not d_output.isfinite().all():
        return None
    d_inputs = tuple(
        torch.where(d.isnan() & (d_output == 0), 0, d)
        if d is not None and d.shape == d_output.shape
        else d
        for d in d_inputs
    )
    if _has_nan(d_inputs):
        raise TrainingError(
            "A batch item of a solve has failed, and makes a gradient NaN that the batch shares. "
            "Solve again without the items whose status is FAILED."
        )
    return d_inputs


def _has_nan(gradients: Gradients) -> bool:
    return any(d is not None and d.isnan().any() for d in gradients)
