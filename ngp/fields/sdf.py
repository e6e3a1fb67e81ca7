"""A shape as the signed distance to its surface, which is negative inside."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from ngp.errors import InputError
from ngp.fields.fitting import fit
from ngp.nn import FusedMLP, HashGrid
from ngp.ops.checks import as_input, check_integer
from ngp.volume import intersect_boxes

_ERROR_FLOOR = 0.01  # of the box's side. Errors count relative to the distance plus this.


class SignedDistanceField(nn.Module):
    """Maps points [..., 3] in a box to distances [...], both in the box's own units.

    Args:
        box: [2, 3], the lower and upper corner.
        resolution: Cells along the box at the finest level.
        log2_table_size: As in `HashGrid`.
    """

    def __init__(
        self, box: Tensor | list[list[float]], resolution: int = 256, *, log2_table_size: int = 17
    ) -> None:
        super().__init__()
        self.grid = HashGrid(
            log2_table_size=log2_table_size,
            base_resolution=min(8, resolution),
            finest_resolution=resolution,
            box=box,
            sparse_gradient=True,
        )
        self.mlp = FusedMLP(self.grid.n_outputs, 1, bias=True)

    @property
    def box(self) -> Tensor:
        """[2, 3] float64."""
        return self.grid.get_buffer("box")

    def forward(self, points: Tensor) -> Tensor:
        return self.mlp(self.grid(points))[..., 0] * self._side()

    def slopes(self, points: Tensor) -> Tensor:
        """The gradient [..., 3] of the distance. It has gradients itself, unless those are off."""
        create_graph = torch.is_grad_enabled()
        with torch.enable_grad():
            points = points if points.requires_grad else points.detach().requires_grad_()
            return torch.autograd.grad(self(points).sum(), points, create_graph=create_graph)[0]

    def fit(
        self,
        points: Tensor,
        distances: Tensor,
        *,
        seconds: float | None = None,
        steps: int | None = None,
        batch_size: int = 1 << 14,
        eikonal_weight: float = 0.0,
    ) -> list[float]:
        """Learn `distances` [N] at `points` [N, 3], and return each step's loss.

        `eikonal_weight` pulls the slope's length towards 1, on an eighth of each batch.
        """
        points = as_input("points", points, (None, 3), self.mlp.weights, keep_double=True).detach()
        distances = as_input("distances", distances, points.shape[:1], self.mlp.weights).detach()
        if not len(points):
            raise InputError("there are no points to fit")

        def loss_of_batch() -> Tensor:
            picks = torch.randint(len(points), (batch_size,), device=points.device)
            x, targets = points.index_select(0, picks), distances[picks]
            scales = targets.abs() + _ERROR_FLOOR * self._side()
            loss = ((self(x) - targets).abs() / scales).mean()
            if eikonal_weight:
                loss = loss + eikonal_weight * (self.slopes(x[::8]).norm(dim=1) - 1).square().mean()
            return loss

        return fit(self, loss_of_batch, seconds, steps)

    @torch.no_grad()
    def sample(self, resolution: int) -> Tensor:
        """Distances [n, n, n], indexed [x, y, z], from corner to corner of the box."""
        n = check_integer("resolution", resolution, 2, 2048)
        parts = torch.linspace(0, 1, n, dtype=self.box.dtype, device=self.box.device)
        xs, ys, zs = self.box[0].lerp(self.box[1], parts[:, None]).unbind(1)
        return torch.stack([self(torch.cartesian_prod(x, ys, zs)).view(n, n) for x in xs.split(1)])

    def _side(self) -> Tensor:
        return (self.box[1] - self.box[0]).amax().float()


@torch.no_grad()
def sphere_trace(
    distance_at: Callable[[Tensor], Tensor],
    origins: Tensor,
    directions: Tensor,
    box: Tensor,
    *,
    tolerance: float = 1e-4,
    max_steps: int = 128,
) -> Tensor:
    """How far [R] rays go until they first meet a surface in `box` [2, 3]; infinity if they do not.

    Args:
        distance_at: Maps points [N, 3] to signed distances [N].
        origins: [R, 3].
        directions: [R, 3] of unit length.
        tolerance: How close counts as met, as a part of the box's longest side.
        max_steps: A ray that is still on its way after so many is grazing, and counts as met.
    """
    enters, leaves = (t[:, 0] for t in intersect_boxes(origins, directions, box.reshape(1, -1)))
    enters, close = enters.clamp_min(0), tolerance * (box[1] - box[0]).amax()
    depths, missed = enters.clone(), ~((enters < leaves) & leaves.isfinite())
    rays = (~missed).nonzero()[:, 0]
    for _ in range(max_steps):
        if not len(rays):
            break
        gaps = distance_at(origins[rays] + depths[rays, None] * directions[rays]).reshape(len(rays))
        depths[rays] += gaps  # A learned distance may overshoot, and then leads back.
        missed[rays] = ~(depths[rays] < leaves[rays])
        rays = rays[(gaps.abs() > close) & ~missed[rays] & (depths[rays] > enters[rays])]
    return depths.maximum(enters).masked_fill(missed, torch.inf)
