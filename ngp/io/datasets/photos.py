"""Decoded photos in one buffer, the form in which training samples them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.geometry.cameras import Cameras
from ngp.io.datasets.image_file import ImageFile


@dataclass(frozen=True, eq=False)
class Photos:
    """N images of any sizes, with their cameras.

    Attributes:
        cameras: The N cameras, whose sizes are the images' sizes.
        pixels: [total_pixels, 4] uint8 sRGB with straight alpha: the images one after another,
            each row by row.
        starts: [N] int64, the row of `pixels` at which each image begins.
        usable: [total_pixels] bool, false where a mask leaves a pixel out. None stands for all.
        depths: [total_pixels] float32 along the viewing axis, in the dataset's units, and 0 where
            unknown. None without depth maps.

    Internal: the constructor, `files`.
    """

    cameras: Cameras
    pixels: Tensor
    starts: Tensor
    usable: Tensor | None = None
    depths: Tensor | None = None
    files: tuple[ImageFile, ...] = ()

    def __post_init__(self) -> None:
        # Kernels index `pixels` by `starts` and the cameras' sizes without checking again.
        counts = self.cameras.sizes.prod(dim=1)
        shape = (int(counts.sum()), 4)
        if self.pixels.dtype != torch.uint8 or self.pixels.shape != shape:
            raise InputError(
                f"pixels must be uint8 {list(shape)} for {self.cameras}, "
                f"got {self.pixels.dtype} {list(self.pixels.shape)}"
            )
        if self.starts.dtype != torch.int64 or not self.starts.equal(counts.cumsum(0) - counts):
            raise InputError("starts must be int64 and count the pixels before each image")
        for name, dtype in (("usable", torch.bool), ("depths", torch.float32)):
            layer = getattr(self, name)
            if layer is not None and (layer.dtype, layer.shape) != (dtype, shape[:1]):
                raise InputError(f"{name} must be {dtype} [{shape[0]}], one for each pixel")

    @classmethod
    def from_pixels(
        cls,
        cameras: Cameras,
        pixels: Tensor,
        usable: Tensor | None = None,
        depths: Tensor | None = None,
    ) -> Self:
        """Photos over `pixels` [total_pixels, 4], which is not copied."""
        counts = cameras.sizes.prod(dim=1)
        return cls(cameras, pixels, counts.cumsum(0) - counts, usable, depths)

    @classmethod
    def from_images(cls, cameras: Cameras, images: Sequence[Tensor] | Tensor) -> Self:
        """Photos from one uint8 [H, W, 4] image per camera."""
        shapes = [(height, width, 4) for width, height in cameras.sizes.tolist()]
        if not shapes or [image.shape for image in images] != shapes:
            raise InputError(f"images must hold one [H, W, 4] tensor for each of {cameras}")
        return cls.from_pixels(cameras, torch.cat([image.reshape(-1, 4) for image in images]))

    def __len__(self) -> int:
        return len(self.cameras)

    @property
    def names(self) -> list[str]:
        """As in `Views`. Photos that were made from tensors are "photo 1", "photo 2" and so on."""
        return [file.name for file in self.files] or [f"photo {i + 1}" for i in range(len(self))]

    def image(self, index: int) -> Tensor:
        """One image as a uint8 [H, W, 4] view of `pixels`."""
        return self.part(self.pixels, index)

    def part(self, values: Tensor, index: int) -> Tensor:
        """One image's [H, W, ...] of `values` [total_pixels, ...], such as `usable`."""
        width, height = self.cameras.sizes[index].tolist()
        start = int(self.starts[index])
        return values[start : start + width * height].unflatten(0, (height, width))
