"""The grid that tells the marcher where there is nothing to sample."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from ngp.errors import InputError
from ngp.native.inputs import Volume
from ngp.ops.checks import check_device, check_integer
from ngp.ops.volume.occupancy import occupancy_clearance, occupancy_probes

_REACH = 24  # the longest leap, in cells
_FAR = 64.0  # where a contracted scene ends
_FORBIDDEN = -1.0
_MAX_DENSITY = 1e30
# However dense a cell was, it is remembered as at most this many thresholds, so it can soon empty.
_MEMORY_CAP = 12
_PROBES_AT_ONCE = {"cpu": 1 << 14, "cuda": 1 << 20}  # to stay in the cache; to fill the GPU
_MIN_STEP = 2.0**-14  # keeps a ray's phase exact in float32


class OccupancyGrid(nn.Module):
    """`resolution`^3 cells over the unit cube, indexed [x, y, z]. All start occupied.

    Args:
        resolution: A multiple of 4, up to 1024.
        contracted: Whether the unit cube holds all of space, or only [-1, 1]^3.

    Attributes:
        density: The largest density lately seen in each cell, or -1 where the cell is forbidden.
        clearance: uint8, how many cells away the nearest occupied one is.
        box: [2, 3], the corners of what is occupied, in the normalised frame.

    Internal: `density`, `clearance`, `box`, `restore`, `volume`.
    """

    density: Tensor
    clearance: Tensor
    box: Tensor

    def __init__(self, resolution: int = 128, *, contracted: bool = False) -> None:
        super().__init__()
        if check_integer("resolution", resolution, 4, 1024) % 4:
            raise InputError(f"resolution must be a multiple of 4, got {resolution}")
        self.contracted = contracted
        shape, extent = (resolution,) * 3, _FAR if contracted else 1.0
        self.register_buffer("density", torch.zeros(shape, dtype=torch.bfloat16))
        self.register_buffer("clearance", torch.zeros(shape, dtype=torch.uint8))
        self.register_buffer("box", torch.tensor([[-extent] * 3, [extent] * 3]))

    @property
    def resolution(self) -> int:
        return self.clearance.shape[0]

    @property
    def occupied(self) -> Tensor:
        """[G, G, G] bool. To change it, use `set_occupied`."""
        return self.clearance == 0

    @property
    def forbidden(self) -> Tensor:
        """[G, G, G] bool. To add to it, use `forbid`."""
        return self.density < 0

    def restore(self, occupied: Tensor, forbidden: Tensor) -> None:
        """Take over two stored masks. Occupied cells then last a few updates, as dense ones do."""
        self.set_occupied(occupied)
        self._check_mask("forbidden", forbidden)
        self.density.zero_().masked_fill_(occupied, _MAX_DENSITY).masked_fill_(
            forbidden, _FORBIDDEN
        )

    def set_occupied(self, occupied: Tensor, *, margin: int = 0) -> None:
        """Occupy the cells of `occupied` [G, G, G] bool, and those within `margin` cells of one."""
        self._check_mask("occupied", occupied)
        clearance = occupancy_clearance(occupied, _REACH)
        if check_integer("margin", margin, 0, _REACH - 1):
            clearance.clamp_min_(margin).sub_(margin)
        # New tensors, as a graph made before this call may still march through the old ones.
        self.clearance = clearance
        if not self.contracted:
            by_xy, by_yz = clearance.amin(dim=2), clearance.amin(dim=0)
            by_axis = torch.stack([by_xy.amin(dim=1), by_xy.amin(dim=0), by_yz.amin(dim=0)]) == 0
            low, high = by_axis.byte().argmax(dim=1), by_axis.flip(1).byte().argmax(dim=1)
            cells = torch.stack([low, self.resolution - high]).to(self.box)
            self.box = cells * (2 / self.resolution) - 1

    def forbid(self, cells: Tensor) -> None:
        """Empty `cells` [G, G, G] bool, and never take them to be dense again."""
        self._check_mask("cells", cells)
        self.density.masked_fill_(cells, _FORBIDDEN)
        self.set_occupied(self.occupied & ~cells)

    def subdivide(self) -> Self:
        """Double the resolution. Each cell hands its state to its eight children."""
        side = check_integer("twice the resolution", 2 * self.resolution, 4, 1024) // 2

        def doubled(cells: Tensor) -> Tensor:
            rows = torch.stack([cells, cells], dim=-1).view(side, 1, side, 1, 2 * side)
            return rows.expand(side, 2, side, 2, 2 * side).reshape((2 * side,) * 3)

        self.density, self.clearance = doubled(self.density), doubled(self.clearance)
        return self

    @torch.no_grad()
    def update(
        self,
        density_at: Callable[[Tensor], Tensor],
        *,
        threshold: float = 1.0,
        decay: float = 0.7,
        margin: int = 0,
        explore: float = 1 / 16,
        seed: int | None = None,
    ) -> None:
        """Probe a field at a random point in each of some cells, and occupy the dense ones.

        Args:
            density_at: Maps points [N, 3] of the unit cube to densities [N].
            threshold: Cells above it are dense. It yields to the mean of the probes if that is
                lower, so a thin field keeps samples to learn from.
            decay: What a probed cell's former density is multiplied by.
            margin: Also occupy cells this close to a dense one, which lets surfaces move and grow.
            explore: The share of empty cells to probe, besides occupied ones and their neighbours.
            seed: Of the probes. By default it comes from torch's generator.
        """
        seed = int(torch.randint(2**32, ())) if seed is None else seed % 2**32
        cells, points = occupancy_probes(self.clearance, seed, 1.0, max(0.5, explore), explore)
        if not len(cells):
            return
        chunks = points.split(_PROBES_AT_ONCE["cpu" if points.is_cpu else "cuda"])
        probed = torch.cat([_probe(density_at, chunk) for chunk in chunks])
        former = self.density.view(-1)[cells].float()
        remembered = former.clamp_max(_MEMORY_CAP * threshold) * decay
        latest = torch.where(former < 0, former, torch.maximum(remembered, probed))
        self.density.view(-1)[cells] = latest.to(self.density.dtype)
        # NumPy sums in one order, whatever the number of threads. A GPU keeps its mean to itself.
        mean = (
            probed.new_tensor(probed.numpy().mean(dtype="float64"))
            if probed.is_cpu
            else probed.mean()
        )
        self.set_occupied(self.density > (0.99 * mean).clamp_max(threshold), margin=margin)

    def volume(self, step: float, near: float) -> Volume:
        """What the kernels need to march through this grid."""
        if not _MIN_STEP <= step <= 2:
            raise InputError(f"step must be from 2^-14 to 2, got {step}")
        if not 0 <= near < _FAR:
            raise InputError(f"near must be from 0 to {_FAR}, got {near}")
        return Volume(self.clearance, self.box.float(), self.contracted, step, near)

    def extra_repr(self) -> str:
        return f"resolution={self.resolution}, contracted={self.contracted}"

    def _check_mask(self, name: str, mask: Tensor) -> None:
        if mask.dtype != torch.bool or mask.shape != self.clearance.shape:
            raise InputError(
                f"{name} must be bool {list(self.clearance.shape)}, "
                f"got {mask.dtype} {list(mask.shape)}"
            )
        check_device(name, mask, self.clearance)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        # Grids are subdivided as they train, so the stored one may have any resolution.
        stored = state_dict.get(prefix + "clearance")
        if stored is not None and stored.ndim == 3 and len(stored) != self.resolution:
            fitting = OccupancyGrid(len(stored)).to(self.clearance.device)
            self.density, self.clearance = fitting.density, fitting.clearance
        super()._load_from_state_dict(state_dict, prefix, *args)


def _probe(density_at: Callable[[Tensor], Tensor], points: Tensor) -> Tensor:
    density = density_at(points)
    if density.shape not in ((len(points),), (len(points), 1)):
        raise InputError(
            f"density_at must return shape [{len(points)}] for {len(points)} points, "
            f"got {list(density.shape)}"
        )
    return density.flatten().float().nan_to_num(0).clamp(0, _MAX_DENSITY)
