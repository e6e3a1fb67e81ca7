"""Upkeep of the errors that `draw_rays` draws by."""

from torch import Tensor

from ngp.native.inputs import RayBatch
from ngp.ops.core.backend import is_native
from ngp.ops.core.library import register
from ngp.ops.launchers import note_errors as launchers
from ngp.reference.training import note_errors as reference

_note_errors = register(
    launchers.note_errors, lambda errors, *_: errors.new_empty(3), mutates=["errors"]
)


def note_errors(errors: Tensor, renewal: float, batch: RayBatch, ray_errors: Tensor) -> Tensor:
    """Move the `errors` of a batch's patches by the part `renewal` towards its finite `ray_errors`.

    Rays that share a patch take turns, on a GPU in any order. Returns the sums [3] over the rays of
    error, error^2 / chance and 1 / chance.
    """
    kernel = _note_errors if is_native(errors) else reference.note_errors
    return kernel(errors, renewal, batch.slots, batch.pdf, ray_errors)
