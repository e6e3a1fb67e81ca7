"""Launches the fused path: kernels/trace.cu, trace_backward.cu and render_frame.cu."""

from functools import cache

import torch
from torch import Tensor

from ngp.cuda import abi, mlp
from ngp.cuda.compiler import Program
from ngp.cuda.driver import WARP, gpu_at, run
from ngp.cuda.hash_grid import grid_sizes
from ngp.native import structs
from ngp.native.inputs import N_CHANNELS, N_RAY_INPUTS, FieldShape, MlpShape, Tape
from ngp.native.marshal import Filled
from ngp.native.memory import allocator

Results = tuple[Tensor, Tensor, Tensor, Tensor]

_BUNDLE = 4  # rays that a warp takes at once
_BUNDLES_OF_PIXELS = 4  # that it takes at once
_N_THREADS = 256
_DESK_BYTES = 1424  # of each warp

# How many samples count is known only after a pass, and asking then would make the host wait. So
# the records get room for twice what the last pass had, and backward repeats a pass that ran out.
_samples_per_ray = 32.0
_MAX_GUESS = 1 << 22


def fits(shape: FieldShape, device: torch.device) -> bool:
    """Whether the GPU has the shared memory for this field's kernels."""
    networks = shape.sample_mlp, shape.ray_mlp
    each_fits = all(mlp.fits(network, device) for network in networks)
    return each_fits and _shared_bytes(*networks) <= gpu_at(device).shared_bytes


def trace(
    shape: FieldShape,
    origins: Tensor,
    directions: Tensor,
    jitter: Tensor | None,
    table: Tensor,
    sample_weights: Tensor,
    ray_weights: Tensor,
) -> Results:
    field = structs.field(shape, table, sample_weights, ray_weights)
    return _forward(field, structs.rays(origins, directions, jitter), _no_records(table))


