"""The counts that one training step hands to the next, and their signs of a run gone wrong."""

import math
from typing import Any

import torch
from torch import Tensor

from ngp.errors import TrainingError
from ngp.native.training import count_names, counts_of
from ngp.ops.training.count_step import count_step

FIRST_ERROR = 0.1  # of a patch that holds anything, until a ray has been there
_FIRST_SAMPLES_PER_RAY = 32.0
_MAX_BAD_STEPS = 20
_MEANS = "mean_error", "mean_square", "n_scored"
_TOTALS = "n_rays", "n_samples", "samples_per_ray", "n_bad_steps", "n_empty_steps"


class Counts:
    """The struct Counts of include/count_step.h, on a device. Reading it waits for a GPU.

    Attributes:
        row: Its float64 members. `counts[name]` is a view of one.
    """

    def __init__(self, device: torch.device) -> None:
        first = {"samples_per_ray": _FIRST_SAMPLES_PER_RAY, "mean_error": FIRST_ERROR}
        self.row = counts_of(device, mean_square=1.0, **first)
        self.size_next(0.0, 0.0)

    def __getitem__(self, name: str) -> Tensor:
        return self.row[count_names().index(name)]

    def read(self) -> dict[str, float]:
        return dict(zip(count_names(), self.row.tolist(), strict=True))

    @property
    def psnr(self) -> float:
        return -10 * math.log10(max(self.read()["mean_square"], 1e-12))

    def size_next(self, batch_size: float, blurred_pixels: float, n_ranks: int = 1) -> None:
        """Work out the next batch's arguments afresh."""
        zeros = self.row.new_zeros(3, dtype=torch.float32)
        count_step(self.row, 0, n_ranks, batch_size, blurred_pixels, zeros[0], None, zeros)

    def means(self) -> list[float]:
        """The running means, as a sampler stores them."""
        values = self.read()
        return [values[name] for name in _MEANS]

    def totals(self) -> dict[str, float]:
        """The others, as a trainer stores them."""
        values = self.read()
        return {key: values[key] if "per" in key else int(values[key]) for key in _TOTALS}

    def restore_means(self, means: list[float]) -> None:
        self.restore(dict(zip(_MEANS, means, strict=True)))

    def restore(self, stored: dict[str, Any]) -> None:
        """Take over those that are named, as by `totals`."""
        self.row.copy_(counts_of(self.row.device, **self.read() | stored))
        self.size_next(0.0, 0.0)

    def check(self, n_steps: int, learning_rate: float) -> None:
        """Raise if the last of `n_steps` had no finite loss, or their last quarter no sample."""
        counts = self.read()
        if (n_bad := int(counts["n_bad_steps"])) >= _MAX_BAD_STEPS:
            raise TrainingError(
                f"The loss has not been finite since step {n_steps - n_bad}. "
                f"Train again with a learning_rate below {learning_rate:.3g}."
            )
        if (n_empty := int(counts["n_empty_steps"])) >= max(_MAX_BAD_STEPS, n_steps / 4):
            raise TrainingError(
                f"No ray has met the scene for {n_empty} steps. Check that the photos show "
                "something, and that the poses face it."
            )
