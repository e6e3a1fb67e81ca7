"""The settings of a training run."""

import math
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from ngp.errors import InputError
from ngp.fields import FieldConfig
from ngp.ops.checks import check_choice, check_integer


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """Sizes of the field, as in `ngp.fields.FieldConfig`. Those left at None follow the budget.

    Internal: `over`.
    """

    n_levels: int | None = None
    n_features: int | None = None
    log2_table_size: int | None = None
    base_resolution: int | None = None
    finest_resolution: int | None = None
    sample_width: int | None = None
    ray_width: int | None = None
    n_ray_layers: int | None = None
    half_table: bool | None = None

    def __post_init__(self) -> None:
        self.over(FieldConfig())

    def over(self, defaults: FieldConfig) -> FieldConfig:
        """`defaults`, with the sizes that are set here. An open resolution yields to a set one."""
        given = given_settings(self)
        base = self.base_resolution or min(
            defaults.base_resolution, self.finest_resolution or 2**24
        )
        ends = {"base_resolution": base, "finest_resolution": max(base, defaults.finest_resolution)}
        sizes: dict[str, Any] = ends | given
        return replace(defaults, **sizes)


@dataclass(frozen=True)
class TrainConfig:
    """Settings left at None follow the budget and the scene.

    Attributes:
        model: The sizes of the field.
        learning_rate: The hash table's, at its peak. The networks' is a fixed part of it.
        batch_size: Samples trained in a step, once the run is under way.
        march_steps: Steps across the subject's cube at the end of the run.
        occupancy_resolution: 32, 64, ... 512. The grid is refined up to this, as long as its
            cells stay larger than half a step.
        distortion_weight: Of the loss that pulls each ray's weight into one surface.
        nearness_weight: Of the loss against floaters, which holds rays to the depths that stereo
            allows. Cut-out objects have none.
        depth_weight: Of the loss that holds rays to the dataset's depth maps, if it has any.
        fit_exposure: Learn each photo's exposure and white balance. By default this is done unless
            the scene is a cut-out object.

    Internal: `from_dict`.
    """

    model: ModelConfig = field(default_factory=ModelConfig)
    _: KW_ONLY
    learning_rate: float | None = None
    batch_size: int | None = None
    march_steps: int | None = None
    occupancy_resolution: int | None = None
    distortion_weight: float | None = None
    nearness_weight: float | None = None
    depth_weight: float | None = None
    fit_exposure: bool | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.model, ModelConfig):
            raise TypeError(f"model must be ngp.ModelConfig, got {type(self.model).__name__}")
        if self.learning_rate is not None and not 0 < self.learning_rate < math.inf:
            raise InputError(f"learning_rate must be positive, got {self.learning_rate}")
        for name in ("distortion_weight", "nearness_weight", "depth_weight"):
            if not 0 <= (getattr(self, name) or 0) < math.inf:
                raise InputError(f"{name} must not be negative, got {getattr(self, name)}")
        if self.batch_size is not None:
            check_integer("batch_size", self.batch_size, 256, 2**24)
        if self.march_steps is not None:
            check_integer("march_steps", self.march_steps, 8, 8192)
        if self.occupancy_resolution is not None:
            check_choice("occupancy_resolution", self.occupancy_resolution, (32, 64, 128, 256, 512))

    @classmethod
    def from_dict(cls, settings: dict[str, Any]) -> "TrainConfig":
        """The inverse of `dataclasses.asdict`."""
        others = dict(settings)
        return cls(ModelConfig(**others.pop("model")), **others)


def given_settings(config: TrainConfig | ModelConfig) -> dict[str, Any]:
    """Those that are not left open."""
    return {key: value for key, value in vars(config).items() if value is not None}
