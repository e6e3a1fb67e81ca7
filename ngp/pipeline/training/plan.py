"""How the settings left open follow from the budget and the scene, and change as a run goes on.

A budget is a multiple of half a minute on two cores. The constants were tuned together, for PSNR at
equal time on objects and real captures, and each says what it trades.
"""

import math
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

import torch

from ngp.fields import FieldConfig
from ngp.native.training import LossWeights
from ngp.ops import current_backend
from ngp.pipeline.bundled import PRESETS
from ngp.pipeline.training.config import ModelConfig, TrainConfig, given_settings
from ngp.pipeline.training.config_file import read_config
from ngp.volume import Sampling

_UNIT_CORE_SECONDS, _UNIT_STEPS = 60, 2600  # a budget of 1
_MAX_BUDGET = 100  # Beyond this, a larger one buys only more steps.
_CORES_PER_MULTIPROCESSOR = 2  # a guess from the estimate in docs/performance.md
# Rates and pruning thresholds fall with this power of the budget, as a long run can afford.
_RATE_POWER, _MAX_RATE_SCALE = -0.25, 1.4

_WARM_UP_STEPS = 20
_COOL_DOWN, _LAST_RATE = 0.7, 0.02  # The last part of a run averages that noise out.
_TABLE_DECAY, _NETWORK_DECAY = 0.02, 0.1  # They clear what few rays see, and soften detail.
_BATCH_POWER = 0.22  # of the budget
_FIRST_BATCH, _BATCH_GROWTH = 0.25, 1.25  # as a part of that, and its gain over the run
_LONG_BUDGET, _VERY_LONG_BUDGET = 3, 12
_BATCH_PER_DETAIL = 64  # times the cells across, to the 1.5. Small photos gain nothing from more.
_DEPTH_WEIGHT = 0.02
# Floaters form early. Later, what is really close to a camera must get its say.
_NEARNESS_FADE, _LAST_NEARNESS = 0.8, 0.25
# Every so many rays keep their faint samples, and density that should rise has the gradient of at
# least this much. Both cost time, and let pruned parts come back.
_FAINT_PERIOD, _MIN_GRADIENT_DENSITY = 16, 0.1

_CELLS_PER_PIXEL = 1.6  # Finer cells find nothing more in the photos.
_FIRST_MARCH, _MARCH_RAMP = 0.3, 0.9  # a part of the march's steps, and when it has them all
_FOG_STEPS, _FOG_DOUBLING = 24, 96  # While all is fog every step is a sample, so there are few.
_FOOTPRINT = 0.4  # More blur finds the shape sooner, and the detail later.
_FIRST_LEVELS, _LEVEL_GROWTH = 0.63, 0.62  # as a part of all, and its gain over the run
_OCCUPANCY_PERIOD, _PERIOD_POWER = 600, 0.3  # Updates take time, and stale cells take samples.
_SETTLING_STEPS = 300  # until the first fog is gone
_PRUNING_STEPS = 400
_FIELD_FIRST = 0.25  # till when a backdrop learns only where it surely shows


class _Tuning(NamedTuple):
    """What differs between the kinds of capture."""

    n_cells: float  # across the cube at a budget of 1: more are sharper, and need more rays
    cells_power: float  # of the budget
    steps_per_cell: float  # More resolve thin parts, and leave fewer rays for a batch.
    steps_power: float  # of the rate's scale
    distortion_weight: float  # Higher gives harder surfaces, fewer samples, and blurrier detail.
    distortion_power: float
    nearness_weight: float  # Higher clears floaters, and pushes blank floors away.
    threshold: float  # the density of an empty cell: higher is faster, and loses faint parts
    learning_rate: float  # Higher learns sooner, and leaves more noise and floaters.
    min_transmittance: float  # Lower gives harder surfaces, and in a room more floaters.
    min_alpha: float  # of a sample that is trained: higher is faster, and leaves floaters
    batch_size: int  # at a budget of 1: larger gives fewer and more exact updates


_OBJECT = _Tuning(
    700,
    0.2,
    0.5,
    -0.35,
    0.004,
    1,
    nearness_weight=0.0,
    threshold=3.0,
    learning_rate=0.05,
    min_transmittance=0.008,
    min_alpha=0.025,
    batch_size=45_000,
)
_UNBOUNDED = _Tuning(
    560,
    0.35,
    0.33,
    0.535,
    0.013,
    0.5,
    nearness_weight=0.03,
    threshold=3.0,
    learning_rate=0.07,
    min_transmittance=0.008,
    min_alpha=0.025,
    batch_size=40_000,
)

