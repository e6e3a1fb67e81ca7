"""From a trained scene to a textured mesh: depth maps, surface, atlas, texture, refinement."""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from ngp.errors import InputError, NgpWarning
from ngp.geometry import Box
from ngp.mesh.extraction.baking import SHARPEST, Target, bake, unwrapped, why_no_atlas
from ngp.mesh.extraction.cleaning import (
    largest_piece,
    manifold,
    with_faces,
    with_holes_closed,
    without_crumbs,
    without_floaters,
    without_hidden_faces,
)
from ngp.mesh.extraction.decimation import decimated
from ngp.mesh.extraction.fairing import GreyViews
from ngp.mesh.extraction.refinement import Refiner
from ngp.mesh.extraction.region import Region
from ngp.mesh.mesh import Mesh, face_areas, in_fitting_precision
from ngp.ops.checks import check_integer
from ngp.pipeline.progress import ProgressBar, say
from ngp.pipeline.scene.base import SceneBase
from ngp.pipeline.scene.editing import keeps
from ngp.pipeline.scene.meshing.depth_maps import (
    FIELD_STRIDE,
    Depths,
    field_inverse_depth,
    find_depths,
)
from ngp.pipeline.scene.meshing.region import subject_box
from ngp.pipeline.scene.meshing.solid import closed, flattened
from ngp.pipeline.scene.meshing.surface import (
    PIXELS_PER_CELL,
    FieldProbe,
    blocks_of,
    exact_surface,
    fused_surface,
    no_surface,
)
from ngp.pipeline.scene.meshing.training_photos import TrainingPhotos
from ngp.pipeline.scene.meshing.undistorted_views import pixel_size
from ngp.pipeline.scene.meshing.views import BoxViews, ViewStack, within_grid
from ngp.pipeline.scene.provenance import is_from_cut_outs
from ngp.pipeline.scene.subject.stance import is_subject

_T = TypeVar("_T")

_FEWEST_CELLS = 64
_OBJECT_CELLS, _UNBOUNDED_CELLS = 512, 1024  # along the box. The first is nearly all subject.
_STEREO_PIXELS_PER_CELL = 3  # at most
# Time and memory go by the faces before decimation.
_USUAL_RAW_FACES, _MOST_RAW_FACES, _FACES_PER_BLOCK = 1_200_000, 4_000_000, 22
_USUAL_FACES, _FEWEST_USUAL_FACES, _RAW_FACES_PER_FACE = 200_000, 1000, 4
_MEAN = 2.0  # the sharpness of a texture that is then refined
_TEXELS_PER_PIXEL = 4.5  # Less than half of them are in charts.
_TEXELS_PER_FACE = 12  # at least, since charts need room around them
_PIXELS_ACROSS = 1024  # of the box in a target, unless the voxel grid or the texture calls for more
_LARGEST_USUAL_TEXTURE = 3072
_REFINE_STEPS = 150
# The photos of an unbounded scene disagree, and its faces would crumple to suit each of them.
_CAPTURE_STIFFNESS = 0.5
_FEWEST_STEPS = 50  # of training
_WIDEST_BOX = 8  # subjects


@dataclass(frozen=True)
class Options:
    """The settings of `Scene.extract_mesh`, which describes them."""

    faces: int | None = None
    crop: Box | None = None
    resolution: int | None = None
    texture_size: int | None = None
    refine_steps: int | None = None

    def __post_init__(self) -> None:
        for name, low, high in (
            ("faces", 20, 10_000_000),
            ("resolution", 16, 2048),
            ("texture_size", 16, 4096),
            ("refine_steps", 0, 1_000_000),
        ):
            if (value := getattr(self, name)) is not None:
                check_integer(name, value, low, high)
        if not isinstance(self.crop, Box | None):
            raise TypeError(
                f"crop must be an ngp.Box, such as Box.between(low, high), got {self.crop!r}"
            )


class Extraction(NamedTuple):
    mesh: Mesh
    n_unseen_texels: int
    base_normal: Tensor | None  # of a subject, in the dataset's frame


