"""Running sums and products along rays."""

from torch import Tensor

from ngp.compat.nerfacc.pack import offsets_from
from ngp.volume import product_before, sum_before


def exclusive_sum(
    inputs: Tensor, packed_info: Tensor | None = None, indices: Tensor | None = None
) -> Tensor:
    return sum_before(inputs, offsets_from(packed_info, indices)).to(inputs.dtype)


def inclusive_sum(
    inputs: Tensor, packed_info: Tensor | None = None, indices: Tensor | None = None
) -> Tensor:
    return exclusive_sum(inputs, packed_info, indices) + inputs


def exclusive_prod(
    inputs: Tensor, packed_info: Tensor | None = None, indices: Tensor | None = None
) -> Tensor:
    return product_before(inputs, offsets_from(packed_info, indices)).to(inputs.dtype)


def inclusive_prod(
    inputs: Tensor, packed_info: Tensor | None = None, indices: Tensor | None = None
) -> Tensor:
    return exclusive_prod(inputs, packed_info, indices) * inputs
