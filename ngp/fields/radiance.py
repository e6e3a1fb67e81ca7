"""The radiance field that training and rendering use."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import softsign

from ngp.errors import InputError
from ngp.maths.density import density_from_log
from ngp.native.inputs import HARMONICS_DEGREE, N_CHANNELS, N_RAY_INPUTS, FieldShape, Weights
from ngp.nn import FusedMLP, HashGrid, SphericalHarmonics
from ngp.ops.checks import check_choice, check_integer
from ngp.ops.volume.trace import trace
from ngp.volume import Composited, OccupancyGrid, Sampling
from ngp.volume.march import checked_rays


@dataclass(frozen=True, kw_only=True)
class FieldConfig:
    """The sizes of a `RadianceField`.

    Attributes:
        n_levels, n_features, log2_table_size, base_resolution, finest_resolution: As in `HashGrid`.
        sample_width: Of the hidden layer of the MLP that runs for each sample.
        ray_width, n_ray_layers: Of the hidden layers of the MLP that runs for each ray.
        half_table: Store the table as float16. That is faster, but needs `ngp.nn.SparseAdam`.
    """

    n_levels: int = 8
    n_features: int = 4
    log2_table_size: int = 18
    base_resolution: int = 16
    finest_resolution: int = 1024
    sample_width: int = 32
    ray_width: int = 64
    n_ray_layers: int = 2
    half_table: bool = False

    def __post_init__(self) -> None:
        check_integer("n_levels", self.n_levels, 1, 128)
        check_choice("n_features", self.n_features, (1, 2, 4, 8))
        check_integer("log2_table_size", self.log2_table_size, 4, 28)
        check_integer("base_resolution", self.base_resolution, 1, 2**24)
        check_integer("finest_resolution", self.finest_resolution, self.base_resolution, 2**24)
        check_integer("sample_width", self.sample_width, 16, 128)
        check_integer("ray_width", self.ray_width, 16, 128)
        check_integer("n_ray_layers", self.n_ray_layers, 0, 16)


class RadianceField(nn.Module):
    """Maps rays in the normalised frame to colours.

    A hash grid and a small MLP give each sample a density and 15 appearance features. These are
    composited, and a second MLP turns a ray's mean features and its direction into a colour. That
    network runs once for each ray rather than for each sample, so it costs little.

    Train it with `ngp.nn.SparseAdam`, and now and then call `occupancy.update(field.density)`.

    Attributes:
        grid, sample_mlp, ray_mlp: What is learned.
        occupancy: Where rays take samples.
        step: The distance between samples.
        near: No sample is closer to its ray's origin.

    Internal: `shape`, `weights`.
    """

    def __init__(
        self,
        config: FieldConfig | None = None,
        *,
        contracted: bool = False,
        occupancy_resolution: int = 128,
        step: float = 1 / 256,
        near: float = 0.0,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        self.config = config = config or FieldConfig()
        self.step, self.near = step, near
        self.grid = HashGrid(
            n_levels=config.n_levels,
            n_features=config.n_features,
            log2_table_size=config.log2_table_size,
            base_resolution=config.base_resolution,
            finest_resolution=config.finest_resolution,
            dtype=torch.float16 if config.half_table else torch.float32,
            sparse_gradient=True,
            generator=generator,
        )
        self.sample_mlp = FusedMLP(
            self.grid.n_outputs,
            N_CHANNELS,
            width=config.sample_width,
            generator=generator,
        )
        self.ray_mlp = FusedMLP(
            N_RAY_INPUTS,
            3,
            width=config.ray_width,
            n_hidden_layers=config.n_ray_layers,
            output_activation="sigmoid",
            generator=generator,
        )
        self.occupancy = OccupancyGrid(occupancy_resolution, contracted=contracted)

    def forward(
        self,
        origins: Tensor,
        directions: Tensor,
        *,
        jitter: Tensor | None = None,
        sampling: Sampling | None = None,
        fused: bool = True,
    ) -> Composited:
        """Render rays, given as in `ngp.volume.march`. The weights and the rays get gradients.

        Args:
            sampling: Which samples to leave out for speed. By default, next to none.
            fused: Use the one fused kernel. Without it, and whenever the rays need gradients, the
                same result comes from the separate kernels.
        """
        rays = checked_rays(origins, directions, jitter, self.grid.table)
        shape, sparse = self.shape(sampling or Sampling()), self.grid.sparse_gradient
        return Composited(*trace(shape, rays, self.weights(), sparse, fused))

    def density(self, points: Tensor) -> Tensor:
        """The density [...] at `points` [..., 3] of the unit cube."""
        return density_from_log(self.sample_mlp(self.grid(points))[..., -1])

    def color(self, points: Tensor, directions: Tensor) -> Tensor:
        """The colour [..., 3] of rays along unit `directions` that stop at `points` of the cube."""
        features = softsign(self.sample_mlp(self.grid(points))[..., :-1])
        harmonics = SphericalHarmonics(HARMONICS_DEGREE)(directions)
        return self.ray_mlp(torch.cat([harmonics, features], dim=-1))

    def weights(self) -> Weights:
        return Weights(self.grid.table, self.sample_mlp.weights, self.ray_mlp.weights)

    def get_extra_state(self) -> Tensor:
        settings = self.step, self.near, self.occupancy.contracted, self.grid.n_active_levels
        return torch.tensor(settings, dtype=torch.float64)

    def set_extra_state(self, state: Tensor) -> None:
        self.step, self.near, contracted, n_active_levels = state.tolist()
        self.occupancy.contracted, self.grid.n_active_levels = (
            bool(contracted),
            int(n_active_levels),
        )

    def shape(self, sampling: Sampling) -> FieldShape:
        """Everything else that the kernels need."""
        check_integer("faint_period", sampling.faint_period, 0, 2**31 - 1)
        if not (0 <= sampling.min_transmittance < 1 and 0 <= sampling.min_alpha < 1):
            raise InputError(f"min_transmittance and min_alpha must be in [0, 1), got {sampling}")
        # The kernels take these sizes for granted, and a user may have replaced a part.
        grid, sample_mlp, ray_mlp = self.grid.shape, self.sample_mlp.shape, self.ray_mlp.shape
        found = grid.n_dims, *sample_mlp[:2], sample_mlp.output_activation, *ray_mlp[:2]
        expected = 3, grid.n_outputs, N_CHANNELS, "none", N_RAY_INPUTS, 3
        if found != expected or self.grid.box is not None:
            raise InputError(
                "a field needs a grid with no box, and (grid dimensions, sample MLP inputs, "
                f"outputs and output activation, ray MLP inputs and outputs) = {expected}, "
                f"got {found}"
            )
        volume = self.occupancy.volume(self.step, self.near)
        return FieldShape(grid, sample_mlp, ray_mlp, volume, sampling)
