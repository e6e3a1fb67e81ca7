"""Training, one step at a time."""

import math
import time
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.fields import RadianceField
from ngp.geometry import Bounds
from ngp.io.datasets.photos import Photos
from ngp.native.inputs import TAPE_TILE
from ngp.nn import SparseAdam
from ngp.ops.core.backend import checked_device
from ngp.ops.network.factored_gradient import n_points
from ngp.pipeline.distributed.gradient_exchange import sum_gradients
from ngp.pipeline.distributed.photo_share import PhotoShare
from ngp.pipeline.distributed.replicas import check_same_arithmetic, copy_from_first, shared_density
from ngp.pipeline.scene.provenance import note_given_poses
from ngp.pipeline.scene.scene import Scene
from ngp.pipeline.training.config import TrainConfig
from ngp.pipeline.training.exposure import ExposureFit
from ngp.pipeline.training.framing import n_pixels_across
from ngp.pipeline.training.free_space import NEAR, FreeSpace
from ngp.pipeline.training.plan import effort_of, fit_to_device, make_plan
from ngp.pipeline.training.ray_sampler import RaySampler
from ngp.pipeline.training.readback import Readback
from ngp.pipeline.training.train_state import Tally

__all__ = ["Trainer"]

_NETWORK_RATE = 0.25  # as a part of the table's


