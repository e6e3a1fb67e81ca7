"""What shows behind a scene and is not matter: the sky, or a backdrop that follows the camera."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, normalize

from ngp.geometry import Bounds, Cameras
from ngp.maths.lens import stereographic
from ngp.nn import FusedMLP, HashGrid
from ngp.pipeline.stereo.background import backdrop_frames

_N_LEVELS, _N_FEATURES, _N_CODES = 6, 4, 5
_N_KNOTS = 33  # along each side of a picture, between which its places are interpolated
_PIXELS_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class BackdropConfig:
    """Where a backdrop stands, in the normalised frame.

    Attributes:
        fixed_to: "world" for a sky. "camera" if each pixel always shows the same, as from a tripod.
            "subject" if it stays behind `focus` as seen from the camera, however that is aimed.
        focus: What the cameras look at.
        up: The sky's zenith, or the axis that the subject turns about.
        scale: From a direction's stereographic projection to the unit square.
        resolution: Cells along that square.
        code_means, code_spreads: Of the numbers that tell where a camera is.
    """

    fixed_to: str
    focus: list[float]
    up: list[float]
    scale: float
    resolution: int
    code_means: list[float]
    code_spreads: list[float]


def camera_codes(poses: Tensor, focus: Tensor, up: Tensor) -> Tensor:
    """[N, 5]: each camera's direction from `focus`, its elevation and its distance."""
    offsets = poses[..., 3] - focus
    sides = normalize(offsets, dim=1)
    return torch.column_stack([sides, sides @ up, offsets.norm(dim=1)])


class Backdrop(nn.Module):
    """A picture at infinity. It may change slowly with the camera's place, as a room drifts behind
    a hand-held turntable capture, and clouds do over a walk.
    """

    def __init__(self, config: BackdropConfig, generator: torch.Generator) -> None:
        super().__init__()
        self.config = config
        self.grid = HashGrid(
            2,
            n_levels=_N_LEVELS,
            n_features=_N_FEATURES,
            log2_table_size=17,
            base_resolution=8,
            finest_resolution=config.resolution,
            dtype=torch.float16,
            sparse_gradient=True,
            generator=generator,
        )
        self.mlp = FusedMLP(
            self.grid.n_outputs + _N_CODES,
            3,
            width=32,
            n_hidden_layers=2,
            output_activation="sigmoid",
            generator=generator,
        )
        # Or places that no photo was taken from would tint it at random.
        self.mlp.layers()[0][0].data[:, -_N_CODES:] = 0

    def weights(self) -> tuple[Tensor, Tensor]:
        return self.grid.table, self.mlp.weights

    def views(self, cameras: Cameras, bounds: Bounds) -> Tensor:
        """[N, 14], what `forward` needs of each camera: its frame and its code."""
        config, poses = (
            self.config,
            bounds.normalize_poses(cameras.world_from_camera.detach().cpu()),
        )
        focus, up = poses.new_tensor(config.focus), poses.new_tensor(config.up)
        codes = camera_codes(poses, focus, up) - poses.new_tensor(config.code_means)
        codes = (codes / poses.new_tensor(config.code_spreads)).clamp(-2.5, 2.5)
        frames = backdrop_frames(config.fixed_to, poses, focus, up)
        return torch.cat([frames.flatten(1), codes], dim=1).float().to(self.mlp.weights.device)

    def forward(self, views: Tensor, directions: Tensor) -> Tensor:
        """The colours [R, 3] along `directions` [R, 3], each from its row of `views`."""
        return self._colors(self._places(views, directions), views[:, 9:])

    @torch.no_grad()
    def picture(self, camera: Cameras, bounds: Bounds, shows: Tensor) -> Tensor:
        """[H, W, 3] for one camera, and black where `shows` [H, W] is false."""
        view, (height, width) = self.views(camera, bounds), shows.shape
        ends = (torch.linspace(0.5, n - 0.5, _N_KNOTS) for n in (width, height))
        knots = torch.stack(torch.meshgrid(*ends, indexing="xy"), dim=-1)
        places = self._places(view, camera.rays(knots.view(-1, 2))[1][0].to(view))
        places = places.T.reshape(1, 2, _N_KNOTS, _N_KNOTS)
        places = interpolate(places, (height, width), mode="bilinear", align_corners=True)
        places, picture = places.view(2, -1).T, view.new_zeros(height * width, 3)
        for pixels in shows.flatten().nonzero()[:, 0].split(_PIXELS_AT_ONCE):
            picture[pixels] = self._colors(places[pixels], view[:, 9:].expand(len(pixels), -1))
        return picture.view(height, width, 3)

    def _places(self, views: Tensor, directions: Tensor) -> Tensor:
        return stereographic(views[:, :9], directions, self.config.scale)

    def _colors(self, places: Tensor, codes: Tensor) -> Tensor:
        return self.mlp(torch.cat([self.grid(places), codes], dim=1))
