"""From a trained scene to a textured mesh: depth maps, surface, atlas, texture, refinement."""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import torch

from ngp.errors import NgpWarning
from ngp.geometry import Box
from ngp.mesh.extraction.baking import Target, bake, unwrapped
from ngp.mesh.extraction.fusion import DepthFusion
from ngp.mesh.extraction.refinement import Refiner
from ngp.mesh.mesh import Mesh, face_areas, in_fitting_precision
from ngp.ops.checks import check_integer
from ngp.pipeline.progress import ProgressBar, say
from ngp.pipeline.scene.base import SceneBase
from ngp.pipeline.scene.meshing.depth_maps import PIXELS_PER_CELL, RegionViews
from ngp.pipeline.scene.meshing.region import Region, subject_box
from ngp.pipeline.scene.meshing.surface import FieldProbe, surface
from ngp.pipeline.scene.meshing.training_photos import TrainingPhotos
from ngp.pipeline.scene.meshing.undistorted_views import pixel_size
from ngp.pipeline.scene.provenance import is_only_subject

_T = TypeVar("_T")

_FEWEST_CELLS = 64
_OBJECT_CELLS, _UNBOUNDED_CELLS = 512, 384  # An unbounded field spends less on its subject.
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


def extract(
    scene: SceneBase, options: Options, photos: TrainingPhotos, progress: bool
) -> Extraction:
    full_precision = torch.autocast(scene.device.type, enabled=False)
    with torch.inference_mode(False), torch.no_grad(), full_precision:
        return _extract(scene, options, photos, progress)


def _extract(
    scene: SceneBase, options: Options, photos: TrainingPhotos, progress: bool
) -> Extraction:
    views = RegionViews(scene, _region(scene, options))
    _warn_of_a_poor_start(views)
    depths = (
        views.depth(i, photos.load_if_masked(i))
        for i in _counted("Rendering depth", views.indices, progress)
    )
    fusion = DepthFusion(views.cameras, depths, views.region.shape)
    say("Meshing", enabled=progress)
    mesh = surface(views, fusion, options.faces)

    across = max(_PIXELS_ACROSS, 2 * views.region.resolution, (options.texture_size or 0) // 2)
    finest = float(views.region.box.size.max()) / across
    # Where the mesh is all of the scene, the photos' own outlines hold.
    is_part = scene.bounds.contracted or bool(scene.backdrop) or is_only_subject(scene)
    is_part |= options.crop is not None
    targets = [
        views.target(i, finest, photos.load(i), fusion.depth(k) if is_part else None)
        for k, i in enumerate(_counted(f"Reading {photos}", views.indices, progress))
    ]
    del fusion

    say(f"Unwrapping {len(mesh.faces):,} faces", enabled=progress)
    size = options.texture_size or _texture_size(mesh, views, finest)
    mesh = unwrapped(mesh, size).to(scene.device)
    image, n_unseen = bake(
        mesh, size, _counted("Baking", targets, progress), FieldProbe(scene, views.region).colors
    )
    n_steps = _REFINE_STEPS if options.refine_steps is None else options.refine_steps
    refiner = Refiner(mesh, image, _CAPTURE_STIFFNESS if scene.bounds.contracted else 0.0)
    for step, target in enumerate(_counted("Refining", _shuffled(targets, n_steps), progress)):
        refiner.step(target, step / n_steps)
    mesh = refiner.result()
    vertices = views.region.to_dataset(mesh.vertices.cpu()).to(mesh.vertices.device)
    return Extraction(in_fitting_precision(mesh.replace(vertices=vertices)), n_unseen)


def _region(scene: SceneBase, options: Options) -> Region:
    box = subject_box(scene, options.crop)
    cells = float(box.size.max() / pixel_size(scene.cameras, box).median()) / PIXELS_PER_CELL
    most = _UNBOUNDED_CELLS if scene.bounds.contracted else _OBJECT_CELLS
    # Detail that a small budget cannot keep would only leave it tunnels to spend faces on.
    cells = min(cells, most, 3 * math.sqrt(options.faces or math.inf))
    resolution = options.resolution or max(_FEWEST_CELLS, round(cells))
    margin = 2 * float(box.size.max()) / resolution
    return Region(subject_box(scene, options.crop, margin), resolution)


def _warn_of_a_poor_start(views: RegionViews) -> None:
    scene, region = views.scene, views.region
    if 0 < scene.step < _FEWEST_STEPS:
        message = f"After {scene.step} steps the field is mostly fog, so its mesh will be poor."
        warnings.warn(f"{message} Train for longer.", NgpWarning, stacklevel=2)
    if region.box.size.max() > _WIDEST_BOX * 2 * scene.bounds.radius:
        message = (
            f"The subject, which is {2 * scene.bounds.radius:.3g} wide, is lost in {region.box}."
        )
        warnings.warn(f"{message} Choose a smaller crop box.", NgpWarning, stacklevel=2)


def _texture_size(mesh: Mesh, views: RegionViews, finest: float) -> int:
    """A side at which a texel is a little smaller than a pixel of the targets."""
    pixel = max(finest, views.pixel) / views.region.cell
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
