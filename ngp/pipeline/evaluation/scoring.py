"""Scoring a scene on the views that training never saw."""

import os
import time
import warnings
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, NamedTuple

from torch import Tensor

from ngp.errors import InputError, NgpWarning
from ngp.geometry import Cameras
from ngp.io.datasets.dataset import Dataset
from ngp.io.datasets.photos import Photos
from ngp.io.datasets.views import Views
from ngp.io.meshes.mesh_file import read_mesh
from ngp.io.splats.splat_file import read_splats
from ngp.mesh import Mesh, render
from ngp.pipeline.distributed.ranks import current_ranks, together
from ngp.pipeline.distributed.replicas import SAME_DATASET, check_alike
from ngp.pipeline.evaluation.metrics import psnr, ssim
from ngp.pipeline.progress import ProgressBar
from ngp.pipeline.scene.exposure import match_exposure
from ngp.pipeline.scene.pictures import Background, photo_picture
from ngp.pipeline.scene.placement import place_photo
from ngp.pipeline.scene.provenance import has_refined_poses, is_only_subject
from ngp.pipeline.scene.scene import Scene
from ngp.pipeline.scene.view_records import views_to_score
from ngp.splats import Splats
from ngp.splats import render as render_splats

_ALIGNMENT_DEGREES = 4.0  # Held-out poses may be as rough as those that were refined.
_OPAQUE_MESH, _OPAQUE_FIELD = 0.99, 0.9  # Rays through a field stop short of full opacity.


@dataclass(frozen=True)
class Scores:
    """Means over the held-out views.

    Attributes:
        psnr: In dB, the mean of each view's own figure.
        ssim: Structural similarity, at most 1.
        views: How many views were scored.
        frame_s: Seconds to render one of them, at the quality scored.
        aligned: Whether each view's camera was first placed by its photo.
        psnr_matched: With each half of a render at the exposure and white balance that fit the
            other half of its photo. It equals `psnr` for a scene that learned no exposures.
        covered: The share of the pixels that count. It is 1, except for a subject without its
            surroundings, and for the mesh of a scene that is unbounded or has a backdrop.

    Internal: the constructor.
    """

    psnr: float
    ssim: float
    views: int
    frame_s: float
    aligned: bool = False
    psnr_matched: float | None = None
    covered: float = 1.0

    def __str__(self) -> str:
        aligned = ", cameras aligned to their photos" if self.aligned else ""
        part = f", on the {self.covered:.0%} that the subject covers" if self.covered < 1 else ""
        differs = self.psnr_matched not in (None, self.psnr)
        matched = f" ({self.psnr_matched:.2f} dB with exposures matched)" if differs else ""
        return (
            f"Held-out PSNR {self.psnr:.2f} dB{matched}, SSIM {self.ssim:.4f} "
            f"({self.views} views, {self.frame_s:.3f} s a frame{aligned}{part})"
        )


class _Row(NamedTuple):
    """One view's part of `Scores`."""

    psnr: float
    ssim: float
    frame_s: float
    psnr_matched: float
    covered: float