# Its surfaces fill little of its cube, so it can afford finer cells than steps. Few photos see
# each of them, so it learns and prunes with more care.
_WALK = _UNBOUNDED._replace(
    n_cells=1400,
    steps_per_cell=0.18,
    threshold=1.5,
    learning_rate=0.05,
    min_transmittance=0.04,
    min_alpha=0.02,
)
_BEFORE_BACKDROP = _OBJECT._replace(nearness_weight=0.005)
_TUNINGS = {"object": _OBJECT, "backdrop": _BEFORE_BACKDROP, "subject": _UNBOUNDED, "walk": _WALK}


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
    threshold: float
    sampling: Sampling
    contracted: bool

    def as_config(self) -> TrainConfig:
        settings = {key: getattr(self, key) for key in vars(TrainConfig())}
        settings["model"] = ModelConfig(**asdict(self.model))
        return TrainConfig(**settings)

    def rate_at(self, step: int, progress: float) -> float:
        warm_up, cool_down = (
            min(1, (step + 1) / _WARM_UP_STEPS),
            min(1, (1 - progress) / _COOL_DOWN),
        )
        return self.learning_rate * warm_up * (_LAST_RATE + (1 - _LAST_RATE) * cool_down)

    def batch_size_at(self, progress: float) -> float:
        """Batches start small: early on, many steps are worth more than exact ones."""
        return self.batch_size * min(1, _FIRST_BATCH + _BATCH_GROWTH * progress)

    def march_step_at(self, step: int, progress: float) -> float:
        """Steps start long: what is learned goes by the number of rays more than of samples."""
        by_budget = self.march_steps * _FIRST_MARCH ** max(0, 1 - progress / _MARCH_RAMP)
        while_all_is_fog = _FOG_STEPS * 2 ** min(step / _FOG_DOUBLING, 16)
        return 2 / max(4, min(by_budget, while_all_is_fog))

    def blurred_pixels(self, n_pixels: int) -> float:
        """Until rays have covered a whole room, its detail is noise, so targets are blurred."""
        return _FOOTPRINT**2 * n_pixels if self.contracted else 0.0

    def occupancy_resolution_at(self, step: int, progress: float) -> float:
        """Cells shrink with the march's step. Probing them is dear until the first fog is gone."""
        n_steps_across = (4 if self.contracted else 2) / self.march_step_at(step, progress)
        return min(self.occupancy_resolution, n_steps_across, 64 * 2 ** (step // _SETTLING_STEPS))

    def n_levels_at(self, progress: float) -> int:
        """Without silhouettes the shape takes long to find, and till then fine levels only cost."""
        share = min(1, _FIRST_LEVELS + _LEVEL_GROWTH * progress) if self.contracted else 1
        return max(1, int(share * self.model.n_levels))

    def loss_weights_at(self, step: int, progress: float) -> LossWeights:
        return LossWeights(
            # It waits for some structure: on the first fog it would build walls.
            self.distortion_weight * min(1, step / _SETTLING_STEPS),
            self.nearness_weight * max(_LAST_NEARNESS, 1 - progress / _NEARNESS_FADE),
            self.depth_weight,
            field_first=progress < _FIELD_FIRST,
        )

    def threshold_at(self, step: int) -> float:
        """What is pruned stops learning, so pruning starts gently."""
        return self.threshold * min(1, step / _PRUNING_STEPS)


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


def budget_of(seconds: float, steps: float, n_threads: int) -> float:
    """Either limit may be infinite."""
    return min(seconds * n_threads / _UNIT_CORE_SECONDS, steps / _UNIT_STEPS, _MAX_BUDGET)


def make_plan(config: TrainConfig, budget: float, n_pixels_across: float, kind: str) -> Plan:
    """Settle what `config` leaves open, for a `Capture` of this kind and detail."""
    tuning, contracted = _TUNINGS[kind], kind in ("subject", "walk")
    scale = min(_MAX_RATE_SCALE, budget**_RATE_POWER)
    # Detail finer than the budget can train, or than the photos hold, only costs time.
    affordable_cells = tuning.n_cells * budget**tuning.cells_power
    n_cells = max(32, min(affordable_cells, _CELLS_PER_PIXEL * n_pixels_across))
    steps_per_cell = tuning.steps_per_cell * scale**tuning.steps_power
    march_steps = config.march_steps or round(max(48, n_cells * steps_per_cell))
    log2_surface_cells = round(2 * math.log2(n_cells)) + 1
    # Larger tables and networks miss the cache, and pay only in a long run.
    is_long = budget > _LONG_BUDGET
    model = FieldConfig(
        log2_table_size=min(18 + is_long + (budget > _VERY_LONG_BUDGET), log2_surface_cells),
        finest_resolution=round(n_cells * (2 if contracted else 1)),
        sample_width=64 if is_long else 32,
        n_ray_layers=1 if contracted and not is_long else 2,
        half_table=True,
    )
    nearest_power = 2 ** round(math.log2(march_steps))
    batch_size = min(tuning.batch_size * budget**_BATCH_POWER, _BATCH_PER_DETAIL * n_cells**1.5)
    plan = Plan(
        model=config.model.over(model),
        learning_rate=tuning.learning_rate * scale,
        batch_size=round(max(256, batch_size)),
        march_steps=march_steps,
        occupancy_resolution=min(
            max(32, nearest_power), 128 if contracted and not is_long else 256
        ),
        occupancy_period=round(_OCCUPANCY_PERIOD * max(1, budget) ** _PERIOD_POWER),
        distortion_weight=tuning.distortion_weight * min(1, scale) ** tuning.distortion_power,
        nearness_weight=tuning.nearness_weight,
        depth_weight=_DEPTH_WEIGHT,
        fit_exposure=kind != "object",
        table_decay=_TABLE_DECAY * min(1, scale) ** 2,
        network_decay=_NETWORK_DECAY,
        threshold=tuning.threshold,
        sampling=Sampling(
            tuning.min_transmittance * scale,
            tuning.min_alpha * scale,
            faint_period=_FAINT_PERIOD,
            min_gradient_density=_MIN_GRADIENT_DENSITY,
        ),
        contracted=contracted,
    )
    given = given_settings(config)
    given["model"] = plan.model
    return replace(plan, **given)
