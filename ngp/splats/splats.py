"""A set of 3D Gaussians, with the parameters of the 3DGS PLY layout."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Any

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.ops.checks import check_device, check_floats

MAX_DEGREE = 3
# The harmonic of degree 0, a constant.
DC = 0.5 / math.sqrt(math.pi)


@dataclass(frozen=True, eq=False, repr=False)
class Splats:
    """N Gaussians, as tensors on one device. It holds them as given, and never writes into them.

    Gradients reach all five. A splat with a value that is not finite is not drawn, but for a log
    scale of minus infinity, which makes it flat.

    Attributes:
        positions: [N, 3] centres. Keep them float64 if they are far from the origin.
        log_scales: [N, 3] logarithms of the standard deviations along each splat's own axes.
        rotations: [N, 4] quaternions (w, x, y, z) of any length, from those axes to the world's.
        opacity_logits: [N], whose sigmoid is the opacity at the centre.
        harmonics: [N, K, 3] coefficients of red, green and blue, with K = 1, 4, 9 or 16. The
            colour, in display sRGB, is 0.5 plus their sum in the direction from the camera to the
            centre, and at least 0.
    """

    positions: Tensor
    log_scales: Tensor
    rotations: Tensor
    opacity_logits: Tensor
    harmonics: Tensor

    def __post_init__(self) -> None:
        check_floats("positions", self.positions, (None, 3))
        for name, shape in (
            ("log_scales", (3,)),
            ("rotations", (4,)),
            ("opacity_logits", ()),
            ("harmonics", (None, 3)),
        ):
            check_floats(name, getattr(self, name), (len(self), *shape))
            check_device(name, getattr(self, name), self.positions)
        if self.harmonics.shape[1] not in [(degree + 1) ** 2 for degree in range(MAX_DEGREE + 1)]:
            raise InputError(
                f"harmonics must have shape [N, 1, 4, 9 or 16, 3], got {list(self.harmonics.shape)}"
            )

    @classmethod
    def from_points(
        cls, positions: Tensor, colors: Tensor, scales: Tensor | float, *, opacity: float = 0.9
    ) -> "Splats":
        """Round splats at `positions` [N, 3], of `colors` [N, 3] and deviations `scales` [N]."""
        check_floats("positions", positions, (None, 3))
        check_floats("colors", colors, (len(positions), 3))
        if not 0 < opacity < 1:
            raise InputError(f"opacity must lie between 0 and 1, got {opacity}")
        ones = colors.new_ones(len(positions), dtype=torch.float32)
        return cls(
            positions,
            (ones * scales).log()[:, None].repeat(1, 3),
            ones[:, None] * ones.new_tensor([1, 0, 0, 0]),
            ones * math.log(opacity / (1 - opacity)),
            (colors[:, None].float() - 0.5) / DC,
        )

    @classmethod
    def concatenate(cls, parts: Iterable["Splats"]) -> "Splats":
        """The splats of all `parts`, in order, at the highest degree among them."""
        if not (parts := list(parts)):
            raise InputError("expected at least one Splats, got none")
        degree = max(part.degree for part in parts)
        columns = zip(*(tensors_of(part.with_degree(degree)) for part in parts), strict=True)
        return cls(*map(torch.cat, columns))

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: slice | Tensor) -> "Splats":
        """Those that a slice, a mask [N] or indices [M] choose."""
        return Splats(*(tensor[index] for tensor in tensors_of(self)))

    def __repr__(self) -> str:
        return f"Splats(n={len(self)}, degree={self.degree})"

    @property
    def degree(self) -> int:
        """The highest band of the harmonics, from 0 to 3."""
        return math.isqrt(self.harmonics.shape[1]) - 1

    @property
    def opacities(self) -> Tensor:
        """[N], from 0 to 1."""
        return self.opacity_logits.sigmoid()

    @property
    def colors(self) -> Tensor:
        """[N, 3]: the mean colour over all directions, not clamped."""
        return 0.5 + DC * self.harmonics[:, 0]

    def with_degree(self, degree: int) -> "Splats":
        """With the harmonics cut off after that band, or filled up to it with zeros."""
        if degree not in range(MAX_DEGREE + 1):
            raise InputError(f"degree must be 0, 1, 2 or 3, got {degree!r}")
        extra = (degree + 1) ** 2 - self.harmonics.shape[1]
        return self.replace(harmonics=torch.nn.functional.pad(self.harmonics, (0, 0, 0, extra)))

    def replace(self, **changes: Any) -> "Splats":
        """Splats that share all that is not named: `splats.replace(positions=moved)`."""
        return replace(self, **changes)

    def to(self, device: torch.device | str) -> "Splats":
        return Splats(*(tensor.to(device) for tensor in tensors_of(self)))


def tensors_of(splats: Splats) -> tuple[Tensor, ...]:
    """In the constructor's order."""
    return tuple(getattr(splats, member.name) for member in fields(splats))
