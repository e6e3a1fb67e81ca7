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
from ngp.native.inputs import TAPE_TILE, RayBatch
from ngp.nn import SparseAdam
from ngp.ops.core.backend import checked_device
from ngp.ops.network.factored_gradient import n_points
from ngp.pipeline.distributed.photo_share import PhotoShare
from ngp.pipeline.distributed.replicas import Replicas
from ngp.pipeline.scene.backdrop import Backdrop
from ngp.pipeline.scene.provenance import note_given_poses
from ngp.pipeline.scene.scene import Scene
from ngp.pipeline.scene.subject.segmentation import check_circles
from ngp.pipeline.scene.subject.stance import base_provenance
from ngp.pipeline.training.backdrop_fit import BackdropFit
from ngp.pipeline.training.capture import Capture, examine
from ngp.pipeline.training.config import TrainConfig
from ngp.pipeline.training.error_map import ErrorMap
from ngp.pipeline.training.exposure import ExposureFit
from ngp.pipeline.training.framing import (
    covered_patches,
    n_covered_pixels,
)
from ngp.pipeline.training.losses import PhotoLoss
from ngp.pipeline.training.plan import budget_of, fit_to_device, make_plan
from ngp.pipeline.training.pose_refiner import PoseRefiner
from ngp.pipeline.training.priors import BACKDROP, PriorMaps
from ngp.pipeline.training.running_errors import Readback
from ngp.pipeline.training.subject_fit import SubjectFit
from ngp.pipeline.training.train_state import TrainState
from ngp.pipeline.training.transients import Transients
from ngp.volume import Composited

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
        if state:
            self._state, capture = (
                TrainState.from_stored(state["tally"]),
                Capture.from_state(state, cameras),
            )
            config = TrainConfig.from_dict(state["config"])
        else:
            n_cores = self._replicas.total(n_cores)
            self._state = TrainState(budget_of(self._max_seconds, self._max_steps, n_cores))
            capture = examine(photos, covered, points, refine_poses, self._state.budget, device)
        bounds, self._n_pixels = capture.framing.bounds, n_covered_pixels(covered)
        self._plan = make_plan(config, self._state.budget, capture.detail, capture.kind)
        self.config, self._capture = self._plan.as_config(), capture
        self.scene = self._whole = self._new_scene(capture, cameras, seed, device)
        self._optimizer = self._new_optimizer()

        self._error_map = ErrorMap(photos, covered, bounds, seed, device)
        self._loss = PhotoLoss(photos, self._error_map, bounds)
        self._priors = (
            PriorMaps(**capture.priors, cameras=cameras, device=device) if capture.priors else None
        )
        self._transients = Transients(photos, device) if capture.priors else None
        backdrop = self._whole.backdrop
        self._backdrop = BackdropFit(backdrop, cameras, bounds) if backdrop else None
        if backdrop and self._priors and not state:
            self._error_map.expect_little_of(self._priors.labels() == BACKDROP)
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
        self._seed = seed
        if state:
            self._restore(state)
        else:
            self._follow_plan()
            self._replicas.spend(time.perf_counter() - began)
        self._publish()

    @property
    def n_samples(self) -> int:
        """How many samples have been trained."""
        return self._state.n_samples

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
        """A running estimate on the training pixels."""
        return self._error_map.running.psnr

    @torch.enable_grad()
    def step(self) -> None:
        """Train on one batch.

        Raises:
            TrainingError: The loss has not been finite for many steps, which were skipped; or for
                long no ray has met anything.
        """
        began = time.perf_counter()
        field, plan, state = self._whole.field, self._plan, self._state
        self._follow_plan()
        n_tiles = (
            plan.batch_size_at(state.peak_progress) / max(2, state.samples_per_ray) / TAPE_TILE
        )
        n_rays = TAPE_TILE * (int(n_tiles / self._replicas.count) + 1)
        state.n_rays += n_rays * self._replicas.count
        footprint = plan.footprint_at(self._n_pixels / state.n_rays)
        batch = self._error_map.draw(n_rays, footprint)
        rendered = field(
            batch.origins, batch.directions, jitter=batch.jitter, sampling=plan.sampling
        )
        batch, rendered, loss = self._score(batch, rendered)
        if self._descend(loss, n_rays) and self._refiner is not None:
            self._refiner.observe(batch, rendered, self.n_steps, state.peak_progress)

        self.scene.step += 1
        if self.n_steps == state.next_update:
            self._update_occupancy()
        if self._subject:
            self._subject.observe(batch)
        self._replicas.spend(time.perf_counter() - began)
        if self._subject:
            self._replicas.spend(self._subject.follow(self.progress))
        self._publish()

    def state_dict(self) -> dict[str, Any]:
        """Tensors, which are not copied, and plain values: all that the next steps depend on.

        Trainers that work together must all call it after the same step.
        """
        weights = enumerate(self._weights())
        return {
            "config": asdict(self.config),
            "bounds": asdict(self.scene.bounds),
            "capture": self._capture.state_dict(),
            "tally": self._state.stored(),
            "spent": [self.n_steps, self.seconds],
            "optimizer": {str(k): dict(self._optimizer.state[tensor]) for k, tensor in weights},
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
        return Scene(field, bounds, cameras, backdrop=backdrop)

    def _new_optimizer(self) -> SparseAdam:
        """Its groups are the table and the networks of the field, and then of any backdrop."""
        groups: list[dict[str, Any]] = []
        for table, *networks in (model.weights() for model in self._models()):
            # Most entries are touched too seldom for momentum, or for a long memory, to be of use.
            groups += [
                {"params": [table], "betas": (0.0, 0.93), "weight_decay": self._plan.table_decay},
                {"params": networks, "weight_decay": self._plan.network_decay},
            ]
        return SparseAdam(groups)

    def _models(self) -> list[RadianceField | Backdrop]:
        return [self._whole.field, *filter(None, [self._whole.backdrop])]

    def _weights(self) -> list[Tensor]:
        return [tensor for model in self._models() for tensor in model.weights()]

    def _score(self, batch: RayBatch, rendered: Composited) -> tuple[RayBatch, Composited, Tensor]:
        """The batch and its render as they are compared, and the loss."""
        plan, step, progress = self._plan, self.n_steps, self._state.peak_progress
        terms, outliers = [], None
        if self._priors:
            priors = self._priors.at(batch)
            if self._subject and self._backdrop:
                priors = priors._replace(labels=self._subject.labels(batch, priors.labels))
            if weight := plan.nearness_weight_at(progress):
                terms.append(weight * priors.depth_loss(batch, rendered))
            if self._backdrop:
                batch, rendered, term = self._backdrop.composite(
                    batch, rendered, priors.labels, progress
                )
                terms.append(term)
        if self._exposure:
            batch = self._exposure.correct(batch, rendered, step, progress)
        if self._transients:
            outliers = self._transients.find(batch, rendered, priors.weights == 1, step)
            batch = batch if outliers is None else self._transients.weakened(batch, outliers)
        loss = self._loss(
            batch, rendered, plan.distortion_weight_at(step), plan.depth_weight, outliers
        )
        return batch, rendered, sum(terms, loss)

    def _descend(self, loss: Tensor, n_rays: int) -> bool:
        """Update the weights by all ranks' losses, unless one is not finite. Says if it did."""
        field, replicas, running = self._whole.field, self._replicas, self._error_map.running
        loss_value, weights = Readback(loss), self._weights()
        gradients = torch.autograd.grad(replicas.weighted(loss), weights)
        n_samples = n_points(gradients[0])
        totals = replicas.step_totals(loss_value.get(), n_samples or 0, running.take())
        running.count(totals.errors)
        if not self._state.is_finite(totals.loss, self.n_steps, self._plan.learning_rate):
            return False
        # The reference's dense gradient does not tell, so there the batch keeps its rays.
        if n_samples is not None:
            self._state.count_samples(totals.n_samples, n_rays * replicas.count)
            self._state.check_not_empty(self.n_steps)
        summed = [*replicas.sum_gradients(field.grid, gradients[:3])]
        if backdrop := self._whole.backdrop:
            summed += replicas.sum_gradients(backdrop.grid, gradients[3:], n_rays)
        for tensor, gradient in zip(weights, summed, strict=True):
            tensor.grad = gradient
        self._optimizer.step()
        for tensor in weights:
            tensor.grad = None
        return True

    def _restore(self, state: dict[str, Any]) -> None:
        self.scene.step, self._replicas.seconds = state["spent"]
        for name, part in self._parts().items():
            if name in state or name != "transients":  # Format 1 has none.
                part.load_state_dict(state[name])
        moments = {int(k): entry for k, entry in state["optimizer"].items() if entry}
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})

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

    def _publish(self) -> None:
        self.scene.seconds = self._replicas.seconds
        if self._refiner is not None:
            self.scene.cameras = self._refiner.cameras
        if self._exposure is not None:
            self.scene.gains = self._exposure.gains

    def _follow_plan(self) -> None:
        field, step, progress = self._whole.field, self.n_steps, self.progress
        peak = self._state.peak_progress = max(self._state.peak_progress, progress)
        field.step = self._plan.march_step_at(step, peak)
        field.grid.n_active_levels = self._plan.n_levels_at(peak)
        rate = self._plan.rate_at(step, progress)
        for group, share in zip(self._optimizer.param_groups, _RATES, strict=False):
            group["lr"] = share * rate

    def _update_occupancy(self) -> None:
        field, grid = self._whole.field, self._whole.field.occupancy
        peak = max(self._state.peak_progress, self.progress)
        if grid.resolution < self._plan.occupancy_resolution_at(self.n_steps, peak):
            grid.subdivide()
        # A surface that fills little of a large cell escapes many probes, so those empty slowly.
        fine = grid.resolution > 128
        grid.update(
            self._replicas.density(field),
            threshold=self._plan.threshold_at(self.n_steps),
            decay=0.35 if fine else 0.7,
            margin=int(not grid.contracted and peak < 0.2),
            explore=1 / 256 if fine else 1 / 32,
            seed=self._seed * 1_000_003 + self.n_steps,
        )
        self._state.next_update += min(self._plan.occupancy_period, int(0.4 * self.n_steps))
