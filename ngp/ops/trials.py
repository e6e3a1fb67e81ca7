"""A tiny problem for each kernel, for the self-check. The model is that of the GPU preset."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ngp.cuda import trace as fused
from ngp.native import inputs
from ngp.native.lattice import LatticeShape
from ngp.ops.launchers import (
    adam,
    composite,
    draw_rays,
    hash_grid,
    lattice,
    march,
    mlp,
    note_errors,
    occupancy,
    photo_loss,
    render_frame,
    resize,
    scan,
    spherical_harmonics,
    traverse,
)
from ngp.ops.mesh_trials import mesh_trials
from ngp.ops.trial import HALF, HALF_GRADIENT, Function, Trial, backward_trial, forward_trial
from ngp.reference.volume.occupancy import occupancy_clearance

_GRID = inputs.GridShape(3, 4, 9, (2, 3, 4, 6, 9, 13, 19, 27), 7)
_SAMPLE_MLP = inputs.MlpShape(32, 16, 64, 1, "relu", "none", False)
_RAY_MLP = inputs.MlpShape(31, 3, 64, 2, "relu", "sigmoid", False)
_POSE = 1, 0, 0, 0.1, 0, 1, 0, -0.2, 0, 0, 1, -2.3
_CAMERA = *_POSE, 9, 10, 5.3, 3.2, 0.1, 0, 0, 0, 0.01, 0, 0, 11, 7


def trials() -> Iterator[Trial]:
    options = {"generator": torch.Generator().manual_seed(0), "dtype": torch.float32}
    uniform, normal = partial(torch.rand, **options), partial(torch.randn, **options)
    for group in (
        _field_trials,
        _network_trials,
        _adam_trials,
        _ray_trials,
        _picture_trials,
        mesh_trials,
    ):
        yield from group(uniform, normal)
    yield from _curvature_trials(uniform, normal)
    yield from _interval_trials(uniform, normal)


def _field_trials(uniform: Function, normal: Function) -> Iterator[Trial]:
    box = torch.tensor([[-1] * 3, [1] * 3], dtype=torch.float32)
    volume = inputs.Volume(occupancy_clearance(uniform(8, 8, 8) < 0.6, 3), box, False, 0.05, 0.1)
    sampling = inputs.Sampling(0.05, 0.01, 4, 0.1)
    shape = inputs.FieldShape(_GRID, _SAMPLE_MLP, _RAY_MLP, volume, sampling)
    table = (4 * normal(_GRID.n_entries, 4)).half()
    weights = table, 0.2 * normal(_SAMPLE_MLP.n_weights), 0.2 * normal(_RAY_MLP.n_weights)
    origins = 1.5 * normal(37, 3)
    rays = origins, normalize(0.4 * normal(37, 3) - origins), uniform(37)

    def trace_backward(*arguments: Any) -> tuple[Tensor, ...]:
        tape = inputs.Tape(*fused.trace_recorded(*arguments[:7])[4:])
        if arguments[0].volume.contracted:  # as if the tape had run out
            tape = tape._replace(pages=tape.pages[:16])
        backward: Function = fused.trace_backward
        points, d_features, *d_networks = backward(*arguments[:7], tape, *arguments[7:])
        return hash_grid.hash_grid_d_table(_GRID, points, arguments[4], d_features), *d_networks

    unbounded = shape._replace(volume=volume._replace(box=8 * box, contracted=True, step=0.1))
    for scene in (unbounded, shape):
        forward = forward_trial(fused.trace, scene, *rays, *weights, tolerance=HALF)
        yield backward_trial(forward, trace_backward, (4, 5, 6), normal(37, 3), *normal(3, 37))
    yield forward
    shot = inputs.Shot(box.new_tensor(_CAMERA), 7, 11, uniform(3), True)
    shape = shape._replace(sampling=inputs.Sampling())
    yield forward_trial(render_frame.render_frame, shape, *weights, shot, tolerance=HALF)
    yield forward_trial(march.march, volume, *rays)


def _network_trials(uniform: Function, normal: Function) -> Iterator[Trial]:
    table = normal(_GRID.n_entries, 4).half()
    yield (forward := forward_trial(hash_grid.hash_grid, _GRID, uniform(70, 3), table))
    yield backward_trial(forward, hash_grid.hash_grid_d_points, (1,), normal(70, 32))
    yield backward_trial(forward, hash_grid.hash_grid_d_table, (2,), normal(70, 32))

    weights = 0.2 * normal(_SAMPLE_MLP.n_weights)
    yield (forward := forward_trial(mlp.mlp, _SAMPLE_MLP, normal(700, 32), weights, tolerance=HALF))
    yield backward_trial(forward, mlp.mlp_backward, (1, 2), 1e-9 * normal(700, 16))

    yield (
        forward := forward_trial(
            spherical_harmonics.spherical_harmonics, 4, normalize(normal(40, 3))
        )
    )
    yield backward_trial(
        forward, spherical_harmonics.spherical_harmonics_backward, (1,), normal(40, 16)
    )


def _curvature_trials(uniform: Function, normal: Function) -> Iterator[Trial]:
    shape = LatticeShape(3, 2, "hash", "smoothstep", 64, (2.0, 6.5), 2, False)
    point = shape, 1.2 * uniform(70, 3) - 0.1, normal(8 + shape.n_values)
    for tangents in (None, normal(70, 3)):
        yield (forward := forward_trial(lattice.lattice, *point, tangents))
        yield backward_trial(forward, lattice.lattice_d_values, (2,), normal(70, 4), normal(8))
        features = forward._replace(twin=lambda *x, twin=forward.twin: twin(*x)[0])
        yield backward_trial(features, lattice.lattice_d_points, (1,), normal(70, 4))

    curved = inputs.MlpShape(16, 3, 32, 1, "softplus", "tanh", True)
    weights, upstream = 0.2 * normal(curved.n_weights), (normal(300, 3), 1e-9 * normal(300, 16))
    yield forward_trial(
        mlp.mlp_curvature, curved, normal(300, 16), weights, *upstream, tolerance=HALF
    )


def _interval_trials(uniform: Function, normal: Function) -> Iterator[Trial]:
    yield forward_trial(
        scan.scan, True, 0.5, torch.tensor([0, 3, 3, 75, 90]), uniform(90), normal(90)
    )
    # These sums are exact, and no middle is on a wall, so no rounding decides a sample.
    boxes = torch.tensor([[-1] * 3 + [1] * 3, [-2] * 3 + [2] * 3], dtype=torch.float32)
    cascade = inputs.Cascade(uniform(2, 4, 2, 8) < 0.6, boxes, 1 / 32, 0.0, 50)
    rays = (2 * normal(20, 3)).round() / 2 + 1 / 512, (2 * normal(20, 3)).round() / 2
    yield forward_trial(
        traverse.traverse, cascade, *rays, 0 * uniform(20), (8 * uniform(20)).ceil()
    )


def _adam_trials(uniform: Function, normal: Function) -> Iterator[Trial]:
    rule, size = inputs.AdamRule(1.0, 0.5, 0.5, 1e-15, 0.1, 7), (_GRID.n_entries, 4)
    yield forward_trial(adam.adam, rule, normal(71), normal(71), uniform(71), normal(71).relu())
    state = normal(size).half(), 1e-9 * normal(size).bfloat16(), 1e-18 * uniform(size).bfloat16()
    factors = _GRID, uniform(900, 3), 1e-9 * normal(900, 32)
    rule = rule._replace(beta1=0.0, decay=0.0)
    yield forward_trial(adam.adam_factored, rule, *state, *factors, tolerance=HALF_GRADIENT)


def _ray_trials(uniform: Function, normal: Function) -> Iterator[Trial]:
    arcs = uniform(90).cumsum(0)
    packing = inputs.Packing(torch.tensor([0, 3, 3, 75, 90]), arcs, uniform(90), 0.05)
    forward = forward_trial(
        composite.composite, packing, 0.12 * uniform(90), uniform(90, 3), arcs + 1
    )
    yield forward
    yield backward_trial(forward, composite.composite_backward, (1, 2), normal(4, 3), *normal(3, 4))

    occupied = uniform(28, 28, 28) < 0.002
    yield forward_trial(occupancy.occupancy_clearance, occupied, 5, tolerance=0)
    yield forward_trial(
        occupancy.occupancy_probes, occupancy_clearance(occupied, 5), 3, 1.0, 0.5, 0.1
    )


def _picture_trials(uniform: Function, normal: Function) -> Iterator[Trial]:
    cameras, pixels = torch.tensor([_CAMERA], dtype=torch.float32), (255 * uniform(77, 4)).byte()
    pool = inputs.PixelPool(cameras, torch.tensor([[0, 0]]), pixels, uniform(6), 5, 4)
    yield forward_trial(draw_rays.draw_rays, pool, 300, 1, 2, 0.5, 0.02)

    rendered, batch = (uniform(300, 3), *uniform(2, 300)), (*uniform(2, 300, 3), 0.1 + uniform(300))
    loss = forward_trial(photo_loss.photo_loss, 0.2, 0.1, *rendered, *batch)

    def with_gradients(*arguments: Any) -> tuple[Tensor, ...]:
        leaves = [x.requires_grad_() for x in arguments[2:5]]
        value, errors = loss.twin(*arguments)
        return value, errors, torch.cat([x.flatten() for x in torch.autograd.grad(value, leaves)])

    yield loss._replace(twin=with_gradients)
    slots = torch.arange(300) % 70  # Rays that share a slot agree, so their order does not matter.
    yield forward_trial(
        note_errors.note_errors, uniform(80), 0.4, slots, batch[2], uniform(70)[slots]
    )
    yield forward_trial(resize.resize, uniform(5, 6, 3), 9, 11)
