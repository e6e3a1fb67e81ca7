"""Seeds splats from a field, and fits them to its photos until the budget is spent."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.geometry import Bounds
from ngp.io.datasets.views import map_on_threads
from ngp.io.files.limits import MAX_SPLATS
from ngp.ops.checks import check_integer
from ngp.pipeline.progress import ProgressBar
from ngp.pipeline.scene.base import SceneBase
from ngp.pipeline.scene.editing import keeps
from ngp.pipeline.scene.meshing.training_photos import TrainingPhotos
from ngp.pipeline.splatting.novel_views import novel_cameras, path_points
from ngp.pipeline.splatting.optimizer import SplatOptimizer
from ngp.pipeline.splatting.plan import Plan
from ngp.pipeline.splatting.seeding import seed, shell
from ngp.pipeline.splatting.targets import (
    Target,
    choose_views,
    coarsened,
    has_sky,
    is_part,
    make_target,
    novel_target,
)
from ngp.splats import Splats

DEFAULT_SECONDS, DEFAULT_COUNT = 120.0, 500_000

_PHOTOS_AT_ONCE = 8
_LEAST_FITTING = 0.5  # of the seconds, however long the start took
_STEPS_PER_NOVEL_VIEW = 2
_ERROR_MEMORY = 0.98
_FARTHEST_FLOAT32 = 100  # radii from the origin, within which a position keeps its detail


@dataclass(frozen=True)
class Options:
    """The arguments of `ngp.splat`, which describes them."""

    seconds: float | None = None
    steps: int | None = None
    count: int = DEFAULT_COUNT

    def __post_init__(self) -> None:
        seconds = self.seconds
        if seconds is not None and not (isinstance(seconds, Real) and 0 < seconds < math.inf):
            raise InputError(f"seconds must be a positive number, got {seconds!r}")
        if self.steps is not None:
            check_integer("steps", self.steps, 1, 2**31 - 1)
        check_integer("count", self.count, 1, MAX_SPLATS)

    @property
    def limits(self) -> tuple[float, float]:
        """Seconds and steps, of which one may be infinite."""
        return self.seconds or (math.inf if self.steps else DEFAULT_SECONDS), self.steps or math.inf


class Fitted(NamedTuple):
    splats: Splats
    n_steps: int
    seconds: float


def fit(
    scene: SceneBase,
    options: Options,
    photos: TrainingPhotos,
    progress: bool,
    should_stop: Callable[[], object] = bool,
) -> Fitted:
    """The splats, in the dataset's frame, once the budget ends or the fit `should_stop`."""
    seconds, steps = options.limits
    plan = Plan.of(seconds, steps, options.count, scene.device)
    targets, n_rendering_seconds = _load(scene, photos, plan, progress, should_stop)
    began = time.perf_counter() - n_rendering_seconds
    state = _Fit(scene, targets, plan)
    start = time.perf_counter()
    seconds = max(seconds - (start - began), _LEAST_FITTING * seconds)
    with ProgressBar(f"Fitting splats to {photos}", state.status, enabled=progress) as bar:
        while not should_stop():
            done = max((time.perf_counter() - start) / seconds, state.n_steps / steps)
            bar.update(done)
            if done >= 1:
                break
            state.step(done)
    splats = _in_dataset(state.finish(), scene.bounds)
    splats = splats[keeps(scene, splats.positions)]
    return Fitted(splats, state.n_steps, time.perf_counter() - began)


def _load(
    scene: SceneBase,
    photos: TrainingPhotos,
    plan: Plan,
    progress: bool,
    should_stop: Callable[[], object],
) -> tuple[list[Target], float]:
    """Also returns the seconds beyond those of decoding, which count towards the budget."""
    views, targets, seconds = choose_views(scene, photos, plan.most_renders), list[Target](), 0.0
    with ProgressBar("Preparing pictures", enabled=progress) as bar:
        while len(targets) < len(views) and not (targets and should_stop()):
            some = views[len(targets) :][:_PHOTOS_AT_ONCE]
            loaded = zip(some, map_on_threads(photos.load, some), strict=True)
            began = time.perf_counter()
            targets += [make_target(scene, *pair, plan.most_pixels) for pair in loaded]
            seconds += time.perf_counter() - began
            bar.update(len(targets) / len(views))
    return targets, seconds


