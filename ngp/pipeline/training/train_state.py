"""The counts that one training step hands to the next, and their signs of a run gone wrong."""

import math
from dataclasses import asdict, dataclass
from typing import Any, Self

from ngp.errors import TrainingError

_MAX_BAD_STEPS = 20
_STORED_AS = {"budget": "effort", "peak_progress": "maturity"}


@dataclass
class TrainState:
    """Plain numbers, so that a run can store them and go on.

    Attributes:
        budget: The size of the budget that the run was planned for.
        peak_progress: The most so far. Detail follows it, so that a larger budget undoes none.
        next_update: The step after which the occupancy grid is due.
    """

    budget: float
    peak_progress: float = 0.0
    next_update: int = 32
    n_rays: int = 0
    n_samples: int = 0
    samples_per_ray: float = 32.0
    n_bad_steps: int = 0
    n_empty_steps: int = 0

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        return cls(**{name: stored[_STORED_AS.get(name, name)] for name in cls.__annotations__})

    def stored(self) -> dict[str, Any]:
        return {_STORED_AS.get(name, name): value for name, value in asdict(self).items()}

    def is_finite(self, loss: float, step: int, learning_rate: float) -> bool:
        self.n_bad_steps = 0 if math.isfinite(loss) else self.n_bad_steps + 1
        if self.n_bad_steps >= _MAX_BAD_STEPS:
            raise TrainingError(
                f"The loss has not been finite since step {step + 1 - _MAX_BAD_STEPS}. "
                f"Train again with a learning_rate below {learning_rate:.3g}."
            )
        return self.n_bad_steps == 0

    def count_samples(self, n_samples: int, n_rays: int) -> None:
        self.n_samples += n_samples
        self.samples_per_ray += 0.2 * (n_samples / n_rays - self.samples_per_ray)
        self.n_empty_steps = 0 if n_samples else self.n_empty_steps + 1

    def check_not_empty(self, n_steps: int) -> None:
        """Raise if the last quarter of a run's `n_steps` so far has met nothing."""
        if self.n_empty_steps >= max(_MAX_BAD_STEPS, n_steps / 4):
            raise TrainingError(
                f"No ray has met the scene for {self.n_empty_steps} steps. Check that the photos "
                "show something, and that the poses face it."
            )
