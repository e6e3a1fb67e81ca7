"""The fused march-encode-MLP-composite path as a differentiable operation."""

from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from ngp.cpu import trace as cpu
from ngp.cuda import trace as cuda
from ngp.native.inputs import FieldShape, Tape
from ngp.ops.core.backend import is_native
from ngp.ops.core.library import register, unknown_size
from ngp.ops.core.single_use import Gradients, SingleUse, Tensors
from ngp.ops.network.factored_gradient import table_gradient
from ngp.ops.network.hash_grid import hash_grid
from ngp.ops.network.mlp import mlp
from ngp.ops.network.spherical_harmonics import spherical_harmonics
from ngp.ops.volume.composite import composite
from ngp.ops.volume.march import march
from ngp.reference.volume import trace as reference


def _fake_forward(shape: FieldShape, origins: Tensor, *_: Tensor) -> Tensors:
    n, new = origins.shape[0], origins.new_empty
    return new(n, 3), new(n), new(n), new(n)


def _fake_recorded(shape: FieldShape, origins: Tensor, *_: Tensor) -> Tensors:
    new = origins.new_empty
    rays, pages = new(origins.shape[0], unknown_size()), new(unknown_size(), unknown_size())
    tape = Tape(rays, new(unknown_size(), 2, dtype=torch.int64), pages)
    return *_fake_forward(shape, origins), *tape


def _fake_backward(shape: FieldShape, origins: Tensor, *_: Any) -> Tensors:
    n, new = unknown_size(), origins.new_empty
    d_weights = new(shape.sample_mlp.n_weights), new(shape.ray_mlp.n_weights)
    return new(n, 3), new(n, shape.grid.n_outputs), *d_weights


_forward = register(cpu.trace, _fake_forward, on_cuda=cuda.trace)
_recorded = register(cpu.trace_recorded, _fake_recorded, on_cuda=cuda.trace_recorded)
_backward = register(cpu.trace_backward, _fake_backward, on_cuda=cuda.trace_backward)


class Trace(SingleUse):
    title = "radiance field"
    argument_names = ("origins", "directions", "jitter", "table", "sample_mlp", "ray_mlp")

    @staticmethod
    def twin(spec: Any, *inputs: Any) -> Tensors:
        return reference.trace(spec[0], *inputs)

    @staticmethod
    def kernel(spec: Any, *inputs: Tensor) -> Tensors:
        return _forward(spec[0], *inputs)

    @classmethod
    def recording_kernel(cls, spec: Any, *inputs: Tensor) -> tuple[Tensors, Tensors]:
        results = _recorded(spec[0], *inputs)
        return results[:4], results[4:]

    @staticmethod
    def backward_kernel(
        spec: Any, saved: Tensors, d_outputs: Tensors, needed: Sequence[bool]
    ) -> Gradients:
        (shape, sparse), (origins, directions, jitter, table, sample_mlp, ray_mlp) = spec, saved[:6]
        points, d_features, *d_weights = _backward(
            shape,
            origins,
            directions,
            jitter,
            table,
            sample_mlp,
            ray_mlp,
            Tape(*saved[6:]),
            *d_outputs,
        )
        d_table = (
            table_gradient(shape.grid, table, points, d_features, sparse) if needed[3] else None
        )
        return None, None, None, d_table, *d_weights


def _fits(shape: FieldShape, table: Tensor) -> bool:
    return not (table.is_cuda and is_native(table)) or cuda.fits(shape, table.device)


def trace(
    shape: FieldShape,
    origins: Tensor,
    directions: Tensor,
    jitter: Tensor | None,
    table: Tensor,
    sample_weights: Tensor,
    ray_weights: Tensor,
    sparse_gradient: bool = False,
    fused: bool = True,
) -> Tensors:
    """Premultiplied colour [R, 3], opacity, mean distance and distortion [R].

    The fused kernels differentiate by the learned tensors alone. Rays that need gradients go
    through the separate kernels, as all do without `fused` or with an MLP too large for the GPU's.
    """
    jitter = None if jitter is None else jitter.detach()
    inputs = origins, directions, jitter, table, sample_weights, ray_weights
    rays_move = torch.is_grad_enabled() and (origins.requires_grad or directions.requires_grad)
    if fused and not rays_move and _fits(shape, table):
        return Trace.run((shape, sparse_gradient), *inputs)
    parts = SimpleNamespace(
        march=march,
        hash_grid=partial(hash_grid, sparse_gradient=sparse_gradient),
        mlp=mlp,
        composite=composite,
        spherical_harmonics=spherical_harmonics,
    )
    return reference.trace(shape, *inputs, parts)