class _Fit:
    """Follows the plan's schedules from step to step."""

    def __init__(self, scene: SceneBase, targets: list[Target], plan: Plan) -> None:
        self._scene, self._finest, self._plan = scene, targets, plan
        self._generator = torch.Generator().manual_seed(0)
        self._picture_size = sum(x.pixels[..., 0].numel() for x in targets) / len(targets)
        self._n_pixels = sum(9 * int((x.pixels[::3, ::3, 3] > 0).sum()) for x in targets)
        self._factor = plan.factor_at(0, self._picture_size)
        self._targets = coarsened(targets, self._factor)
        parts = [seed(scene, self._targets, plan.n_splats_at(0, self._n_pixels), self._generator)]
        self._n_shell = plan.n_shell if has_sky(scene) else 0
        parts += [shell(scene, self._targets, self._n_shell)] if self._n_shell else []
        splats = Splats.concatenate(parts).with_degree(plan.degree_at(0, len(targets)))
        self._optimizer = SplatOptimizer(splats.to(scene.device), self._generator)
        self._path = scene.bounds.normalize(path_points(scene.cameras))
        self._novel: list[Target] = []
        if n_novel := plan.n_novel_views(len(scene.cameras)):
            cameras = novel_cameras(scene.cameras, n_novel, self._generator)
            self._novel = [novel_target(scene, camera, plan.most_pixels) for camera in cameras]
        self._order = self._shuffled()
        self._round = self._resampled_at = self.n_steps = 0
        self._error: Tensor | None = None

    def step(self, progress: float) -> None:
        plan, optimizer = self._plan, self._optimizer
        if (round_ := plan.round_at(progress)) > self._round:
            self._round = round_
            self._resample(plan.n_splats_at(progress, self._n_pixels) + self._n_shell)
            if (factor := plan.factor_at(progress, self._picture_size)) != self._factor:
                optimizer.keep_blur(self._targets, self._factor / factor)
                self._factor, self._targets = factor, coarsened(self._finest, factor)
            optimizer.raise_degree(plan.degree_at(progress, len(self._targets)))
        rule, (turn, phase) = plan.rule_at(progress), divmod(self.n_steps, _STEPS_PER_NOVEL_VIEW)
        if self._novel and not phase:
            optimizer.step(self._novel[turn % len(self._novel)], rule)
        error = optimizer.step(self._targets[next(self._order)], rule)
        self._error = error if self._error is None else error.lerp(self._error, _ERROR_MEMORY)
        self.n_steps += 1

    def status(self) -> str:
        psnr = "" if self._error is None else f", PSNR {-10 * self._error.log10():.1f} dB"
        return f"step {self.n_steps}, {len(self._optimizer):,} splats{psnr}"

    def finish(self) -> Splats:
        """Without the idle ones, and fit for pictures of the photos' size."""
        scene = self._scene
        self._resample(0)
        focals = torch.cat([target.camera.intrinsics[:, 0] for target in self._targets])
        finer = scene.cameras.intrinsics[:, 0].median() / focals.median()
        self._optimizer.keep_blur(self._targets, float(finer.round()))
        splats = self._optimizer.splats
        if scene.backdrop and not (has_sky(scene) or is_part(scene)) and self._plan.n_shell:
            return Splats.concatenate(
                [splats, shell(scene, self._targets, self._plan.n_shell).to(scene.device)]
            )
        return splats

    def _resample(self, n: int) -> None:
        scene, optimizer = self._scene, self._optimizer
        is_matter = scene.occupies(scene.bounds.denormalize(optimizer.splats.positions))
        optimizer.clear(self._path, ~is_matter)
        optimizer.resample(n, (self.n_steps - self._resampled_at) / len(self._targets))
        self._order, self._resampled_at = self._shuffled(), self.n_steps

    def _shuffled(self) -> Iterator[int]:
        while True:
            yield from torch.randperm(len(self._targets), generator=self._generator).tolist()


def _in_dataset(splats: Splats, bounds: Bounds) -> Splats:
    positions = bounds.denormalize(splats.positions)
    if bounds.center.abs().max() < _FARTHEST_FLOAT32 * bounds.radius:
        positions = positions.float()
    log_scales = splats.log_scales + math.log(bounds.radius)
    return splats.replace(positions=positions, log_scales=log_scales)
