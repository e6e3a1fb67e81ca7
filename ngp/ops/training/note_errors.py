"""Upkeep of the errors that `draw_rays` draws by."""

import torch
from torch import Tensor

from ngp.native import structs
from ngp.native.inputs import RayBatch
from ngp.ops.core.backend import is_native
from ngp.ops.core.launch import launch
from ngp.ops.core.operator import InPlace, operator
from ngp.ops.core.self_test import Case, Cases, Random
from ngp.reference.training import note_errors as reference


@operator
def _note_errors(
    errors: InPlace, renewal: float, slots: Tensor, pdf: Tensor, ray_errors: Tensor
) -> Tensor:
    rays = {"slots": slots, "pdf": pdf, "ray_errors": ray_errors}
    return launch(structs.NoteErrors(errors=errors, renewal=renewal, **rays))


def note_errors(errors: Tensor, renewal: float, batch: RayBatch, ray_errors: Tensor) -> Tensor:
    """Move the `errors` of a batch's patches by the part `renewal` towards its finite `ray_errors`.

    Rays that share a patch take turns, on a GPU in any order. Returns the sums [3] over the rays of
    error, error^2 / pdf and 1 / pdf.
    """
    kernel = _note_errors if is_native(errors) else reference.note_errors
    return kernel(errors, renewal, batch.slots, batch.pdf, ray_errors)


def self_tests(uniform: Random, normal: Random) -> Cases:
    slots = torch.arange(300) % 70  # Rays that share a slot agree, so their order does not matter.
    rays = slots, 0.1 + uniform(300), uniform(70)[slots]
    yield Case(_note_errors, reference.note_errors, (uniform(80), 0.4, *rays))
