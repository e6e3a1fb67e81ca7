"""Training, one step at a time."""

import math
import time
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.fields import RadianceField
from ngp.geometry import Cameras
from ngp.io.datasets.photos import Photos
from ngp.native.training import BACKDROP, ErrorSums
from ngp.nn import SparseAdam
from ngp.ops.core.backend import checked_device
from ngp.pipeline.distributed.photo_share import PhotoShare
from ngp.pipeline.distributed.replicas import Replicas
from ngp.pipeline.scene.backdrop import Backdrop
from ngp.pipeline.scene.provenance import note_given_poses
from ngp.pipeline.scene.rendering import LONG_STEPS
from ngp.pipeline.scene.scene import Scene
from ngp.pipeline.scene.subject.segmentation import check_circles
from ngp.pipeline.scene.subject.stance import base_provenance
from ngp.pipeline.training.capture import Capture, examine
from ngp.pipeline.training.clock import QueueClock
from ngp.pipeline.training.config import TrainConfig
from ngp.pipeline.training.error_map import ErrorMap
from ngp.pipeline.training.exposure import ExposureFit
from ngp.pipeline.training.framing import (
    covered_patches,
    n_covered_pixels,
)
from ngp.pipeline.training.fused_step import FusedStep
from ngp.pipeline.training.plan import budget_of, fit_to_device, make_plan
from ngp.pipeline.training.pose_refiner import PoseRefiner
from ngp.pipeline.training.priors import gather_priors
from ngp.pipeline.training.step import Problem, autograd_step
from ngp.pipeline.training.subject_fit import SubjectFit
from ngp.pipeline.training.transients import Transients

_FINE_MARCH = 160  # With fewer steps across the cube, pictures gain much from shorter ones.
_FIRST_UPDATE, _UPDATE_GROWTH = 32, 0.4  # of the occupancy grid, which changes most early on
# The decay of a cell's density, and the part of the empty cells that is probed. A surface that
# fills little of a large cell escapes many probes, so those empty slowly.
_COARSE_GRID, _COARSE_PROBING, _FINE_PROBING = 128, (0.7, 1 / 32), (0.35, 1 / 256)
_WITH_MARGIN = 0.2  # till when an object may grow into the cells beside it
_RATES = 1, 0.25, 0.5, 0.125  # of the optimizer's groups, as parts of the plan's


