"""A picture as a function of position."""

import torch
from torch import Tensor, nn

from ngp.errors import InputError
from ngp.fields.fitting import fit
from ngp.nn import FusedMLP, HashGrid
from ngp.ops.checks import check_device, check_integer

_PIXELS_AT_ONCE = 1 << 16


class ImageField(nn.Module):
    """Maps points [..., 2] to colours [..., n_channels].

    A point is (x, y) in the unit square, with the picture's top left corner at the origin.

    Args:
        resolution: Cells along the square at the finest level. Half a photo's side suits it.
        log2_table_size: As in `HashGrid`.
    """

    def __init__(
        self, resolution: int = 1024, n_channels: int = 3, *, log2_table_size: int = 17
    ) -> None:
        super().__init__()
        self.grid = HashGrid(
            2,
            n_levels=8,
            log2_table_size=log2_table_size,
            base_resolution=min(16, resolution),
            finest_resolution=resolution,
            sparse_gradient=True,
        )
        self.mlp = FusedMLP(self.grid.n_outputs, n_channels, bias=True)

    def forward(self, points: Tensor) -> Tensor:
        return self.mlp(self.grid(points))

    def fit(
        self,
        image: Tensor,
        *,
        seconds: float | None = None,
        steps: int | None = None,
        batch_size: int = 1 << 15,
    ) -> list[float]:
        """Learn `image` [H, W, n_channels], and return each step's mean squared error.

        A uint8 image is taken as values from 0 to 1.
        """
        if image.ndim != 3 or image.shape[2] != self.mlp.n_outputs or not image.numel():
            raise InputError(
                f"image must have shape [H, W, {self.mlp.n_outputs}], got {list(image.shape)}"
            )
        check_device("image", image, self.mlp.weights)
        pixels, unit = image.detach().flatten(0, 1), 1 / 255 if image.dtype == torch.uint8 else 1

        def loss_of_batch() -> Tensor:
            numbers = torch.randint(len(pixels), (batch_size,), device=image.device)
            colors = self(_centres(numbers, *image.shape[:2]))
            return (colors - unit * pixels.index_select(0, numbers)).square().mean()

        return fit(self, loss_of_batch, seconds, steps)

    @torch.no_grad()
    def render(self, *, width: int, height: int) -> Tensor:
        """The picture [height, width, n_channels], at any size. Values are not clamped."""
        n = check_integer("height", height, 1, 2**24) * check_integer("width", width, 1, 2**24)
        chunks = torch.arange(n, device=self.mlp.weights.device).split(_PIXELS_AT_ONCE)
        colors = [self(_centres(numbers, height, width)) for numbers in chunks]
        return torch.cat(colors).view(height, width, -1)


def _centres(numbers: Tensor, height: int, width: int) -> Tensor:
    rows = numbers // width
    return torch.stack([(numbers - rows * width + 0.5) / width, (rows + 0.5) / height], dim=1)
