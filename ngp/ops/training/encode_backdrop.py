"""The self test of EncodeBackdrop, which only the fused training step launches."""

from torch import Tensor
from torch.nn.functional import normalize

from ngp.native import structs
from ngp.native.grid_encoding import GridShape
from ngp.ops.core.launch import launch
from ngp.ops.core.self_test import Case, Cases, Random
from ngp.reference.training import encode_backdrop as reference


def encode_backdrop(
    grid: GridShape, table: Tensor, scale: float, views: Tensor, images: Tensor, directions: Tensor
) -> tuple[Tensor, Tensor]:
    """Each ray's place [R, 2] on the backdrop, and the inputs of its MLP."""
    rays = {"views": views, "images": images, "directions": directions}
    return launch(structs.EncodeBackdrop(grid=grid.paired_struct(table), scale=scale, **rays))


def self_tests(uniform: Random, normal: Random) -> Cases:
    grid = GridShape.paired(2, 4, 6, (2, 3, 5, 7, 11, 16))
    table, views = normal(grid.n_entries, 4).half(), 0.3 * uniform(3, 14)
    rays = (3 * uniform(70)).long(), normalize(normal(70, 3), dim=1)
    yield Case(encode_backdrop, reference.encode_backdrop, (grid, table, 0.4, views, *rays))