class Trainer:
    """Fits a scene to photos: `while not trainer.done: trainer.step()`.

    One that you make works alone, even under torchrun. Those of `train` work together there.

    Args:
        points: [P, 3] sparse points in the dataset's frame, which tell where the scene is.
        seconds: The time budget, counted only inside the constructor and `step`.
        steps: The step budget. Given both, the first one reached ends the run.
        device: "cpu", "cuda" or "cuda:N". A GPU takes open settings from the preset "gpu".
        refine_poses: Move the cameras too. `scene.cameras` follows them.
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
        state: dict[str, Any] | None = None,
    ) -> None:
        device = checked_device(device)
        share = PhotoShare.of(photos)
        ranks, cameras = share.ranks, share.all_cameras
        self._ranks, self._weight = ranks, share.weight
        check_same_arithmetic(ranks, device)
        config, own_cores = fit_to_device(config or TrainConfig(), device, ranks.size)
        n_cores = sum(ranks.all_gather_object(own_cores))
        began = time.perf_counter()
        self._max_seconds = math.inf if seconds is None else seconds
        self._max_steps = math.inf if steps is None else steps
        if not 0 < min(self._max_seconds, self._max_steps) < math.inf:
            raise InputError(
                f"seconds or steps must be a positive limit, got {seconds} and {steps}"
            )
        self._tally, bounds = Tally(effort_of(self._max_seconds, self._max_steps, n_cores)), None
        if state:
            self._tally, bounds = Tally(**state["tally"]), Bounds(**state["bounds"])
            config = TrainConfig.from_dict(state["config"])

        self._sampler = RaySampler(
            photos, bounds, points=points, seed=seed, device=device, rough_poses=refine_poses
        )
        bounds = self._sampler.bounds
        detail = ranks.broadcast(lambda: n_pixels_across(cameras, bounds))
        self._plan = make_plan(config, self._tally.effort, detail, bounds.contracted)
        self.config = self._plan.as_config()
        field = RadianceField(
            self._plan.model,
            contracted=bounds.contracted,
            occupancy_resolution=min(64, self._plan.occupancy_resolution),
            near=NEAR if bounds.contracted else 0.0,
            generator=torch.Generator().manual_seed(seed),
        ).to(device)
        self._sampler.carve(field.occupancy)
        self._free_space = FreeSpace(cameras, bounds, device)
        if bounds.contracted:
            self._free_space.carve(field.occupancy, points)
        copy_from_first(ranks, field)
        table, *networks = field.weights()
        # Most entries are touched too seldom for momentum, or for a long memory, to be of use.
        groups: list[dict[str, Any]] = [
            {"params": [table], "betas": (0.0, 0.93), "weight_decay": self._plan.table_decay},
            {"params": networks, "weight_decay": self._plan.network_decay},
        ]
        self._optimizer = SparseAdam(groups)

        self.scene = Scene(field, bounds, cameras)
        self._refiner = self._sampler.pose_refiner() if refine_poses else None
        if refine_poses:
            note_given_poses(self.scene)
        self._exposure = ExposureFit(share, device) if self._plan.fit_exposure else None
        self._seed, self._untold_seconds = seed, 0.0
        if state:
            self._restore(state)
        else:
            self._follow_plan()
            self.scene.seconds = ranks.broadcast(lambda: time.perf_counter() - began)
        self._publish()

    @property
    def n_samples(self) -> int:
        """How many samples have been trained."""
        return self._tally.n_samples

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
        return self._sampler.psnr

    @torch.enable_grad()
    def step(self) -> None:
        """Train on one batch.

        Raises:
            TrainingError: The loss has not been finite for many steps, which were skipped; or for
                long no ray has met anything.
        """
        began = time.perf_counter()
        field, plan, tally = self.scene.field, self._plan, self._tally
        self._follow_plan()
        n_tiles = plan.batch_size_at(tally.maturity) / max(2, tally.samples_per_ray) / TAPE_TILE
        n_rays = TAPE_TILE * (int(n_tiles / self._ranks.size) + 1)
        tally.n_rays += n_rays * self._ranks.size
        footprint = plan.footprint_at(self._sampler.n_pixels / tally.n_rays)
        batch = self._sampler.draw(n_rays, footprint=footprint)
        rendered = field(
            batch.origins, batch.directions, jitter=batch.jitter, sampling=plan.sampling
        )
        if self._exposure is not None:
            batch = self._exposure.correct(batch, rendered, self.n_steps, tally.maturity)
        loss = self._sampler.loss(
            batch,
            rendered,
            distortion_weight=plan.distortion_weight_at(self.n_steps),
            depth_weight=plan.depth_weight,
        )
        if weight := plan.nearness_weight_at(tally.maturity):
            loss = loss.add(self._free_space.nearness(batch, rendered), alpha=weight)
        if self._descend(loss, n_rays) and self._refiner is not None:
            self._refiner.observe(batch, rendered, self.n_steps, tally.maturity)

        self._publish()
        self.scene.step += 1
        if self.n_steps == tally.next_update:
            self._update_occupancy()
        if self._ranks.size == 1:
            self.scene.seconds += time.perf_counter() - began
        else:  # Schedules follow the time, so all go by the first rank's, told in the next step.
            self._untold_seconds = time.perf_counter() - began

    def state_dict(self) -> dict[str, Any]:
        """Tensors, which are not copied, and plain values: all that the next steps depend on.

        Trainers that work together must all call it after the same step.
        """
        weights = enumerate(self.scene.field.weights())
        return {
            "config": asdict(self.config),
            "bounds": asdict(self.scene.bounds),
            "tally": asdict(self._tally),
            "spent": [self.n_steps, self.seconds],
            "optimizer": {str(k): dict(self._optimizer.state[tensor]) for k, tensor in weights},
            **{name: part.state_dict() for name, part in self._parts().items()},
        }

    def _descend(self, loss: Tensor, n_rays: int) -> bool:
        """Update the weights by all ranks' losses, unless one is not finite. Says if it did."""
        field, tally, ranks = self.scene.field, self._tally, self._ranks
        loss_value, weights = Readback(loss), field.weights()
        gradients = torch.autograd.grad(loss if ranks.size == 1 else loss * self._weight, weights)
        n_own = n_points(gradients[0])
        running = self._sampler.running_errors()
        losses, counts, seconds, *errors = ranks.all_gather_numbers(
            loss_value.get(), n_own or 0, self._untold_seconds, *running.take()
        )
        self.scene.seconds += seconds[0]
        running.count([sum(column) for column in errors])
        if not tally.is_finite(sum(losses), self.n_steps, self._plan.learning_rate):
            return False
        # The references' dense gradient does not tell, so there the batch keeps its rays.
        if n_own is not None:
            tally.count_samples(int(sum(counts)), n_rays * ranks.size)
            tally.check_not_empty(self.n_steps)
        summed = sum_gradients(ranks, field.grid, gradients, int(max(counts)))
        for tensor, gradient in zip(weights, summed, strict=True):
            tensor.grad = gradient
        self._optimizer.step()
        for tensor in weights:
            tensor.grad = None
        return True

    def _restore(self, state: dict[str, Any]) -> None:
        self.scene.step, self.scene.seconds = state["spent"]
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        moments = {int(k): entry for k, entry in state["optimizer"].items() if entry}
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})

    def _parts(self) -> dict[str, Any]:
        parts = {"field": self.scene.field, "sampler": self._sampler}
        optional = {"refiner": self._refiner, "exposure": self._exposure}
        return parts | {name: part for name, part in optional.items() if part is not None}

    def _publish(self) -> None:
        if self._refiner is not None:
            self.scene.cameras = self._refiner.cameras
        if self._exposure is not None:
            self.scene.gains = self._exposure.gains

    def _follow_plan(self) -> None:
        field, step, progress = self.scene.field, self.n_steps, self.progress
        maturity = self._tally.maturity = max(self._tally.maturity, progress)
        field.step = self._plan.march_step_at(step, maturity)
        field.grid.n_active_levels = self._plan.n_levels_at(maturity)
        table_group, network_group = self._optimizer.param_groups
        table_group["lr"] = self._plan.rate_at(step, progress)
        network_group["lr"] = _NETWORK_RATE * table_group["lr"]

    def _update_occupancy(self) -> None:
        field, grid = self.scene.field, self.scene.field.occupancy
        maturity = max(self._tally.maturity, self.progress)
        if grid.resolution < self._plan.occupancy_resolution_at(self.n_steps, maturity):
            grid.subdivide()
        # A surface that fills little of a large cell escapes many probes, so those empty slowly.
        fine = grid.resolution > 128
        grid.update(
            shared_density(self._ranks, field),
            threshold=self._plan.threshold_at(self.n_steps),
            decay=0.35 if fine else 0.7,
            margin=int(not grid.contracted and maturity < 0.2),
            explore=1 / 256 if fine else 1 / 32,
            seed=self._seed * 1_000_003 + self.n_steps,
        )
        self._tally.next_update += min(self._plan.occupancy_period, int(0.4 * self.n_steps))
