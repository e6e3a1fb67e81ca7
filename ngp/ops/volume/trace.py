"""The fused march-encode-MLP-composite path as a differentiable operation."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from ngp.cpu import trace as cpu
from ngp.cuda import trace as cuda
from ngp.native import structs
from ngp.native.inputs import FieldShape, Rays, Sampling, Tape, Weights
from ngp.ops.core.backend import is_native
from ngp.ops.core.launch import launch, unknown_size
from ngp.ops.core.operator import operator
from ngp.ops.core.self_test import (
    GRID,
    HALF,
    RAY_MLP,
    SAMPLE_MLP,
    Case,
    Cases,
    Random,
)
from ngp.ops.core.single_use import Gradients, SingleUse, Tensors
from ngp.ops.network.factored_gradient import dense_table_gradient, table_gradient
from ngp.ops.network.grid_encoding import grid_encoding
from ngp.ops.network.mlp import mlp
from ngp.ops.network.spherical_harmonics import spherical_harmonics
from ngp.ops.volume.composite import composite
from ngp.ops.volume.march import march, tiny_scene
from ngp.reference.volume import trace as reference


@operator
def _trace(
    shape: FieldShape, rays: Rays, weights: Weights
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return launch(structs.TraceForward(field=shape.struct(weights), rays=rays))


@operator
def _trace_recorded(
    shape: FieldShape, rays: Rays, weights: Weights
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """With the three tensors of a `Tape` after the results."""
    if not structs.dry_run.get():
        return _backend(rays).record(shape.struct(weights), rays)
    new, size = rays.origins.new_empty, unknown_size
    tape = (
        new(rays.origins.shape[0], size()),
        new(size(), 2, dtype=torch.int64),
        new(size(), size()),
    )
    return structs.TraceForward(field=shape.struct(weights), rays=rays).results + tape


@operator
def _trace_backward(
    shape: FieldShape,
    rays: Rays,
    weights: Weights,
    tape: Tape,
    d_color: Tensor,
    d_opacity: Tensor,
    d_depth: Tensor,
    d_distortion: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    field, upstream = shape.struct(weights), {"d_color": d_color, "d_opacity": d_opacity}
    upstream |= {"d_depth": d_depth, "d_distortion": d_distortion}
    if not structs.dry_run.get():
        return _backend(rays).replay(field, rays, tape, upstream)
    return launch(
        structs.TraceBackward(field=field, rays=rays, n_samples=unknown_size(), **upstream)
    )


def _backend(rays: Rays) -> Any:
    """Each has a tape of its own layout."""
    return cuda if rays.origins.is_cuda else cpu


class Trace(SingleUse):
    title = "radiance field"
    argument_names = (*Rays._fields, *Weights._fields)

    @staticmethod
    def reference(shape: FieldShape, _: bool, *inputs: Any) -> Tensors:
        return reference.trace(shape, *_grouped(inputs))

    @staticmethod
    def kernel(shape: FieldShape, _: bool, *inputs: Any) -> Tensors:
        return _trace(shape, *_grouped(inputs))

    @classmethod
    def recording_kernel(cls, spec: Any, *inputs: Tensor) -> tuple[Tensors, Tensors]:
        results = _trace_recorded(spec[0], *_grouped(inputs))
        return results[:4], results[4:]

    @staticmethod
    def backward_kernel(
        spec: Any, saved: Tensors, d_outputs: Tensors, needed: Sequence[bool]
    ) -> Gradients:
        (shape, sparse), (rays, weights), tape = spec, _grouped(saved), Tape(*saved[6:])
        points, d_features, *d_networks = _trace_backward(shape, rays, weights, tape, *d_outputs)
        factors = shape.grid, points, weights.table, d_features
        d_table = table_gradient(*factors, sparse) if needed[3] else None
        return None, None, None, d_table, *d_networks


def _grouped(inputs: Tensors) -> tuple[Rays, Weights]:
    return Rays(*inputs[:3]), Weights(*inputs[3:6])


def fits(shape: FieldShape, table: Tensor) -> bool:
    """Whether the fused kernels have room for the field's networks."""
    return not (table.is_cuda and is_native(table)) or cuda.fits(shape, table.device)


def trace(
    shape: FieldShape,
    rays: Rays,
    weights: Weights,
    sparse_gradient: bool = False,
    fused: bool = True,
) -> Tensors:
    """Premultiplied colour [R, 3], opacity, mean distance and distortion [R].

    The fused kernels differentiate by the weights alone. Rays that need gradients go through the
    separate kernels, as all do without `fused` or with an MLP too large for the GPU's.
    """
    origins, directions, jitter = rays
    rays = Rays(origins, directions, None if jitter is None else jitter.detach())
    rays_move = torch.is_grad_enabled() and (origins.requires_grad or directions.requires_grad)
    if fused and not rays_move and fits(shape, weights.table):
        return Trace.run((shape, sparse_gradient), *rays, *weights)
    parts = SimpleNamespace(
        march=march,
        grid_encoding=lambda grid, x, table: grid_encoding(grid, x, table, sparse_gradient)[0],
        mlp=mlp,
        composite=composite,
        spherical_harmonics=spherical_harmonics,
    )
    return reference.trace(shape, rays, weights, parts)


def tiny_field(uniform: Random, normal: Random) -> tuple[FieldShape, Rays, Weights]:
    volume, rays = tiny_scene(uniform, normal)
    networks = (0.2 * normal(network.n_weights) for network in (SAMPLE_MLP, RAY_MLP))
    weights = Weights((4 * normal(GRID.n_entries, 4)).half(), *networks)
    return (
        FieldShape(GRID, SAMPLE_MLP, RAY_MLP, volume, Sampling(0.05, 0.01, 4, 0.1)),
        rays,
        weights,
    )


def self_tests(uniform: Random, normal: Random) -> Cases:
    def trace_backward(
        shape: FieldShape, rays: Rays, weights: Weights, *upstream: Tensor
    ) -> Tensors:
        tape = Tape(*_trace_recorded(shape, rays, weights)[4:])
        if shape.volume.contracted and _backend(rays) is cuda:  # as if the tape had run out
            tape = tape._replace(pages=tape.pages[:16])
        points, d_features, *d_networks = _trace_backward(shape, rays, weights, tape, *upstream)
        return dense_table_gradient(GRID, points, weights.table, d_features), *d_networks

    bounded, rays, weights = tiny_field(uniform, normal)
    volume = bounded.volume._replace(box=8 * bounded.volume.box, contracted=True, step=0.1)
    for shape in (bounded._replace(volume=volume), bounded):
        case = Case(_trace, reference.trace, (shape, rays, weights), HALF)
        yield case.backward(trace_backward, weights, normal(37, 3), *normal(3, 37))
    yield case
