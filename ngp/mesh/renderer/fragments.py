"""What the rasterizer finds: the faces that each pixel sees."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.mesh.renderer.projection import Projection
from ngp.mesh.topology import Topology, take
from ngp.ops.checks import as_input, check_indices


@dataclass(frozen=True, eq=False)
class Fragments:
    """M fragments, packed: pixel after pixel through the batch, and near to far within a pixel.

    Gradients reach the vertices and cameras through the three arrays of floats.

    Attributes:
        shape: (N, H, W).
        n_layers: The most that a pixel may have, K.
        offsets: [N * H * W + 1] int32, each pixel's first fragment, then M.
        pixels: [M] int32, (image * H + row) * W + column.
        faces: [M] int32. A later image's faces are numbered after those of the earlier ones.
        barycentrics: [M, 3], the weights of the face's corners.
        depths: [M], along the viewing axis.
        distances: [M] in squared pixels, to the face's outline, and negative inside it.

    Internal: the constructor.
    """

    shape: tuple[int, int, int]
    n_layers: int
    offsets: Tensor
    pixels: Tensor
    faces: Tensor
    barycentrics: Tensor
    depths: Tensor
    distances: Tensor
    _projection: Projection | None = field(default=None, repr=False)

    def layers(self) -> Tensor:
        """[M] int64, how many fragments of the same pixel are nearer than each."""
        return torch.arange(len(self.pixels), device=self.pixels.device) - self.offsets[self.pixels]

    def interpolate(self, values: Tensor, corners: Tensor) -> Tensor:
        """[M, C] from `values` [V, C], of which each face has the rows `corners` [F, 3].

        Where all images show one mesh, that mesh's faces serve them all.
        """
        values = as_input("values", values, (None, None), self.barycentrics)
        check_indices("corners", corners, (None, 3))
        if self._projection is not None:
            batch = self._projection.batch
            counts = {len(mesh.faces) for mesh in batch.meshes}
            if len(corners) != (total := batch.first_faces[-1]) and counts != {len(corners)}:
                raise InputError(
                    f"corners needs a row for each of {total} faces, got {len(corners)}"
                )
        rows = Topology.of(corners, len(values), "corners").corners[
            self.faces % max(1, len(corners))
        ]
        return (take(values, rows) * self.barycentrics[..., None]).sum(1)

    def nearest(self, values: Tensor, fill: float = 0) -> Tensor:
        """[N, H, W, ...] from `values` [M, ...]: each pixel's first fragment's, or `fill`."""
        pixels = self.pixels
        if self.n_layers > 1:
            first = self.layers() == 0
            pixels, values = pixels[first], values[first]
        image = values.new_full((len(self.offsets) - 1, *values.shape[1:]), fill)
        return image.index_copy_(0, pixels.long(), values).unflatten(0, self.shape)

    def dense(self, values: Tensor, fill: float = -1) -> Tensor:
        """[N, H, W, K, ...] from `values` [M, ...], with `fill` in the layers that are empty."""
        full = values.new_full(((len(self.offsets) - 1) * self.n_layers, *values.shape[1:]), fill)
        places = self.pixels.long() * self.n_layers + self.layers()
        return full.index_copy_(0, places, values).unflatten(0, (*self.shape, self.n_layers))
