"""The launcher of the scan kernel."""

from torch import Tensor

from ngp.native import abi
from ngp.ops.launchers.launch import launch


def scan(
    reverse: bool, initial: float, offsets: Tensor, factors: Tensor | None, terms: Tensor | None
) -> Tensor:
    like = terms if factors is None else factors
    assert like is not None
    states = like.new_empty(like.shape)
    launch(
        abi.Scan(
            n_rays=offsets.shape[0] - 1,
            n_samples=like.shape[0],
            reversed=reverse,
            initial=initial,
            offsets=offsets,
            factors=factors,
            terms=terms,
            states=states,
        )
    )
    return states
