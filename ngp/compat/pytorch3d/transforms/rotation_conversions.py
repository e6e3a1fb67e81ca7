"""pytorch3d.transforms.rotation_conversions. These matrices act on columns, unlike the others."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from ngp.compat.pytorch3d.common import Device
from ngp.errors import InputError
from ngp.geometry import rotations
from ngp.geometry.lie import SO3


def quaternion_to_matrix(quaternions: Tensor) -> Tensor:
    return SO3.from_quaternion(_shaped("quaternions", quaternions, 4))


def matrix_to_quaternion(matrix: Tensor) -> Tensor:
    """Its length follows the matrix's diagonal, so a loss also pulls a matrix to a rotation."""
    matrix = _shaped("matrix", matrix, 3, 3)
    unit, diagonal = SO3.quaternion(matrix), matrix.diagonal(dim1=-2, dim2=-1)
    trace = diagonal.sum(-1, keepdim=True)
    # For a rotation, these are the squares of the quaternion's parts.
    square, part = (torch.cat([1 + trace, 1 + 2 * diagonal - trace], -1) / 4).max(-1, keepdim=True)
    return unit * square.sqrt() / unit.gather(-1, part).abs()


def axis_angle_to_matrix(axis_angle: Tensor, fast: bool = False) -> Tensor:
    return SO3.exp(_shaped("axis_angle", axis_angle, 3))


def matrix_to_axis_angle(matrix: Tensor, fast: bool = False) -> Tensor:
    return SO3.log(_shaped("matrix", matrix, 3, 3))


def axis_angle_to_quaternion(axis_angle: Tensor) -> Tensor:
    return rotations.quaternion_exp(_shaped("axis_angle", axis_angle, 3))


def quaternion_to_axis_angle(quaternions: Tensor) -> Tensor:
    return rotations.quaternion_log(_shaped("quaternions", quaternions, 4))


def euler_angles_to_matrix(euler_angles: Tensor, convention: str) -> Tensor:
    return rotations.from_euler_angles(_shaped("euler_angles", euler_angles, 3), convention)


def matrix_to_euler_angles(matrix: Tensor, convention: str) -> Tensor:
    return rotations.euler_angles(_shaped("matrix", matrix, 3, 3), convention)


def rotation_6d_to_matrix(d6: Tensor) -> Tensor:
    return rotations.from_two_rows(_shaped("d6", d6, 6).unflatten(-1, (2, 3)))


def matrix_to_rotation_6d(matrix: Tensor) -> Tensor:
    return matrix[..., :2, :].clone().flatten(-2)


def standardize_quaternion(quaternions: Tensor) -> Tensor:
    return torch.where(quaternions[..., :1] < 0, -quaternions, quaternions)


def quaternion_raw_multiply(a: Tensor, b: Tensor) -> Tensor:
    return rotations.quaternion_product(_shaped("a", a, 4), _shaped("b", b, 4))


def quaternion_multiply(a: Tensor, b: Tensor) -> Tensor:
    return standardize_quaternion(quaternion_raw_multiply(a, b))


def quaternion_invert(quaternion: Tensor) -> Tensor:
    return quaternion * quaternion.new_tensor([1, -1, -1, -1])


def quaternion_apply(quaternion: Tensor, point: Tensor) -> Tensor:
    turned = quaternion_raw_multiply(quaternion, pad(_shaped("point", point, 3), (1, 0)))
    return quaternion_raw_multiply(turned, quaternion_invert(quaternion))[..., 1:]


def random_quaternions(
    n: int, dtype: torch.dtype | None = None, device: Device | None = None
) -> Tensor:
    return standardize_quaternion(normalize(torch.randn(n, 4, dtype=dtype, device=device), dim=1))


def random_rotations(
    n: int, dtype: torch.dtype | None = None, device: Device | None = None
) -> Tensor:
    return quaternion_to_matrix(random_quaternions(n, dtype, device))


def random_rotation(dtype: torch.dtype | None = None, device: Device | None = None) -> Tensor:
    return random_rotations(1, dtype, device)[0]


def _shaped(name: str, tensor: Tensor, *last: int) -> Tensor:
    """As floats."""
    if tensor.shape[-len(last) :] != last:
        expected = ", ".join(map(str, last))
        raise InputError(f"{name} must have shape [..., {expected}], got {list(tensor.shape)}")
    return tensor if tensor.is_floating_point() else tensor.float()
