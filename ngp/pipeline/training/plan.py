"""How the settings left open follow from the budget and the scene, and change as a run goes on."""

import math
from dataclasses import asdict, dataclass, replace

import torch

from ngp.fields import FieldConfig
from ngp.ops import current_backend
from ngp.pipeline.bundled import PRESETS
from ngp.pipeline.training.config import ModelConfig, TrainConfig, given_settings
from ngp.pipeline.training.config_file import read_config
from ngp.volume import Sampling

# A budget of effort 1, in either unit.
_UNIT_CORE_SECONDS = 60
_UNIT_STEPS = 1300
_MAX_EFFORT = 100  # beyond this, a larger budget buys only more steps
_CORES_PER_MULTIPROCESSOR = 2  # a guess from the estimate in docs/gpu.md


@dataclass(frozen=True)
class Plan:
    """A `TrainConfig` with nothing left open, and the schedules that lead up to its values.

    The schedules take the number of steps so far, and the `progress` through the budget, 0 to 1.
    """

    model: FieldConfig
    learning_rate: float
    batch_size: int
    march_steps: int
    occupancy_resolution: int
    occupancy_period: int  # steps between updates, once the run is under way
    distortion_weight: float
    nearness_weight: float
    depth_weight: float
    fit_exposure: bool
    table_decay: float
    network_decay: float
    sampling: Sampling
    contracted: bool

    def as_config(self) -> TrainConfig:
        settings = {key: getattr(self, key) for key in vars(TrainConfig())}
        settings["model"] = ModelConfig(**asdict(self.model))
        return TrainConfig(**settings)

    def rate_at(self, step: int, progress: float) -> float:
        warm_up, cool_down = min(1, (step + 1) / 20), min(1, (1 - progress) / 0.4)
        return self.learning_rate * warm_up * (0.02 + 0.98 * cool_down)

    def batch_size_at(self, progress: float) -> float:
        """Batches start small: early on, many steps are worth more than exact ones."""
        return self.batch_size * min(1, 0.25 + 1.25 * progress)

    def march_step_at(self, step: int, progress: float) -> float:
        """Steps start long: what is learned goes by the number of rays more than of samples."""
        by_budget = self.march_steps * 0.3 ** max(0, 1 - progress / 0.9)
        while_all_is_fog = 24 * 2 ** min(step / 96, 16)
        return 2 / max(4, min(by_budget, while_all_is_fog))

    def footprint_at(self, n_pixels_per_ray: float) -> int:
        """Until rays have covered a whole room, its detail is noise, so targets are blurred."""
        return min(6, max(1, round(0.4 * math.sqrt(n_pixels_per_ray)))) if self.contracted else 1

    def occupancy_resolution_at(self, step: int, progress: float) -> float:
        """Cells shrink with the march's step. Probing them is dear until the first fog is gone."""
        n_steps_across = (4 if self.contracted else 2) / self.march_step_at(step, progress)
        return min(self.occupancy_resolution, n_steps_across, 64 * 2 ** (step // 300))

    def n_levels_at(self, progress: float) -> int:
        """Without silhouettes the shape takes long to find, and till then fine levels only cost."""
        share = min(1, 0.63 + 0.62 * progress) if self.contracted else 1
        return max(1, int(share * self.model.n_levels))

    def distortion_weight_at(self, step: int) -> float:
        """The distortion loss waits for some structure: on the first fog it would build walls."""
        return self.distortion_weight * min(1, step / 300)

    def nearness_weight_at(self, progress: float) -> float:
        """Floaters form early. Later, what is really close to a camera must get its say."""
        return self.nearness_weight * max(0.25, 1 - progress / 0.8)

    def threshold_at(self, step: int) -> float:
        """What is pruned stops learning, so pruning starts gently."""
        return (1.5 if self.contracted else 3.0) * min(1, step / 400)


def fit_to_device(
    config: TrainConfig, device: torch.device, n_ranks: int = 1
) -> tuple[TrainConfig, int]:
    """The settings to plan from, and how many CPU cores the device is worth."""
    if device.type != "cuda" or current_backend(device) != "cuda":
        return config, torch.get_num_threads()
    preset = read_config(TrainConfig, PRESETS / "gpu.toml")
    if preset.batch_size:  # It fills one GPU.
        preset = replace(preset, batch_size=min(n_ranks * preset.batch_size, 2**24))
    given = given_settings(config)
    given["model"] = replace(preset.model, **given_settings(config.model))
    n_multiprocessors = torch.cuda.get_device_properties(device).multi_processor_count
    return replace(preset, **given), _CORES_PER_MULTIPROCESSOR * n_multiprocessors


def effort_of(seconds: float, steps: float, n_threads: int) -> float:
    """The size of a budget, with 1 for half a minute on two cores. Either limit may be infinite."""
    return min(seconds * n_threads / _UNIT_CORE_SECONDS, steps / _UNIT_STEPS, _MAX_EFFORT)


def make_plan(config: TrainConfig, effort: float, n_pixels_across: float, contracted: bool) -> Plan:
    """Settle what `config` leaves open, for a subject's cube that is `n_pixels_across` wide."""
    # A long run takes smaller steps and fewer shortcuts.
    haste = min(1.4, effort**-0.25)
    if contracted:
        affordable_cells, steps_per_cell = 560 * effort**0.35, 0.33 * haste**0.535
        distortion_weight = 0.013 * min(1, haste) ** 0.5
    else:
        affordable_cells, steps_per_cell = 700 * effort**0.2, 0.5 * haste**-0.35
        distortion_weight = 0.004 * min(1, haste)
    # Detail finer than the budget can train, or than the photos hold, only costs time.
    n_cells = max(32, min(affordable_cells, 1.6 * n_pixels_across))
    march_steps = config.march_steps or round(max(48, n_cells * steps_per_cell))
    log2_surface_cells = round(2 * math.log2(n_cells)) + 1
    model = FieldConfig(
        log2_table_size=min(18 + (effort > 3) + (effort > 12), log2_surface_cells),
        finest_resolution=round(n_cells * (2 if contracted else 1)),
        sample_width=64 if contracted or effort > 3 else 32,
        half_table=True,
    )
    nearest_power = 2 ** round(math.log2(march_steps))
    plan = Plan(
        model=config.model.over(model),
        learning_rate=0.05 * haste,
        batch_size=round(max(256, min(56_000 * effort**0.188, 64 * n_cells**1.5))),
        march_steps=march_steps,
        occupancy_resolution=min(max(32, nearest_power), 128 if contracted and effort < 3 else 256),
        occupancy_period=round(400 * max(1, effort) ** 0.3),
        distortion_weight=distortion_weight,
        nearness_weight=0.03 if contracted else 0.0,
        depth_weight=0.02,
        fit_exposure=contracted,
        table_decay=0.02 * min(1, haste) ** 2,
        network_decay=0.1,
        sampling=Sampling(0.04 * haste, 0.02 * haste, faint_period=16, min_gradient_density=0.1),
        contracted=contracted,
    )
    given = given_settings(config)
    given["model"] = plan.model
    return replace(plan, **given)
