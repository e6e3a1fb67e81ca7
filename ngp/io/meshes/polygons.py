"""Cutting polygons into triangles."""

import mapbox_earcut
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

# A polygon with less area than this, for the square of its size, is a line and has no inside.
_THINNEST = 1e-6


def triangulate(vertices: Floats, corners: Integers, sizes: Integers) -> tuple[Integers, Integers]:
    """Triangles that cover each polygon and face its way: its fan, if that stays inside it.

    Args:
        corners: Rows of `vertices`, polygon after polygon. Those that it lacks count as its ends.
        sizes: [P], how many corners each polygon has.

    Returns:
        [F, 3] places in `corners`, and [F] ascending numbers of polygons.
    """
    starts, counts = np.cumsum(sizes) - sizes, np.maximum(sizes - 2, 0)
    owners = np.repeat(np.arange(len(sizes)), counts)
    steps = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
    fans = starts[owners, None] + np.stack([0 * steps, steps + 1, steps + 2], axis=1)
    if not len(vertices) or (sizes <= 3).all():
        return fans, owners

    points = vertices.take(corners, axis=0, mode="clip")
    with np.errstate(invalid="ignore", over="ignore"):
        first, second = (points[fans[:, k]] - points[fans[:, 0]] for k in (1, 2))
        areas, normals = np.cross(first, second), np.zeros((len(sizes), 3))
        np.add.at(normals, owners, areas)
        least = _THINNEST * (first**2 + second**2).sum(axis=1)
        folded = (areas * normals[owners]).sum(axis=1) < -(least**2)
    concave = np.unique(owners[folded])
    kept = ~np.isin(owners, concave)
    cuts = [starts[i] + _ears(points[starts[i] :][: sizes[i]], normals[i]) for i in concave]
    owners = np.concatenate([owners[kept], np.repeat(concave, [len(cut) for cut in cuts])])
    order = owners.argsort(kind="stable")
    return np.concatenate([fans[kept], *cuts])[order], owners[order]


def _ears(points: Floats, normal: Floats) -> Integers:
    axis = int(np.abs(normal).argmax())
    flat = np.ascontiguousarray((points - points[0])[:, [(axis + 1) % 3, (axis + 2) % 3]])
    ends = np.array([len(flat)], dtype=np.uint32)
    ears = np.array(mapbox_earcut.triangulate_float64(flat, ends), dtype=np.int64).reshape(-1, 3)
    a, b, c = points[ears].swapaxes(0, 1)
    return ears if np.cross(b - a, c - a).sum(axis=0) @ normal > 0 else ears[:, ::-1]
