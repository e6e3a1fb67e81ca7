"""How many splats a budget can fit, and how the fit changes as it goes on."""

import math
from dataclasses import dataclass

import torch

from ngp.native.splats import SplatRule
from ngp.pipeline.training.config import TrainConfig
from ngp.pipeline.training.plan import fit_to_device

_UNIT_CORE_SECONDS, _UNIT_STEPS = 240, 3000  # a budget of 1
_N_SPLATS, _SPLATS_POWER = 220_000, 0.6  # More splats are sharper, and leave fewer steps.
_PIXELS_PER_SPLAT = 70  # of all pictures. With fewer, splats learn each one by heart.
_MOST_PIXELS_PER_SPLAT = 4  # of one picture. More only cost time.
_FEWEST_SPLATS = 2000  # Smaller counts cut the splats, and not the pictures.
_RENDERS = 120  # of the field, at a budget of 1
_ENOUGH_VIEWS = 100  # Novel views make up for fewer photos.
_SHELL_SPLATS, _SHELL_SHARE = 3000, 0.1

_SEED_SHARE = 0.3
_GROWN = 0.65  # when the splats have their full number
_N_ROUNDS = 14  # of pruning and splitting till then
# Till when pictures of so many pixels have half their side.
_COARSE, _SMALLEST_COARSE = 0.32, 128**2
_VIEWS_FOR_DEGREE = (4, 30, 60)  # With fewer, a band would only tell the pictures apart.

# The rates at the start and at the end.
_FIRST_RULE = SplatRule(
    position_rate=0.1,
    scale_rate=0.03,
    rotation_rate=0.04,
    opacity_rate=0.1,
    color_rate=0.03,
    harmonics_rate=0.006,
    beta1=0.8,
    beta2=0.99,
    epsilon=1e-3,
    area_cost=0.002,
    least_scale=0.03,
    most_scale=0.12,  # of a picture's side
)
_COOL_DOWN, _LAST_RATE = 0.75, 0.04
_RATE_POWER = -0.25  # of the budget


@dataclass(frozen=True)
class Plan:
    """The schedules take the `progress` through the budget, 0 to 1."""

    budget: float
    count: int  # the most that the caller allows

    @classmethod
    def of(cls, seconds: float, steps: float, count: int, device: torch.device) -> "Plan":
        """Either limit may be infinite."""
        n_cores = fit_to_device(TrainConfig(), device)[1]
        return cls(min(seconds * n_cores / _UNIT_CORE_SECONDS, steps / _UNIT_STEPS), count)

    @property
    def most_pixels(self) -> float:
        return _MOST_PIXELS_PER_SPLAT * max(self._affordable, _FEWEST_SPLATS)

    @property
    def most_renders(self) -> int:
        return max(12, round(_RENDERS * self.budget ** (1 - _SPLATS_POWER)))

    @property
    def n_shell(self) -> int:
        return min(_SHELL_SPLATS, int(_SHELL_SHARE * min(self.count, self._affordable)))

    def n_novel_views(self, n_views: int) -> int:
        return min(max(0, _ENOUGH_VIEWS - n_views), self.most_renders)

    def n_splats_at(self, progress: float, n_pixels: int) -> int:
        """Without the shell, for pictures that show the scene in `n_pixels` together."""
        wanted = max(min(self._affordable, n_pixels / _PIXELS_PER_SPLAT), _FEWEST_SPLATS)
        share = _SEED_SHARE ** max(0, 1 - progress / _GROWN)
        return math.ceil(share * min(wanted, self.count - self.n_shell))

    def round_at(self, progress: float) -> int:
        return int(_N_ROUNDS * min(1, progress / _GROWN))

    def factor_at(self, progress: float, n_pixels: float) -> int:
        """What the sides of pictures of `n_pixels` are divided by."""
        return 2 if progress < _COARSE and n_pixels >= _SMALLEST_COARSE else 1

    def degree_at(self, progress: float, n_views: int) -> int:
        highest = sum(n_views >= fewest for fewest in _VIEWS_FOR_DEGREE)
        return min(highest, 1 if progress < _COARSE else 3)

    def rule_at(self, progress: float) -> SplatRule:
        share = _LAST_RATE + (1 - _LAST_RATE) * min(1, (1 - progress) / _COOL_DOWN)
        share *= min(1.5, self.budget**_RATE_POWER)
        rates = {k: share * v for k, v in _FIRST_RULE._asdict().items() if k.endswith("_rate")}
        return _FIRST_RULE._replace(**rates)

    @property
    def _affordable(self) -> float:
        return float(_N_SPLATS * self.budget**_SPLATS_POWER)
