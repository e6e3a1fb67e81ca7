"""The activation of densities."""

from torch import Tensor

from ngp.native.inputs import MAX_LOG_DENSITY
from ngp.ops.checks import compute_dtype


def bounded_exp(x: Tensor) -> Tensor:
    """exp(min(x, 15)) in float32 or float64. Past the bound it keeps its slope, so x can return."""
    x = x.to(compute_dtype(x))
    finite = x.nan_to_num()
    return (x.detach().clamp_max(MAX_LOG_DENSITY) + (finite - finite.detach())).exp()