@together()
def evaluate(
    scene: Scene,
    dataset: Dataset | str | os.PathLike[str] | None = None,
    *,
    mesh: Mesh | str | os.PathLike[str] | None = None,
    splats: Splats | str | os.PathLike[str] | None = None,
    background: Literal["white", "black"] = "white",
    preview: bool = False,
    align: bool = False,
    progress: bool = True,
) -> Scores:
    """Render every held-out view and compare it with its photo, where no mask hides that.

    Under torchrun the ranks share the views, and each returns the scores of all.

    Args:
        scene: A trained scene. If it holds only a subject, the pixels that this covers count.
        dataset: A `Dataset`, whose test views are scored; or the path of the scene's dataset,
            which is scaled as in training. By default, the scene's own. With the `holdout` of
            training, the same views are scored, whatever photos have come or gone since.
        mesh: A mesh or its file, to score in place of the field: unlit, with antialiased outlines.
            In an unbounded scene, of which it is only a part, only the pixels that it covers count.
        splats: Splats or their file, to score in place of the field. They alone give the picture:
            the scene adds no sky and no exposure.
        background: What shows through transparent parts, of photo and render alike.
        preview: Score the fast preview quality.
        align: First place each camera by its photo. That is always done for a scene whose poses
            were refined, as its frame is no longer exactly the dataset's.
        progress: Report progress on stderr.
    """
    if background not in ("white", "black"):
        raise InputError(f"background must be 'white' or 'black', not {background!r}.")
    model = _model(scene, mesh, splats, preview)
    dataset = views_to_score(scene, dataset)
    views = dataset.test
    if not len(views):
        raise InputError(
            f"{dataset.source} has no held-out views: all its images are for training. "
            "Train with --holdout 8 to keep every eighth for scoring."
        )

    align = align or has_refined_poses(scene)
    rows: list[_Row] = []

    def status() -> str:
        return f"PSNR {fmean(row.psnr for row in rows):.2f} dB" if rows else ""

    def score(index: int) -> _Row | None:
        if not (photos := _load_one(views, index)):
            return None
        camera = views.cameras[index]
        if align:
            camera = aligned_camera(scene, photos.image(0), camera, views.names[index])
        return _score(scene, model, camera, photos, background, preview)

    ranks = current_ranks()
    check_alike({"number of held-out views": len(views)}, SAME_DATASET)
    with ProgressBar("Scoring", status, enabled=progress) as bar:
        for i, row in enumerate(ranks.map(score, len(views))):
            rows += [row] if row else []
            bar.update((i + 1) / len(views))
    rows = ranks.broadcast(lambda: rows)
    if not rows:
        fix = "Copy them again." if mesh is None else "Is the mesh one of this scene?"
        raise InputError(f"{dataset.source}: no held-out image can be scored. {fix}")
    mean = _Row(*map(fmean, zip(*rows, strict=True)))
    return Scores(views=len(rows), aligned=align, **mean._asdict())


def _model(
    scene: Scene,
    mesh: Mesh | str | os.PathLike[str] | None,
    splats: Splats | str | os.PathLike[str] | None,
    preview: bool,
) -> Mesh | Splats | None:
    """What is scored in place of the field."""
    if mesh is not None and splats is not None:
        raise InputError("Give either mesh or splats.")
    if preview and (mesh is not None or splats is not None):
        other = "splats" if mesh is None else "mesh"
        raise InputError(f"Only a field has a preview quality. Give either {other} or preview.")
    if mesh is not None:
        return (mesh if isinstance(mesh, Mesh) else read_mesh(mesh)).to(scene.device)
    if splats is not None:
        return (splats if isinstance(splats, Splats) else read_splats(splats)).to(scene.device)
    return None


def _load_one(views: Views, index: int) -> Photos | None:
    try:
        return views.select([index]).load()
    except InputError as error:
        warnings.warn(f"{views.names[index]} is not scored. {error}", NgpWarning, stacklevel=3)
        return None


def _score(
    scene: Scene,
    model: Mesh | Splats | None,
    camera: Cameras,
    photo: Photos,
    background: Background,
    preview: bool,
) -> _Row | None:
    began = time.perf_counter()
    if model is None:
        # An opaque photo shows the sky or the backdrop, whatever is put behind transparent ones.
        behind = "scene" if scene.backdrop and photo.image(0)[..., 3].min() == 255 else background
        behind = "transparent" if is_only_subject(scene) else behind
        (rendered,) = scene.render(camera, background=behind, preview=preview).cpu()
    elif isinstance(model, Splats):
        over = "transparent" if is_only_subject(scene) else background
        (rendered,) = render_splats(model, camera, background=over).detach().cpu()
    else:
        (rendered,) = render(model, camera, background=background, antialias=True).detach().cpu()
    duration = time.perf_counter() - began
    image, target = rendered[..., :3].clamp(0, 1), photo_picture(photo.image(0), background)
    usable, covered = None if photo.usable is None else photo.part(photo.usable, 0), 1.0
    is_mesh = isinstance(model, Mesh)
    if is_only_subject(scene) or (is_mesh and (scene.bounds.contracted or scene.backdrop)):
        shown = rendered[..., 3] > (_OPAQUE_MESH if is_mesh else _OPAQUE_FIELD)
        usable, covered = shown if usable is None else shown & usable, float(shown.float().mean())
        if not usable.any():
            return None
    matched = image if scene.gains is None else match_exposure(image, target, usable)
    figures = psnr(image, target, usable), ssim(image, target, usable)
    return _Row(*figures, duration, psnr(matched, target, usable), covered)


def aligned_camera(scene: Scene, photo: Tensor, camera: Cameras, name: str) -> Cameras:
    try:
        return place_photo(scene, photo, camera, max_degrees=_ALIGNMENT_DEGREES)
    except InputError as error:
        warnings.warn(f"{name} keeps its given pose. {error}", NgpWarning, stacklevel=3)
        return camera
