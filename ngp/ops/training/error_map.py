"""The error map, which `draw_rays` draws by."""

import torch
from torch import Tensor

from ngp.native import structs
from ngp.native.inputs import RayBatch
from ngp.ops.core.backend import is_native
from ngp.ops.core.launch import launch
from ngp.ops.core.operator import InPlace, operator
from ngp.ops.core.self_test import Case, Cases, Random
from ngp.reference.training import error_map as reference


@operator
def _update_error_map(
    errors: InPlace, rate: float, slots: Tensor, pdf: Tensor, ray_errors: Tensor
) -> Tensor:
    rays = {"slots": slots, "pdf": pdf, "ray_errors": ray_errors}
    return launch(structs.UpdateErrorMap(errors=errors, rate=rate, **rays))


def update_error_map(errors: Tensor, rate: float, batch: RayBatch, ray_errors: Tensor) -> Tensor:
    """Move the `errors` of a batch's patches by the part `rate` towards its finite `ray_errors`.

    Rays that share a patch take turns, on a GPU in any order. Returns the sums [3] over the rays of
    error, error^2 / pdf and 1 / pdf.
    """
    kernel = _update_error_map if is_native(errors) else reference.update_error_map
    return kernel(errors, rate, batch.slots, batch.pdf, ray_errors)


def self_tests(uniform: Random, normal: Random) -> Cases:
    slots = torch.arange(300) % 70  # Rays that share a slot agree, so their order does not matter.
    rays = slots, 0.1 + uniform(300), uniform(70)[slots]
    yield Case(_update_error_map, reference.update_error_map, (uniform(80), 0.4, *rays))
