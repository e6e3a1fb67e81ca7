"""A scene's Gaussian splats in a file."""

import os
from dataclasses import dataclass
from pathlib import Path

import torch

from ngp.errors import InputError
from ngp.io.datasets.dataset import Dataset
from ngp.io.files.outputs import claim_file
from ngp.io.splats import spz
from ngp.io.splats.splat_file import SPLAT_SUFFIXES, write_splats
from ngp.pipeline.interrupts import deferred_interrupts
from ngp.pipeline.run.inputs import scene_inputs
from ngp.pipeline.run.results import forget_file_scores
from ngp.pipeline.scene.meshing.training_photos import TrainingPhotos
from ngp.pipeline.scene.scene import Scene
from ngp.pipeline.splatting.fitting import DEFAULT_COUNT, Options, fit
from ngp.pipeline.splatting.page import PAGE_SUFFIX, write_splat_page
from ngp.pipeline.splatting.plan import Plan
from ngp.pipeline.splatting.seeding import shell_size
from ngp.pipeline.splatting.targets import has_sky
from ngp.splats import Splats


@dataclass(frozen=True, kw_only=True)
class SplatExport:
    """What `ngp.splat` wrote.

    Attributes:
        splats: In the dataset's frame, on the scene's device.
        path: Their file.
        steps: How many pictures they were fitted to, one after another.
        seconds: How long that took, with the seeding.

    Internal: the constructor.
    """

    splats: Splats
    path: Path
    steps: int
    seconds: float

    def __str__(self) -> str:
        return (
            f"Wrote {self.path}: {len(self.splats):,} splats, "
            f"fitted by {self.steps} steps in {self.seconds:.1f} s"
        )


def splat(
    scene: Scene,
    out: str | os.PathLike[str],
    *,
    seconds: float | None = None,
    steps: int | None = None,
    count: int = DEFAULT_COUNT,
    dataset: Dataset | str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> SplatExport:
    """Seed Gaussian splats from the scene's field, fit them to its photos, and write them.

    For a part without the sky, pass `scene.subject()` or `scene.cropped(box)`. Ctrl-C writes the
    splats as they are, and then raises `KeyboardInterrupt`.

    Args:
        out: A PLY, SPZ or HTML file, which must not be one of the scene's inputs.
        seconds: Time for seeding and fitting, without loading. It is 120 unless `steps` is given.
        steps: Pictures to fit to. Without `seconds`, a CPU always gives the same splats.
        count: The most splats. A short budget makes fewer, as it fits those better.
        dataset: Where the training photos are, if they have moved. Without photos, the field's own
            renders serve.
        progress: Report progress on stderr.
    """
    if not isinstance(scene, Scene):
        raise TypeError(f"scene must be an ngp.Scene, got {type(scene).__name__}")
    options, path = Options(seconds, steps, count), Path(out).expanduser()
    _check_format(scene, path, options)
    with claim_file(path, scene_inputs(scene, path, dataset)):
        photos = TrainingPhotos(scene, dataset)
        with deferred_interrupts() as interrupts:
            splats, n_steps, spent = fit(scene, options, photos, progress, lambda: interrupts)
            if interrupts and not n_steps:
                raise interrupts[0](f"Nothing was fitted yet, so {path} was not written.")
            if path.suffix.lower() == PAGE_SUFFIX:
                write_splat_page(scene, splats, path)
            else:
                write_splats(path, splats)
    forget_file_scores(path.parent, path)
    written = SplatExport(splats=splats, path=path, steps=n_steps, seconds=spent)
    if interrupts:
        raise interrupts[0](f"{written}.")
    return written


def _check_format(scene: Scene, path: Path, options: Options) -> None:
    """Refuse now what could not be written after the work."""
    if path.suffix.lower() not in (*SPLAT_SUFFIXES, PAGE_SUFFIX):
        raise InputError(f"{path} is not the name of a splat file: give .ply, .spz or .html.")
    if path.suffix.lower() == ".spz":
        center, cameras = scene.bounds.center[None], scene.cameras
        pixels = (cameras.centers - center).norm(dim=1) / cameras.intrinsics[:, 0]
        spz.check_range(Splats.from_points(center, torch.ones(1, 3), float(pixels.median())), path)
        n_shell = Plan.of(*options.limits, options.count, scene.device).n_shell * has_sky(scene)
        if n_shell and (size := scene.bounds.radius * shell_size(n_shell)) > spz.LARGEST_SIZE:
            raise InputError(
                f"Cannot write {path}: in this dataset's units the sky needs splats of size "
                f"{size:.0f}, and SPZ holds up to {spz.LARGEST_SIZE:.0f}. PLY and HTML hold any, "
                "and --subject has no sky."
            )
