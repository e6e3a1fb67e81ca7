"""From a trained scene to a textured mesh: survey, surface, atlas, texture, refinement."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ngp.errors import InputError
from ngp.geometry import Box, to_unit_cube
from ngp.mesh.atlas import unwrapped
from ngp.mesh.baking import bake
from ngp.mesh.cleaning import with_holes_closed, without_floaters, without_hidden_faces
from ngp.mesh.decimation import decimated, joined_slabs
from ngp.mesh.fusion import DepthFusion
from ngp.mesh.isosurface import isosurface
from ngp.mesh.mesh import Mesh, face_areas, in_fitting_precision
from ngp.mesh.refinement import Refiner
from ngp.mesh.target import Target
from ngp.ops.checks import check_integer
from ngp.pipeline.progress import ProgressBar, say
from ngp.pipeline.region import Region, subject_box
from ngp.pipeline.scene import Scene
from ngp.pipeline.survey import Survey, pixel_size
from ngp.pipeline.training_photos import TrainingPhotos

_T = TypeVar("_T")

_PIXELS_PER_CELL = 1.3
_FEWEST_CELLS = 64
_OBJECT_CELLS, _UNBOUNDED_CELLS = 512, 384  # An unbounded field spends less on its subject.
_USUAL_FACES = 200_000
_RAW_FACES_PER_FACE = 4
_TEXELS_PER_PIXEL = 4.5  # Less than half of them are in charts.
_PIXELS_ACROSS = 1024  # of the box in a target, unless the lattice or the texture calls for more
_LARGEST_USUAL_TEXTURE = 3072
_REFINE_STEPS = 150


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
            ("texture_size", 16, 8192),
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


@torch.inference_mode(False)
@torch.no_grad()
def extract(scene: Scene, options: Options, photos: TrainingPhotos, progress: bool) -> Extraction:
    survey = Survey(scene, _region(scene, options))
    depths = (survey.depth(i) for i in _counted("Rendering depth", survey.indices, progress))
    fusion = DepthFusion(survey.cameras, depths, survey.region.shape)
    say("Meshing", enabled=progress)
    mesh = _surface(survey, fusion, options.faces)

    across = max(_PIXELS_ACROSS, 2 * survey.region.resolution, (options.texture_size or 0) // 2)
    finest = float(survey.region.box.size.max()) / across
    # Where the mesh is all of the scene, the photos' own outlines hold.
    is_part = scene.bounds.contracted or options.crop is not None
    targets = [
        survey.target(i, finest, photos.load(i), fusion.depth(k) if is_part else None)
        for k, i in enumerate(_counted(f"Reading {photos}", survey.indices, progress))
    ]
    del fusion

    say(f"Unwrapping {len(mesh.faces):,} faces", enabled=progress)
    size = options.texture_size or _texture_size(mesh, survey, finest)
    mesh = unwrapped(mesh, size).to(scene.field.grid.table.device)
    image, n_unseen = bake(
        mesh, size, _counted("Baking", targets, progress), partial(_field_colors, survey)
    )
    n_steps = _REFINE_STEPS if options.refine_steps is None else options.refine_steps
    refiner = Refiner(mesh, image)
    for step, target in enumerate(_counted("Refining", _shuffled(targets, n_steps), progress)):
        refiner.step(target, step / n_steps)
    mesh = refiner.result()
    vertices = survey.region.to_dataset(mesh.vertices.cpu()).to(mesh.vertices.device)
    return Extraction(in_fitting_precision(mesh.replace(vertices=vertices)), n_unseen)


def _region(scene: Scene, options: Options) -> Region:
    box = subject_box(scene, options.crop)
    cells = float(box.size.max() / pixel_size(scene.cameras, box).median()) / _PIXELS_PER_CELL
    most = _UNBOUNDED_CELLS if scene.bounds.contracted else _OBJECT_CELLS
    # Detail that a small budget cannot keep would only leave it tunnels to spend faces on.
    cells = min(cells, most, 3 * math.sqrt(options.faces or math.inf))
    return Region(box, options.resolution or max(_FEWEST_CELLS, round(cells)))


def _surface(survey: Survey, fusion: DepthFusion, n_faces: int | None) -> Mesh:
    shape = survey.region.shape
    slabs = isosurface(fusion, fusion.surface_blocks(), shape)
    mesh = joined_slabs(slabs, n_faces or _USUAL_FACES)
    if len(mesh.faces):
        n_faces = n_faces or min(_USUAL_FACES, max(1000, len(mesh.faces) // _RAW_FACES_PER_FACE))
        mesh = decimated(with_holes_closed(without_floaters(mesh)), n_faces)
        mesh = without_hidden_faces(mesh, survey.cameras, survey.scene.field.grid.table.device)
    if not len(mesh.faces):
        raise _no_surface(survey)
    return mesh


def _no_surface(survey: Survey) -> InputError:
    axes = [torch.linspace(0, n - 1, 64) for n in survey.region.shape]
    densities = survey.scene.field.density(_in_unit_cube(survey, torch.cartesian_prod(*axes)))
    low, high = (float(x) / survey.scene.bounds.radius for x in densities.aminmax())
    return InputError(
        f"The cameras see no surface in {survey.region.box}. The field's density there is from "
        f"{low:.3g} to {high:.3g} per unit of length. Train for longer, or choose another crop box."
    )


def _texture_size(mesh: Mesh, survey: Survey, finest: float) -> int:
    """A side at which a texel is a little smaller than a pixel of the targets."""
    region, cameras = survey.region, survey.scene.cameras[survey.indices]
    pixel = max(finest, float(pixel_size(cameras, region.box).median())) / region.cell
    # A chart needs a few texels, however small its faces are.
    n_texels = max(
        _TEXELS_PER_PIXEL * float(face_areas(mesh).sum()) / pixel**2, 12 * len(mesh.faces)
    )
    return min(_LARGEST_USUAL_TEXTURE, 128 * math.ceil(math.sqrt(n_texels) / 128))


def _field_colors(survey: Survey, points: Tensor, normals: Tensor) -> Tensor:
    """The field's colours at lattice `points` [P, 3], asked of it directly and not along rays."""
    field, region = survey.scene.field, survey.region
    sides = normalize(survey.cameras.centers.to(points) - points.mean(0))
    colors = []
    for some, outwards in zip(points.split(1 << 16), normals.split(1 << 16), strict=True):
        # Colours are trained only where the field is dense, and only for the cameras' directions.
        probes = _in_unit_cube(
            survey, some + torch.arange(-2, 3).to(some)[:, None, None] * outwards
        )
        densest = probes.take_along_dim(field.density(probes).argmax(0)[None, :, None], 0)[0]
        directions = -sides[(outwards @ sides.T).argmax(1)] @ region.box.axes.T.to(points)
        colors.append(field.color(densest, directions))
    return torch.cat(colors)


def _in_unit_cube(survey: Survey, points: Tensor) -> Tensor:
    bounds, table = survey.scene.bounds, survey.scene.field.grid.table
    normalised = bounds.normalize(survey.region.to_dataset(points.cpu())).float()
    return to_unit_cube(normalised, bounds.contracted).to(table.device)


def _shuffled(targets: list[Target], n: int) -> list[Target]:
    generator = torch.Generator().manual_seed(0)
    rounds = (
        torch.randperm(len(targets), generator=generator) for _ in range(n // len(targets) + 1)
    )
    return [targets[i] for i in torch.cat(list(rounds))[:n]]


def _counted(label: str, items: Sequence[_T], progress: bool) -> Iterator[_T]:
    with ProgressBar(label, enabled=progress) as bar:
        for n_done, item in enumerate(items, 1):
            yield item
            bar.update(n_done / len(items))
