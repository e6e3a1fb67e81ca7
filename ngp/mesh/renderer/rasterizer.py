"""From meshes and cameras to fragments."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import torch

from ngp.errors import InputError
from ngp.geometry.cameras import Cameras
from ngp.maths.packing import pack
from ngp.mesh.mesh import Mesh
from ngp.mesh.renderer import clipping
from ngp.mesh.renderer.batch import Batch
from ngp.mesh.renderer.fragments import Fragments
from ngp.mesh.renderer.projection import Projection, Viewpoints, project
from ngp.native.inputs import Coverage, Hits, Screen
from ngp.ops.checks import check_integer
from ngp.ops.raster import rasterize as ops
from ngp.ops.raster.locate import locate

MAX_LAYERS = 256


@dataclass(frozen=True)
class RasterSettings:
    """Which faces a pixel sees.

    Attributes:
        blur_radius: A face also counts at centres that are less than this many pixels from it.
        n_layers: How many of the nearest faces a pixel keeps, up to 256.
        cull_backfaces: Leave out faces that run clockwise in the picture.
        near: The depth at which faces are cut. By default a millionth of the median face's.
            With 0, a face that reaches behind the camera is left out whole.
        perspective_correct: Interpolate on the face, and not on the picture.
        clamp_barycentrics: In the blur, use no negative weights.
    """

    blur_radius: float = 0.0
    n_layers: int = 1
    cull_backfaces: bool = False
    near: float | None = None
    perspective_correct: bool = True
    clamp_barycentrics: bool = True

    def __post_init__(self) -> None:
        check_integer("n_layers", self.n_layers, 1, MAX_LAYERS)
        for name, value in (("blur_radius", self.blur_radius), ("near", self.near or 0)):
            if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
                raise InputError(f"{name} must be finite and not negative, got {value}")


def rasterize(
    meshes: Mesh | Sequence[Mesh], cameras: Cameras, settings: RasterSettings | None = None
) -> Fragments:
    """The fragments of one mesh from N cameras, N meshes from one, or each mesh from its own."""
    viewpoints = Viewpoints.of(cameras)
    return rasterize_batch(Batch(meshes, len(cameras)), viewpoints, settings or RasterSettings())


def rasterize_batch(batch: Batch, viewpoints: Viewpoints, settings: RasterSettings) -> Fragments:
    return rasterize_projection(project(batch, viewpoints, settings.near), settings)


def rasterize_projection(projection: Projection, settings: RasterSettings) -> Fragments:
    batch, (width, height) = projection.batch, projection.size
    points, corners, pieces = projection.points, batch.corners, None
    first_faces = torch.tensor(batch.first_faces, device=corners.device)
    if projection.cuts:
        pieces = clipping.clip(points, corners, projection.near)
        points, corners = pieces.points, pieces.corners
        first_faces = torch.searchsorted(pieces.faces, first_faces)

    blurs = settings.blur_radius > 0
    doubles = blurs and pieces is not None and len(pieces.weights) > 0
    corrects = settings.perspective_correct and projection.perspective
    # Without blur every weight is positive, and clamping only keeps rounding from saying otherwise.
    screen = Screen(width, height, corrects, settings.clamp_barycentrics or not blurs)
    n_layers = int(settings.n_layers)
    coverage = Coverage(
        float(settings.blur_radius), n_layers * (1 + doubles), bool(settings.cull_backfaces)
    )
    vertices = projection.on_screen(points)
    hits = ops.rasterize(screen, coverage, vertices, corners, first_faces)
    barycentrics, depths, distances = locate(screen, vertices, corners, hits)

    if pieces is not None:
        barycentrics = clipping.whole_barycentrics(pieces, hits, barycentrics)
        whole = Hits(hits.offsets, hits.pixels, pieces.faces.int()[hits.faces])
        if doubles:
            kept = clipping.one_piece_each(pieces, hits, distances, n_layers)
            whole = pack(whole.pixels[kept], whole.faces[kept], len(hits.offsets) - 1)
            barycentrics, depths, distances = barycentrics[kept], depths[kept], distances[kept]
        hits = whole
    shape = len(batch), height, width
    return Fragments(shape, n_layers, *hits, barycentrics, depths, distances, projection)
