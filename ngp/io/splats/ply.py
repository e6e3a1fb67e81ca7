"""Splats in the PLY layout of 3D Gaussian Splatting's own code."""

import re
from pathlib import Path

import numpy as np
import torch

from ngp.errors import InputError
from ngp.io.files.repairs import first_few
from ngp.io.meshes.ply_syntax import format_ply, parse_ply
from ngp.splats import Splats

_POSITION, _NORMAL = ["x", "y", "z"], ["nx", "ny", "nz"]
_COLOR = [f"f_dc_{i}" for i in range(3)]
_SCALE = [f"scale_{i}" for i in range(3)]
_ROTATION = [f"rot_{i}" for i in range(4)]
_N_REST = (0, 9, 24, 45)

# Many tools read only floats. Positions are doubles where floats would move the median splat by
# more than this share of its size.
_POSITION_TOLERANCE = 0.01


def declared_count(start: bytes) -> int:
    """How many splats the `start` of a file promises, or 0."""
    found = re.search(rb"element\s+vertex\s+(\d{1,30})", start)
    return int(found[1]) if found else 0


def decode(data: bytes, path: Path) -> Splats:
    vertices = parse_ply(data, path).elements.get("vertex")
    columns = vertices.numbers if vertices else {}
    if "packed_position" in columns:
        raise InputError(f"{path} is a compressed PLY file. Export it as plain PLY, or as SPZ.")
    n_rest = sum(name.startswith("f_rest_") for name in columns)
    rest = [f"f_rest_{i}" for i in range(n_rest)]
    needed = [*_POSITION, *_COLOR, *rest, "opacity", *_SCALE, *_ROTATION]
    if missing := [name for name in needed if name not in columns]:
        raise InputError(
            f"{path} holds no Gaussian splats: its vertices lack {first_few(missing)}. "
            "Is it a mesh or a point cloud?"
        )
    if n_rest not in _N_REST:
        raise InputError(
            f"{path} has {n_rest} f_rest columns. Harmonics up to degree 3 have 0, 9, 24 or 45."
        )

    def table(names: list[str], dtype: type = np.float32) -> torch.Tensor:
        with np.errstate(over="ignore", invalid="ignore"):
            values = [columns[name] for name in names]
            return torch.from_numpy(np.stack(values, axis=1, dtype=dtype))

    n = n_rest // 3  # The file goes by channel, and `Splats` by coefficient.
    harmonics = table([*_COLOR, *(rest[c * n + k] for k in range(n) for c in range(3))])
    return Splats(
        table(_POSITION, np.float64 if columns["x"].itemsize == 8 else np.float32),
        table(_SCALE),
        table(_ROTATION),
        table(["opacity"])[:, 0],
        harmonics.unflatten(1, (n + 1, 3)),
    )


def encode(splats: Splats) -> bytes:
    positions, sizes = splats.positions.double(), splats.log_scales.amax(dim=1).exp()
    rounding = (positions - positions.float()).abs().amax(dim=1)
    if not (rounding / sizes).median() > _POSITION_TOLERANCE:
        positions = positions.float()
    rest = splats.harmonics[:, 1:].float()
    names = [*_POSITION, *_NORMAL, *_COLOR, *(f"f_rest_{i}" for i in range(rest[0].numel()))]
    names += ["opacity", *_SCALE, *_ROTATION]
    columns = [
        *positions.T,
        *torch.zeros(3, 1).expand(3, len(splats)),
        *splats.harmonics[:, 0].float().T,
        *(column for channel in rest.permute(2, 1, 0) for column in channel),
        splats.opacity_logits.float(),
        *splats.log_scales.float().T,
        *splats.rotations.float().T,
    ]
    return format_ply({name: x.numpy() for name, x in zip(names, columns, strict=True)}, None)
