"""Launches the fused path: kernels/trace.cu and kernels/trace_backward.cu."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from ngp.cuda import mlp
from ngp.cuda.compiler import Program
from ngp.cuda.driver import WARP, gpu_at, run
from ngp.cuda.hash_grid import grid_sizes
from ngp.cuda.launch import launch
from ngp.native import structs
from ngp.native.header import constant
from ngp.native.inputs import FieldShape, MlpShape, Rays, Tape
from ngp.native.structs import Filled, Live

_N_THREADS = 256
_WARP_MEMORY_BYTES = 1424
# Of the forward kernel on a multiprocessor. More leave it too few registers.
min_blocks = 2

# How many samples count is known only after a pass, and asking then would make the host wait. So
# the records get room for twice what the last pass had, and backward repeats a pass that ran out.
_samples_per_ray = 32.0
_MAX_GUESS = 1 << 22


def fits(shape: FieldShape, device: torch.device) -> bool:
    """Whether the GPU has the shared memory for this field's kernels."""
    networks = shape.sample_mlp, shape.ray_mlp
    each_fits = all(mlp.fits(network, device) for network in networks)
    return each_fits and _shared_bytes(*networks) <= gpu_at(device).shared_bytes


def trace_forward(trace: Filled, **records: Tensor) -> Filled:
    """Returns the struct of its records."""
    args = structs.TraceRays(trace=trace, records=records)
    program = program_for("trace", trace.given["field"], recording=bool(records))
    run(program, args, WARP * -(-trace.rays.n_rays // constant("kBundle")))
    return args.given["records"]


def record(field: Filled, rays: Rays | Filled, n_samples: int | None = None) -> tuple[Tensor, ...]:
    """The results of a forward pass, and then its `Tape`."""
    trace = structs.TraceForward(field=field, rays=rays)
    n_rays, new = trace.rays.n_rays, trace.results[0].new_empty
    if n_samples is None:
        n_samples = min(_MAX_GUESS, int(2 * _samples_per_ray * n_rays))
    states = new(n_rays, constant("kRayRecordFloats") + constant("kRayInputs"))
    # Few distinct sizes let the allocator reuse the last batch's memory.
    width = constant("kSampleRecordFloats") + field.sample_mlp.n_inputs
    pages = new(1 << n_samples.bit_length(), width)
    records = trace_forward(trace, **_arrays(states, pages))
    return *trace.results, states, records.given["counters"], pages


def replay(field: Filled, rays: Rays, tape: Tape, upstream: dict[str, Tensor]) -> Any:
    """The outputs of the struct TraceBackward."""
    global _samples_per_ray
    n = int(tape.tiles[-1, -1])  # This makes the host wait for the GPU.
    _samples_per_ray = max(1.0, n / max(1, len(tape.rays)))
    if n > len(tape.pages):
        tape = Tape(*record(field, rays, n)[4:])
    return backward(field, tape, upstream, len(tape.rays), n)


def backward(
    field: Filled,
    tape: Tape,
    upstream: dict[str, Tensor],
    n_rays: int | Live,
    n_samples: int | Live,
) -> tuple[Tensor, ...]:
    """The same, for a tape that holds all of its `n_samples`."""
    arrays, n = _arrays(tape.rays, tape.pages), getattr(n_samples, "capacity", n_samples)
    d_shades = arrays["rays"][:, :1] * upstream["d_color"]  # The record starts with the opacity.
    by_rays = _through(field.given["ray_mlp"], n_rays, arrays["ray_inputs"], d_shades)
    args = structs.Replay(
        records=arrays | {"counters": tape.tiles, "n_rays": n_rays},
        step=field.given["volume"].given["step"],
        min_gradient_density=field.min_gradient_density,
        d_ray_inputs=by_rays[0],
        n_samples=n,
        **upstream,
    )
    launch(args)
    points, d_outputs = args.results
    by_samples = _through(field.given["sample_mlp"], n_samples, arrays["features"][:n], d_outputs)
    return points, *by_samples, by_rays[1]


def program_for(stem: str, field: Filled, recording: bool) -> Program:
    networks = mlp.shape_of(field.given["sample_mlp"]), mlp.shape_of(field.given["ray_mlp"])
    sizes = (
        grid_sizes(field.grid),
        ("SAMPLE_MLP", mlp.template_arguments(networks[0])),
        ("RAY_MLP", mlp.template_arguments(networks[1])),
        ("CONTRACTED", field.volume.contracted),
        ("RECORDING", int(recording)),
    )
    return Program(stem, sizes, _N_THREADS, _shared_bytes(*networks), min_blocks)


def _through(
    network: Filled, n_rows: int | Live, inputs: Tensor, d_outputs: Tensor
) -> tuple[Tensor, Tensor]:
    rows = {"n_rows": n_rows, "inputs": inputs, "d_outputs": d_outputs}
    launch(args := structs.MlpBackward(mlp=network, **rows))
    return args.results


@cache
def _shared_bytes(sample_mlp: MlpShape, ray_mlp: MlpShape) -> int:
    weights = mlp.weight_bytes(sample_mlp) + mlp.weight_bytes(ray_mlp)
    return weights + _WARP_MEMORY_BYTES * _N_THREADS // WARP


def _arrays(states: Tensor, pages: Tensor) -> dict[str, Tensor]:
    """Those of the struct Records. Each of the two tensors holds two, one after the other."""

    def divided(memory: Tensor, first_width: int) -> tuple[Tensor, Tensor]:
        (n, width), start = memory.shape, memory.storage_offset()
        rest = width - first_width
        second = memory.as_strided((n, rest), (rest, 1), start + n * first_width)
        return memory.as_strided((n, first_width), (first_width, 1)), second

    rays, ray_inputs = divided(states, constant("kRayRecordFloats"))
    samples, features = divided(pages, constant("kSampleRecordFloats"))
    return {"rays": rays, "ray_inputs": ray_inputs, "samples": samples, "features": features}