def extract(
    scene: SceneBase, options: Options, photos: TrainingPhotos, progress: bool
) -> Extraction:
    if reason := why_no_atlas():
        raise InputError(reason)
    full_precision = torch.autocast(scene.device.type, enabled=False)
    with torch.inference_mode(False), torch.no_grad(), full_precision:
        return _extract(scene, options, photos, progress)


def _extract(
    scene: SceneBase, options: Options, photos: TrainingPhotos, progress: bool
) -> Extraction:
    region = _region(scene, options)
    views = BoxViews(scene, region.box)
    _warn_of_a_poor_start(scene, region)
    # Cut-out photos give the field and the mesh exact outlines. Stereo would only cost thin parts.
    is_cut_out = is_from_cut_outs(scene)
    across = max(_PIXELS_ACROSS, 2 * region.resolution, (options.texture_size or 0) // 2)
    finest = float(region.box.size.max()) / across
    reading = _counted(f"Reading {photos}", views.indices, progress)
    targets = [views.target(i, finest, photos.load(i)) for i in reading]

    stack = ViewStack.of(targets, region.box, region.cell / _STEREO_PIXELS_PER_CELL)
    tracing = _counted("Rendering depth", list(stack.cameras_at(FIELD_STRIDE)), progress)
    field = torch.stack([field_inverse_depth(scene, camera, region) for camera in tracing])
    say("Matching the views", enabled=progress)
    region, depths, blocks = _fitted_region(
        region, find_depths(scene, region, stack, field, not is_cut_out), options
    )
    del field
    say("Meshing", enabled=progress)
    mesh = fused_surface(scene, region, depths, blocks, views.pixel / region.cell)
    targets = [x._replace(camera=region.cameras_in_voxels(x.camera)) for x in targets]
    if not is_cut_out or options.crop is not None:
        targets = [
            within_grid(x, depths.shown(k, x.camera), region.shape) for k, x in enumerate(targets)
        ]

    pixel = float(pixel_size(stack.cameras, region.box).median()) / region.cell
    greys = GreyViews(region.cameras_in_voxels(stack.cameras), stack.greys, stack.usable, pixel)
    if is_cut_out:
        mesh = with_holes_closed(mesh)
    else:
        say("Fitting the surface to the photos", enabled=progress)
        mesh = exact_surface(_within_edits(scene, region, mesh), greys, scene.device)
    base = None
    if is_subject(scene):
        mesh, base = closed(scene, region, depths, mesh, options.crop)
    del depths
    usual = min(_USUAL_FACES, max(_FEWEST_USUAL_FACES, len(mesh.faces) // _RAW_FACES_PER_FACE))
    mesh = decimated(mesh, options.faces or usual)
    if base:
        mesh = largest_piece(mesh)
    else:
        mesh = without_crumbs(manifold(without_hidden_faces(mesh, greys.cameras, scene.device)))
    if not len(mesh.faces):
        raise no_surface(scene, region)
    if not is_cut_out:  # Only outlines vouch for a small piece beside a large one.
        mesh = without_floaters(mesh, keep_near=False)
    del stack, greys

    say(f"Unwrapping {len(mesh.faces):,} faces", enabled=progress)
    pixel = max(finest, views.pixel) / region.cell
    size = options.texture_size or _texture_size(mesh, pixel)
    mesh = unwrapped(mesh, size).to(scene.device)
    n_steps = _REFINE_STEPS * is_cut_out if options.refine_steps is None else options.refine_steps
    baking, color_at = _counted("Baking", targets, progress), FieldProbe(scene, region).colors
    image, n_unseen = bake(mesh, size, baking, pixel, color_at, _MEAN if n_steps else SHARPEST)
    refiner = Refiner(mesh, image, 0.0 if is_cut_out else _CAPTURE_STIFFNESS)
    for step, target in enumerate(_counted("Refining", _shuffled(targets, n_steps), progress)):
        refiner.step(target, step / n_steps)
    mesh = flattened(refiner.result(), base, mesh) if base else refiner.result()
    vertices = region.to_dataset(mesh.vertices.cpu()).to(mesh.vertices.device)
    normal = region.box.axes @ base.normal.double() if base else None
    return Extraction(in_fitting_precision(mesh.replace(vertices=vertices)), n_unseen, normal)


def _region(scene: SceneBase, options: Options) -> Region:
    box = subject_box(scene, options.crop)
    cells = float(box.size.max() / pixel_size(scene.cameras, box).median()) / PIXELS_PER_CELL
    most = _UNBOUNDED_CELLS if scene.bounds.contracted else _OBJECT_CELLS
    # Detail that a small budget cannot keep would only leave it tunnels to spend faces on.
    cells = min(cells, most, 3 * math.sqrt(options.faces or math.inf))
    resolution = options.resolution or max(_FEWEST_CELLS, round(cells))
    margin = 2 * float(box.size.max()) / resolution
    return Region(subject_box(scene, options.crop, margin), resolution)


def _fitted_region(
    region: Region, depths: Depths, options: Options
) -> tuple[Region, Depths, Tensor]:
    """With larger cells if the surface has too many, the `depths` in those, and its blocks."""
    blocks = blocks_of(depths, region)
    most = max(
        _MOST_RAW_FACES if options.resolution else _USUAL_RAW_FACES, 2 * (options.faces or 0)
    )
    excess = _FACES_PER_BLOCK * len(blocks) / most
    if excess <= 1:
        return region, depths, blocks
    coarser = Region(region.box, math.floor(region.resolution / math.sqrt(excess)))
    if options.resolution:
        message = (
            f"At a resolution of {region.resolution} this surface would not fit in memory, so it "
            f"is meshed at {coarser.resolution}. For finer cells, crop to a part of it."
        )
        warnings.warn(message, NgpWarning, stacklevel=2)
    depths = depths.between(region, coarser)
    return coarser, depths, blocks_of(depths, coarser)


def _within_edits(scene: SceneBase, region: Region, mesh: Mesh) -> Mesh:
    """Stereo finds again in the photos what was erased from the field, or cropped away."""
    is_kept = keeps(scene, region.to_dataset(mesh.vertices))[mesh.faces].all(dim=1)
    if not is_kept.any():
        raise no_surface(scene, region)
    return mesh if is_kept.all() else with_faces(mesh, is_kept)


def _warn_of_a_poor_start(scene: SceneBase, region: Region) -> None:
    if 0 < scene.step < _FEWEST_STEPS:
        message = f"After {scene.step} steps the field is mostly fog, so its mesh will be poor."
        warnings.warn(f"{message} Train for longer.", NgpWarning, stacklevel=2)
    if region.box.size.max() > _WIDEST_BOX * 2 * scene.bounds.radius:
        message = (
            f"The subject, which is {2 * scene.bounds.radius:.3g} wide, is lost in {region.box}."
        )
        warnings.warn(f"{message} Choose a smaller crop box.", NgpWarning, stacklevel=2)


def _texture_size(mesh: Mesh, pixel: float) -> int:
    """A side at which a texel is a little smaller than a pixel of the targets."""
    n_pixels = float(face_areas(mesh).sum()) / pixel**2
    n_texels = max(_TEXELS_PER_PIXEL * n_pixels, _TEXELS_PER_FACE * len(mesh.faces))
    return min(_LARGEST_USUAL_TEXTURE, 128 * math.ceil(math.sqrt(n_texels) / 128))


def _shuffled(targets: list[Target], n: int) -> list[Target]:
    """`n` of them, each once in every round."""
    generator, n_rounds = torch.Generator().manual_seed(0), n // len(targets) + 1
    keys = torch.rand(n_rounds, len(targets), generator=generator, dtype=torch.float32)
    return [targets[i] for i in keys.argsort(dim=1).flatten()[:n]]


def _counted(label: str, items: Sequence[_T], progress: bool) -> Iterator[_T]:
    with ProgressBar(label, enabled=progress) as bar:
        for n_done, item in enumerate(items, 1):
            yield item
            bar.update(n_done / len(items))
