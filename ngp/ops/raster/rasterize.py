"""Which faces each pixel sees. It has no gradients."""

from torch import Tensor

from ngp.native.inputs import Coverage, Hits, Screen
from ngp.ops.core.backend import is_native
from ngp.ops.core.library import register, unknown_size
from ngp.ops.launchers import rasterize as launchers
from ngp.reference.raster import rasterize as reference


def _fake(screen: Screen, _: Coverage, __: Tensor, faces: Tensor, first_faces: Tensor) -> Hits:
    n_pixels, n = (first_faces.shape[0] - 1) * screen.height * screen.width, unknown_size()
    return Hits(faces.new_empty(n_pixels + 1), faces.new_empty(n), faces.new_empty(n))


_kernel = register(launchers.rasterize, _fake)


def rasterize(
    screen: Screen, coverage: Coverage, vertices: Tensor, faces: Tensor, first_faces: Tensor
) -> Hits:
    kernel = _kernel if is_native(vertices) else reference.rasterize
    return Hits(*kernel(screen, coverage, vertices.detach().contiguous(), faces, first_faces))
