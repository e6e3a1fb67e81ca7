"""One Adam update, from a dense or a factored gradient."""

import torch
from torch import Tensor

from ngp.native.inputs import AdamRule
from ngp.ops.checks import compute_dtype
from ngp.ops.core.backend import is_native
from ngp.ops.core.library import register
from ngp.ops.launchers import adam as launchers
from ngp.ops.network.factored_gradient import FactoredGradient
from ngp.reference.training import adam as reference

_STATE = ("values", "means", "squares")
_dense = register(launchers.adam, lambda *_: None, mutates=_STATE)
_factored = register(launchers.adam_factored, lambda *_: None, mutates=_STATE)


def moment_dtype(values: Tensor) -> torch.dtype:
    """Half values get bfloat16 moments: as small, and with the range that squares need."""
    return torch.bfloat16 if values.dtype == torch.float16 else compute_dtype(values)


@torch.no_grad()
def adam(rule: AdamRule, values: Tensor, means: Tensor, squares: Tensor, gradient: Tensor) -> None:
    """Update `values` and its moments in place, wherever `gradient` is finite and not zero."""
    native = is_native(values) and values.is_contiguous()
    if isinstance(gradient, FactoredGradient) and (factors := gradient.factors()):
        (_factored if native else reference.adam_factored)(rule, values, means, squares, *factors)
    else:
        gradient = gradient.dense() if isinstance(gradient, FactoredGradient) else gradient
        gradient = gradient.to_dense().to(compute_dtype(values)).contiguous()
        (_dense if native else reference.adam)(rule, values, means, squares, gradient)
    # A kernel writes behind autograd's back. This is what ends the graphs that saved the values.
    torch.autograd.graph.increment_version(values)