class Trainer:
    """Fits a scene to photos: `while not trainer.done: trainer.step()`.

    One that you make works alone, even under torchrun. Those of `train` work together there.

    Args:
        points: [P, 3] sparse points in the dataset's frame, which tell where the scene is.
        seconds: The time budget, counted only inside the constructor and `step`.
        steps: The step budget. Given both, the first one reached ends the run.
        device: "cpu", "cuda" or "cuda:N". A GPU takes open settings from the preset "gpu".
        refine_poses: Move the cameras too. `scene.cameras` follows them.
        subject: Learn only what the photos circle. `scene` holds only that once it is found, a
            third of the way through the budget.
        state: From `state_dict` of a trainer of the same photos, to go on where that one stood.
            Its settings stay, and the budget counts what it has spent.

    Attributes:
        scene: The live scene, which may be rendered or saved between steps.
        config: The settings in use, with none left open.
    """

    def __init__(
        self,
        photos: Photos,
        *,
        points: Tensor | None = None,
        seconds: float | None = None,
        steps: int | None = None,
        config: TrainConfig | None = None,
        seed: int = 0,
        device: torch.device | str = "cpu",
        refine_poses: bool = False,
        subject: bool = False,
        state: dict[str, Any] | None = None,
    ) -> None:
        device, photos = checked_device(device), PhotoShare.of(photos)
        self._replicas, cameras = Replicas(photos.ranks, photos.weight, device), photos.all_cameras
        config, n_cores = fit_to_device(config or TrainConfig(), device, self._replicas.count)
        began = time.perf_counter()
        self._max_seconds = math.inf if seconds is None else seconds
        self._max_steps = math.inf if steps is None else steps
        if not 0 < min(self._max_seconds, self._max_steps) < math.inf:
            raise InputError(
                f"seconds or steps must be a positive limit, got {seconds} and {steps}"
            )
        covered = covered_patches(photos)
        # Detail follows the most progress so far, so that a larger budget undoes none.
        self._peak_progress, self._next_update = 0.0, _FIRST_UPDATE
        if state:
            self._budget, capture = state["tally"]["effort"], Capture.from_state(state, cameras)
            config = TrainConfig.from_dict(state["config"])
        else:
            n_cores = self._replicas.total(n_cores)
            self._budget = budget_of(self._max_seconds, self._max_steps, n_cores)
            capture = examine(photos, covered, points, refine_poses, self._budget, device)
        bounds = capture.framing.bounds
        self._plan = make_plan(config, self._budget, capture.detail, capture.kind)
        self.config, self._capture = self._plan.as_config(), capture
        self.scene = self._whole = self._new_scene(capture, cameras, seed, device)

        self._error_map = ErrorMap(photos, covered, bounds, seed, device)
        self._counts = self._error_map.counts
        self._transients = Transients(photos, device) if capture.priors else None
        self._refiner = PoseRefiner(self._error_map.pool, photos, bounds) if refine_poses else None
        if refine_poses:
            note_given_poses(self.scene)
        self._exposure = ExposureFit(photos, device) if self._plan.fit_exposure else None
        self._subject = None
        if subject and capture.kind == "object":
            self.scene.provenance |= base_provenance(self.scene, None)
        elif subject:
            check_circles(cameras, is_walk=capture.kind == "walk")
            self.scene = replace(self._whole)
            self._subject = SubjectFit(self._whole, self.scene, photos, self._error_map.pool)
        self._seed, self._problem = seed, self._new_problem(photos, n_covered_pixels(covered))
        if state:
            self._restore(state)
        else:
            self._follow_plan()
            self._replicas.spend(time.perf_counter() - began)
        batch_size = self._plan.batch_size_at(self._peak_progress)
        self._counts.size_next(batch_size, self._problem.blurred_pixels, self._replicas.count)
        self._fused = FusedStep(self._problem) if self._replicas.count == 1 else None
        self._clock = QueueClock() if self._fused and device.type == "cuda" else None
        self._publish()

    @property
    def n_samples(self) -> int:
        """How many samples have been trained. On a GPU, asking waits for the steps so far."""
        self._catch_up()
        return int(self._counts["n_samples"])

    @property
    def n_steps(self) -> int:
        return self.scene.step

    @property
    def seconds(self) -> float:
        return self.scene.seconds

    @property
    def progress(self) -> float:
        """The part of the budget that is spent, from 0 to 1."""
        return min(1.0, max(self.seconds / self._max_seconds, self.n_steps / self._max_steps))

    @property
    def done(self) -> bool:
        return self.progress >= 1 and self.n_steps > 0

    @property
    def psnr(self) -> float:
        """A running estimate on the training pixels. Asking for it waits likewise."""
        self._catch_up()
        return self._counts.psnr

    def step(self) -> None:
        """Train on one batch. A GPU may still be at it when this returns.

        Raises:
            TrainingError: The loss has not been finite for many steps, which were skipped; or for
                long no ray has met anything.
        """
        began = time.perf_counter()
        self._follow_plan()
        step, progress = self.n_steps, self._peak_progress
        schedule = self._plan.loss_weights_at(step, progress), self._plan.batch_size_at(progress)
        if self._fused and self._fused.is_possible():
            stepped = self._fused(*schedule)
        else:
            stepped = autograd_step(self._problem, *schedule, self._replicas)
        self.scene.step = n_steps = step + 1

        if self._refiner:
            self._refiner.observe(stepped, step, progress)
        if self._exposure:
            self._exposure.follow(n_steps, progress)
        if self._transients:
            self._transients.follow(n_steps)
        queued = time.perf_counter()
        self._replicas.spend(self._clock.queued(queued - began) if self._clock else queued - began)
        self.scene.seconds = self._replicas.seconds

        # A GPU is waited for only when the grid is due, and at the end.
        if not self._clock or n_steps == self._next_update or self.done:
            self._counts.check(n_steps, self._plan.learning_rate)
            checked = time.perf_counter()
            waited = self._clock.waited(checked - queued) if self._clock else checked - queued
            if n_steps == self._next_update:
                self._update_occupancy()
            self._replicas.spend(waited + time.perf_counter() - checked)
        if self._subject:
            self._replicas.spend(self._subject.follow(self.progress))
            self._steer()
        self._publish()

    def state_dict(self) -> dict[str, Any]:
        """Tensors, which are not copied, and plain values: all that the next steps depend on.

        Trainers that work together must all call it after the same step.
        """
        self._catch_up()
        weights = enumerate(self._problem.weights())
        optimizer = self._problem.optimizer
        tally = {
            "effort": self._budget,
            "maturity": self._peak_progress,
            "next_update": self._next_update,
        }
        return {
            "config": asdict(self.config),
            "bounds": asdict(self.scene.bounds),
            "capture": self._capture.state_dict(),
            "tally": tally | self._counts.totals(),
            "spent": [self.n_steps, self.seconds],
            "optimizer": {str(k): dict(optimizer.state[tensor]) for k, tensor in weights},
            **{name: part.state_dict() for name, part in self._parts().items()},
        }

    def _new_scene(
        self, capture: Capture, cameras: Cameras, seed: int, device: torch.device
    ) -> Scene:
        bounds, generator = capture.framing.bounds, torch.Generator().manual_seed(seed)
        field = RadianceField(
            self._plan.model,
            contracted=bounds.contracted,
            occupancy_resolution=min(64, self._plan.occupancy_resolution),
            near=capture.near,
            generator=generator,
        ).to(device)
        capture.framing.carve(field.occupancy)
        self._replicas.synchronize(field)
        backdrop = Backdrop(capture.backdrop, generator).to(device) if capture.backdrop else None
        if backdrop:
            self._replicas.synchronize(backdrop)
        provenance = {LONG_STEPS: self._plan.march_steps >= _FINE_MARCH}
        return Scene(field, bounds, cameras, provenance=provenance, backdrop=backdrop)

    def _new_problem(self, photos: PhotoShare, n_pixels: int) -> Problem:
        plan, scene, pool = self._plan, self._whole, self._error_map.pool
        groups: list[dict[str, Any]] = []
        for table, *networks in (x.weights() for x in (scene.field, scene.backdrop) if x):
            # Most entries are touched too seldom for momentum, or for a long memory, to be of use.
            groups += [
                {"params": [table], "betas": (0.0, 0.93), "weight_decay": plan.table_decay},
                {"params": networks, "weight_decay": plan.network_decay},
            ]
        priors = gather_priors(pool, photos, scene.bounds, self._capture.priors)
        sums = ErrorSums(pool.errors)
        if self._exposure:
            priors = priors._replace(gains=self._exposure.gains)
            sums = sums._replace(exposures=self._exposure.sums)
        if self._transients:
            priors = priors._replace(outlier_limits=self._transients.limits)
            sums = sums._replace(regions=self._transients.sums)
        views = None
        if scene.backdrop and (stereo := self._capture.priors):
            views = scene.backdrop.views(scene.cameras, scene.bounds)
            priors = priors._replace(backdrop_is_sky=scene.backdrop.config.fixed_to == "world")
            self._error_map.expect_little_of((stereo["maps"][..., 3] == BACKDROP)[stereo["views"]])
        return Problem(
            scene.field,
            scene.backdrop,
            views,
            SparseAdam(groups),
            self._error_map,
            priors,
            sums,
            plan.sampling,
            plan.batch_size,
            plan.blurred_pixels(n_pixels),
        )

    def _steer(self) -> None:
        problem, subject = self._problem, self._subject
        if subject and subject.is_wanted is not problem.sums.is_wanted:
            problem.sums = problem.sums._replace(is_wanted=subject.is_wanted)
            problem.priors = problem.priors._replace(outlines=subject.maps)

    def _restore(self, state: dict[str, Any]) -> None:
        self.scene.step, self._replicas.seconds = state["spent"]
        tally, optimizer = state["tally"], self._problem.optimizer
        self._peak_progress, self._next_update = tally["maturity"], tally["next_update"]
        self._counts.restore(tally)
        for name, part in self._parts().items():
            if name in state or name != "transients":  # Format 1 has none.
                part.load_state_dict(state[name])
        self._steer()
        moments = {int(k): entry for k, entry in state["optimizer"].items() if entry}
        optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})

    def _parts(self) -> dict[str, Any]:
        parts = {"field": self._whole.field, "sampler": self._error_map}
        optional = {
            "refiner": self._refiner,
            "exposure": self._exposure,
            "transients": self._transients,
            "subject": self._subject,
            "backdrop": self._whole.backdrop,
        }
        return parts | {name: part for name, part in optional.items() if part is not None}

    def _catch_up(self) -> None:
        """Wait for a GPU's queued steps, and count their time."""
        if self._clock and self._clock.is_ahead:
            began = time.perf_counter()
            self._counts.read()
            self._replicas.spend(self._clock.waited(time.perf_counter() - began))
            self.scene.seconds = self._replicas.seconds

    def _publish(self) -> None:
        self.scene.seconds = self._replicas.seconds
        if self._refiner is not None:
            self.scene.cameras = self._refiner.cameras
        if self._exposure is not None:
            self.scene.gains = self._exposure.gains

    def _follow_plan(self) -> None:
        field, step, progress = self._whole.field, self.n_steps, self.progress
        peak = self._peak_progress = max(self._peak_progress, progress)
        field.step = self._plan.march_step_at(step, peak)
        field.grid.n_active_levels = self._plan.n_levels_at(peak)
        rate = self._plan.rate_at(step, progress)
        for group, share in zip(self._problem.optimizer.param_groups, _RATES, strict=False):
            group["lr"] = share * rate

    def _update_occupancy(self) -> None:
        field, grid = self._whole.field, self._whole.field.occupancy
        peak = max(self._peak_progress, self.progress)
        if grid.resolution < self._plan.occupancy_resolution_at(self.n_steps, peak):
            grid.subdivide()
        decay, explore = _FINE_PROBING if grid.resolution > _COARSE_GRID else _COARSE_PROBING
        grid.update(
            self._replicas.density(field),
            threshold=self._plan.threshold_at(self.n_steps),
            decay=decay,
            margin=int(not grid.contracted and peak < _WITH_MARGIN),
            explore=explore,
            seed=self._seed * 1_000_003 + self.n_steps,
        )
        self._next_update += min(self._plan.occupancy_period, int(_UPDATE_GROWTH * self.n_steps))
