"""Launchers of the lattice kernels.

The table is the tail of flat `values`. What precedes it is handed through, and on the way back its
gradient joins the table's, which spares a model with one flat parameter a copy of the whole.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from ngp.native import abi
from ngp.native.lattice import INTERPOLATIONS, LatticeShape
from ngp.native.memory import large_empty
from ngp.ops.launchers.launch import launch


def lattice(
    shape: LatticeShape, points: Tensor, values: Tensor, tangents: Tensor | None
) -> tuple[Tensor, Tensor]:
    features = points.new_empty(points.shape[0], shape.n_outputs)
    launch(abi.LatticeForward(**_common(shape, points, values, tangents), features=features))
    return features, values[: -shape.n_values].clone()


def lattice_d_points(
    shape: LatticeShape, points: Tensor, values: Tensor, tangents: Tensor | None, d_features: Tensor
) -> Tensor:
    d_points, common = points.new_empty(points.shape), _common(shape, points, values, tangents)
    launch(abi.LatticeBackward(**common, d_features=d_features, d_points=d_points))
    return d_points


def lattice_d_values(
    shape: LatticeShape,
    points: Tensor,
    values: Tensor,
    tangents: Tensor | None,
    d_features: Tensor,
    d_rest: Tensor | None,
) -> Tensor:
    d_values = large_empty(values.shape, values.dtype, values.device)
    d_values[: -shape.n_values] = 0 if d_rest is None else d_rest
    common, d_table = _common(shape, points, values, tangents), _table(shape, d_values)
    launch(abi.LatticeBackward(**common, d_features=d_features, d_table=d_table))
    return d_values


def _common(
    shape: LatticeShape, points: Tensor, values: Tensor, tangents: Tensor | None
) -> dict[str, Any]:
    levels, scales = _level_tables(shape, values.device)
    filled = abi.Lattice(
        n_dims=shape.n_dims,
        n_features=shape.n_features,
        n_levels=len(shape.scales),
        interpolation=INTERPOLATIONS.index(shape.interpolation),
        clamped=shape.layout == "paired",
        n_entries=shape.n_entries,
        levels=levels,
        scales=scales,
        table=_table(shape, values),
    )
    return {"lattice": filled, "n_points": len(points), "points": points, "tangents": tangents}


def _table(shape: LatticeShape, values: Tensor) -> Tensor:
    return values[-shape.n_values :].view(-1, shape.n_features)


@cache
def _level_tables(shape: LatticeShape, device: torch.device) -> tuple[Tensor, Tensor]:
    levels = torch.tensor([(*level[:-1], *level.strides) for level in shape.levels], device=device)
    return levels, torch.tensor(shape.active_scales, dtype=torch.float32, device=device)
