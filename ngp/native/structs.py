"""The compound arguments of `inputs`, as the structs of `abi`."""

from functools import cache

import torch
from torch import Tensor

from ngp.native import abi
from ngp.native.inputs import ACTIVATIONS, FieldShape, GridShape, Level, MlpShape, Volume
from ngp.native.marshal import Filled


@cache
def _level_table(levels: tuple[Level, ...], device: torch.device) -> Tensor:
    return torch.tensor(levels, device=device)


def grid(shape: GridShape, table: Tensor) -> Filled:
    """It keeps its `shape` too, for launchers that compile for one."""
    filled = abi.Grid(
        n_dims=shape.n_dims,
        n_features=shape.n_features,
        n_levels=len(shape.resolutions),
        n_active_levels=shape.n_active_levels,
        storage=abi.VALUE_DTYPES.index(table.dtype),
        n_entries=shape.n_entries,
        levels=_level_table(shape.levels, table.device),
        table=table,
    )
    filled.shape = shape
    return filled


def mlp(shape: MlpShape, weights: Tensor) -> Filled:
    """It keeps its `shape` too."""
    filled = abi.Mlp(
        n_inputs=shape.n_inputs,
        n_outputs=shape.n_outputs,
        width=shape.width,
        n_hidden_layers=shape.n_hidden_layers,
        activation=ACTIVATIONS.index(shape.activation),
        output_activation=ACTIVATIONS.index(shape.output_activation),
        has_biases=shape.has_biases,
        n_weights=shape.n_weights,
        weights=weights.float(),
    )
    filled.shape = shape
    return filled


def mlp_backward(
    shape: MlpShape, inputs: Tensor, weights: Tensor, d_outputs: Tensor, **paired: Tensor
) -> Filled:
    """With new tensors for the results."""
    return abi.MlpBackward(
        mlp=mlp(shape, weights),
        n_rows=inputs.shape[0],
        inputs=inputs,
        d_outputs=d_outputs,
        d_inputs=inputs.new_empty(inputs.shape),
        d_weights=inputs.new_empty(weights.shape),
        **paired,
    )


def volume(volume: Volume) -> Filled:
    return abi.Volume(resolution=volume.clearance.shape[0], **volume._asdict())


def rays(origins: Tensor, directions: Tensor, jitter: Tensor | None) -> Filled:
    return abi.Rays(n_rays=origins.shape[0], origins=origins, directions=directions, jitter=jitter)


def field(shape: FieldShape, table: Tensor, sample_weights: Tensor, ray_weights: Tensor) -> Filled:
    return abi.Field(
        volume=volume(shape.volume),
        grid=grid(shape.grid, table),
        sample_mlp=mlp(shape.sample_mlp, sample_weights),
        ray_mlp=mlp(shape.ray_mlp, ray_weights),
        **shape.sampling._asdict(),
    )
