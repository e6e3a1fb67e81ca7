"""One Adam update, from a dense or a factored gradient."""

import torch
from torch import Tensor

from ngp.native import structs
from ngp.native.grid_encoding import GridShape
from ngp.native.inputs import AdamRule
from ngp.native.structs import Filled
from ngp.ops.checks import compute_dtype
from ngp.ops.core.backend import is_native
from ngp.ops.core.launch import launch
from ngp.ops.core.operator import InPlace, operator
from ngp.ops.core.self_test import GRID, HALF_GRADIENT, Case, Cases, Random
from ngp.ops.network.factored_gradient import FactoredGradient
from ngp.reference.training import adam as reference


@operator
def _adam(
    rule: AdamRule, values: InPlace, means: InPlace, squares: InPlace, gradient: Tensor
) -> None:
    state = {"values": values.view(-1), "means": means.view(-1), "squares": squares.view(-1)}
    launch(structs.AdamDense(rule=rule, gradient=gradient.view(-1), **state))


@operator
def _adam_factored(
    rule: AdamRule,
    values: InPlace,
    means: InPlace,
    squares: InPlace,
    shape: GridShape,
    points: Tensor,
    d_features: Tensor,
) -> None:
    state = {"grid": shape.paired_struct(values), "moments": moments(values, means, squares)}
    launch(structs.AdamFactored(rule=rule, points=points, d_features=d_features, **state))


def moments(values: Tensor, means: Tensor, squares: Tensor) -> Filled:
    """The struct Moments, which is checked against the `values`."""
    sizes = {"storage": int(values.dtype == torch.float16), "n_values": values.numel()}
    return structs.Moments(means=means.view(-1), squares=squares.view(-1), **sizes)


def moment_dtype(values: Tensor) -> torch.dtype:
    """Half values get bfloat16 moments: as small, and with the range that squares need."""
    return torch.bfloat16 if values.dtype == torch.float16 else compute_dtype(values)


@torch.no_grad()
def adam(rule: AdamRule, values: Tensor, means: Tensor, squares: Tensor, gradient: Tensor) -> None:
    """Update `values` and its moments in place, wherever `gradient` is finite and not zero."""
    native, state = is_native(values) and values.is_contiguous(), (values, means, squares)
    if isinstance(gradient, FactoredGradient) and (factors := gradient.factors()):
        (_adam_factored if native else reference.adam_factored)(rule, *state, *factors)
    else:
        gradient = gradient.dense() if isinstance(gradient, FactoredGradient) else gradient
        gradient = gradient.to_dense().to(compute_dtype(values)).contiguous()
        (_adam if native else reference.adam)(rule, *state, gradient)
    # A kernel writes behind autograd's back. This is what ends the graphs that saved the values.
    torch.autograd.graph.increment_version(values)


def self_tests(uniform: Random, normal: Random) -> Cases:
    rule, size = AdamRule(1.0, 0.5, 0.5, 1e-15, 0.1, 7), (GRID.n_entries, 4)
    yield Case(_adam, reference.adam, (rule, *normal(2, 71), uniform(71), normal(71).relu()))
    state = normal(size).half(), 1e-9 * normal(size).bfloat16(), 1e-18 * uniform(size).bfloat16()
    factors = GRID, uniform(900, 3), 1e-9 * normal(900, 32)
    rule = rule._replace(beta1=0.0, decay=0.0)
    yield Case(_adam_factored, reference.adam_factored, (rule, *state, *factors), HALF_GRADIENT)
