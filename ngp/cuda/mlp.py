"""Launches kernels/mlp.cu and kernels/mlp_backward.cu, and sizes their shared memory."""

from functools import cache

import torch

from ngp.cuda.compiler import Program
from ngp.cuda.driver import WARP, gpu_at, run, untraced
from ngp.native.inputs import ACTIVATIONS, MlpShape
from ngp.native.structs import Filled

_TILE = 16
_TILE_BYTES = 2 * _TILE * _TILE


def shape_of(mlp: Filled) -> MlpShape:
    return MlpShape(*map(mlp.given.get, MlpShape._fields))


@cache
def template_arguments(shape: MlpShape) -> str:
    """Those of MlpShape in kernels/mlp.cuh."""
    return ", ".join(str(ACTIVATIONS.index(x) if isinstance(x, str) else int(x)) for x in shape)


def weight_bytes(shape: MlpShape) -> int:
    return _TILE_BYTES * sum((n_in + shape.has_biases) * n_out for n_in, n_out in _in_tiles(shape))


@untraced
def fits(shape: MlpShape, device: torch.device) -> bool:
    """Whether the weights and one warp's activations fit in a block's shared memory."""
    limit = gpu_at(device).shared_bytes
    return _backward_program(shape, limit).shared_bytes <= limit


def mlp_forward(args: Filled) -> None:
    run(_forward_program(shape_of(args.given["mlp"])), args, WARP * -(-args.n_rows // _TILE))


def mlp_backward(args: Filled) -> None:
    args.given["d_weights"].zero_()
    pairs, limit = bool(args.tangents), gpu_at(args.beside.device).shared_bytes
    program = _backward_program(shape_of(args.given["mlp"]), limit, pairs)
    run(program, args, WARP * -(-args.n_rows * (1 + pairs) // _TILE))


@cache
def _forward_program(shape: MlpShape) -> Program:
    return Program("mlp", (("MLP", template_arguments(shape)),), shared_bytes=weight_bytes(shape))


@cache
def _backward_program(shape: MlpShape, limit: int, pairs: bool = False) -> Program:
    """With as many warps as there is room for, up to 8."""
    scale_bytes = 16 * -(-len(shape.matrices) // 4)
    warp_bytes = _TILE_BYTES * sum(map(sum, _in_tiles(shape))) + scale_bytes
    n_warps = max(1, min(8, (limit - weight_bytes(shape)) // warp_bytes))
    return Program(
        "mlp_backward",
        (("MLP", template_arguments(shape) + ", true" * pairs),),
        n_threads=WARP * n_warps,
        shared_bytes=weight_bytes(shape) + n_warps * warp_bytes,
    )


def _in_tiles(shape: MlpShape) -> list[tuple[int, int]]:
    return [(-(-n_in // _TILE), -(-n_out // _TILE)) for n_in, n_out in shape.matrices]
