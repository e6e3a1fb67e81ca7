"""The settings of a training run."""

from dataclasses import dataclass, field

from ngp.fields import FieldConfig


@dataclass(frozen=True)
class TrainConfig:
    model: FieldConfig = field(default_factory=FieldConfig)
    learning_rate: float = 0.02
