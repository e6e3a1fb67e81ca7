"""The encoding of directions."""

from torch import Tensor, nn

from ngp.ops.checks import as_rows, check_integer
from ngp.ops.network.spherical_harmonics import spherical_harmonics


class SphericalHarmonics(nn.Module):
    """Maps unit directions [..., 3], which get gradients, to [..., degree^2].

    These are the real orthonormal harmonics of the bands l < `degree` <= 8, with the
    Condon-Shortley sign, at index l^2 + l + m. Directions are not normalised.
    """

    def __init__(self, degree: int = 4) -> None:
        super().__init__()
        self.degree = check_integer("degree", degree, 1, 8)

    @property
    def n_outputs(self) -> int:
        return self.degree**2

    def forward(self, directions: Tensor) -> Tensor:
        values = spherical_harmonics(self.degree, as_rows("directions", directions, 3, directions))
        return (
            values if directions.ndim == 2 else values.view(*directions.shape[:-1], self.n_outputs)
        )

    def extra_repr(self) -> str:
        return f"degree={self.degree}"
