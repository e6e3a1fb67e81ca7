"""The launcher of the note_errors kernel."""

from torch import Tensor

from ngp.native import abi
from ngp.ops.launchers.launch import launch


def note_errors(
    errors: Tensor, renewal: float, slots: Tensor, pdf: Tensor, ray_errors: Tensor
) -> Tensor:
    sums = errors.new_empty(3)
    launch(
        abi.NoteErrors(
            n_patches=errors.shape[0],
            n_rays=slots.shape[0],
            renewal=renewal,
            slots=slots,
            pdf=pdf,
            ray_errors=ray_errors,
            errors=errors,
            sums=sums,
        )
    )
    return sums