def trace_recorded(
    shape: FieldShape,
    origins: Tensor,
    directions: Tensor,
    jitter: Tensor | None,
    table: Tensor,
    sample_weights: Tensor,
    ray_weights: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Like `trace`, with the three tensors of a `Tape` after the results."""
    field = structs.field(shape, table, sample_weights, ray_weights)
    guess = min(_MAX_GUESS, int(2 * _samples_per_ray * origins.shape[0]))
    tape = _new_tape(shape, origins, guess)
    return *_forward(field, structs.rays(origins, directions, jitter), _records(tape)), *tape


def trace_backward(
    shape: FieldShape,
    origins: Tensor,
    directions: Tensor,
    jitter: Tensor | None,
    table: Tensor,
    sample_weights: Tensor,
    ray_weights: Tensor,
    tape: Tape,
    d_color: Tensor,
    d_opacity: Tensor,
    d_depth: Tensor,
    d_distortion: Tensor,
) -> Results:
    global _samples_per_ray
    records, empty = _records(tape), allocator(origins)
    d_shades = records.given["rays"][:, :1] * d_color  # The record starts with the opacity.
    d_ray_inputs, d_ray_weights = _through(
        shape.ray_mlp, ray_weights, records.given["ray_inputs"], d_shades
    )

    n = int(tape.tiles[-1, -1])  # A training step's one wait for the GPU.
    _samples_per_ray = max(1.0, n / max(1, records.n_rays))
    if n > records.capacity:
        field = structs.field(shape, table, sample_weights, ray_weights)
        records = _records(_new_tape(shape, origins, n))
        _forward(field, structs.rays(origins, directions, jitter), records)

    points, d_outputs = empty(n, 3), empty(n, N_CHANNELS)
    replay = abi.Replay(
        records=records,
        step=shape.volume.step,
        min_gradient_density=shape.sampling.min_gradient_density,
        d_color=d_color,
        d_opacity=d_opacity,
        d_depth=d_depth,
        d_distortion=d_distortion,
        d_ray_inputs=d_ray_inputs,
        n_samples=n,
        points=points,
        d_outputs=d_outputs,
    )
    run(Program("trace_backward"), replay, WARP * records.n_rays)
    features = records.given["features"][:n]
    d_features, d_sample_weights = _through(shape.sample_mlp, sample_weights, features, d_outputs)
    return points, d_features, d_sample_weights, d_ray_weights


def render_frame(frame: Filled) -> None:
    args = abi.TracePixels(frame=frame, records=_no_records(frame.given["color"]))
    n_bundles = -(-frame.height // 2) * -(-frame.width // 2)
    program = _program("render_frame", frame.given["field"], recording=False)
    run(program, args, WARP * -(-n_bundles // _BUNDLES_OF_PIXELS))


def _forward(field: Filled, rays: Filled, records: Filled) -> Results:
    n, empty = rays.n_rays, allocator(rays.given["origins"])
    results = {"color": empty(n, 3), "opacity": empty(n), "depth": empty(n), "distortion": empty(n)}
    args = abi.TraceRays(field=field, rays=rays, records=records, **results)
    run(_program("trace", field, bool(records.rays)), args, WARP * -(-n // _BUNDLE))
    color, opacity, depth, distortion = results.values()
    return color, opacity, depth, distortion


def _through(
    shape: MlpShape, weights: Tensor, inputs: Tensor, d_outputs: Tensor
) -> tuple[Tensor, Tensor]:
    args = structs.mlp_backward(shape, inputs, weights, d_outputs)
    mlp.backward(args)
    return args.given["d_inputs"], args.given["d_weights"]


def _program(stem: str, field: Filled, recording: bool) -> Program:
    networks = field.given["sample_mlp"].shape, field.given["ray_mlp"].shape
    return _program_for(stem, grid_sizes(field.grid), *networks, field.volume.contracted, recording)


@cache
def _program_for(
    stem: str,
    grid: tuple[str, str],
    sample_mlp: MlpShape,
    ray_mlp: MlpShape,
    contracted: int,
    recording: bool,
) -> Program:
    sizes = (
        grid,
        ("SAMPLE_MLP", mlp.template_arguments(sample_mlp)),
        ("RAY_MLP", mlp.template_arguments(ray_mlp)),
        ("CONTRACTED", contracted),
        ("RECORDING", int(recording)),
    )
    return Program(stem, sizes, _N_THREADS, _shared_bytes(sample_mlp, ray_mlp), min_blocks=2)


@cache
def _shared_bytes(sample_mlp: MlpShape, ray_mlp: MlpShape) -> int:
    desks = _DESK_BYTES * _N_THREADS // WARP
    return mlp.weight_bytes(sample_mlp) + mlp.weight_bytes(ray_mlp) + desks


def _new_tape(shape: FieldShape, origins: Tensor, n_samples: int) -> Tape:
    # Few distinct sizes let the allocator reuse the last batch's memory.
    capacity, empty = 1 << n_samples.bit_length(), allocator(origins)
    return Tape(
        rays=empty(origins.shape[0], abi.RAY_RECORD_FLOATS + N_RAY_INPUTS),
        tiles=_counters(origins),
        pages=empty(capacity, abi.SAMPLE_RECORD_FLOATS + shape.grid.n_outputs),
    )


def _records(tape: Tape) -> Filled:
    """A tape's `rays` and `pages` each hold two arrays, one after the other."""

    def divided(memory: Tensor, first_width: int) -> tuple[Tensor, Tensor]:
        (n, width), start = memory.shape, memory.storage_offset()
        rest = width - first_width
        second = memory.as_strided((n, rest), (rest, 1), start + n * first_width)
        return memory.as_strided((n, first_width), (first_width, 1)), second

    rays, ray_inputs = divided(tape.rays, abi.RAY_RECORD_FLOATS)
    samples, features = divided(tape.pages, abi.SAMPLE_RECORD_FLOATS)
    return abi.Records(
        n_rays=rays.shape[0],
        capacity=samples.shape[0],
        n_features=features.shape[1],
        rays=rays,
        ray_inputs=ray_inputs,
        samples=samples,
        features=features,
        counters=tape.tiles,
    )


def _no_records(beside: Tensor) -> Filled:
    return abi.Records(n_rays=0, capacity=0, n_features=0, counters=_counters(beside))


def _counters(beside: Tensor) -> Tensor:
    return beside.new_zeros(abi.COUNTERS_SHAPE, dtype=torch.int64)
