import math
from itertools import product

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from torch.testing import assert_close

import ngp
from ngp.geometry import rotations
from ngp.geometry.lie import SO3

AXES = ["".join(x) for x in product("XYZ", repeat=3) if x[0] != x[1] != x[2]]


@pytest.mark.parametrize("axes", AXES)
def test_euler_angles_are_scipys_and_survive_gimbal_lock(axes):
    matrices = SO3.exp(torch.randn(20, 3, dtype=torch.float64))
    angles = rotations.euler_angles(matrices, axes)
    assert_close(angles, torch.tensor(Rotation.from_matrix(matrices).as_euler(axes)))
    assert_close(rotations.from_euler_angles(angles, axes), matrices)

    angles[:, 1] = math.pi * (torch.arange(20.0).double() % 2 - (axes[0] != axes[2]) / 2)
    locked = rotations.from_euler_angles(angles, axes).requires_grad_()
    found = rotations.euler_angles(locked, axes)
    assert_close(rotations.from_euler_angles(found, axes), locked)
    assert not found[:, 2].any() and torch.autograd.grad(found.sum(), locked)[0].isfinite().all()


@pytest.mark.parametrize("angle", [0, 1e-9, 0.1, 2, math.pi, 5])
def test_quaternions_and_rotation_vectors_are_inverse_up_to_a_whole_turn(angle):
    vector = (angle * torch.tensor([2.0, -1, 2]).double() / 3).requires_grad_()
    quaternion = rotations.quaternion_exp(vector)
    assert_close(SO3.from_quaternion(quaternion), SO3.exp(vector))
    assert_close(back := rotations.quaternion_log(quaternion), vector)
    assert_close(torch.autograd.grad(back.sum(), vector)[0], torch.ones_like(vector))


def test_quaternions_multiply_as_their_matrices_and_two_rows_fix_a_rotation():
    a, b = torch.randn(4, 1, 4), torch.randn(3, 4)
    matrices = SO3.from_quaternion(a) @ SO3.from_quaternion(b)
    assert_close(SO3.from_quaternion(rotations.quaternion_product(a, b)), matrices)
    sheared = torch.tensor([[2, 0], [0.7, 3]]) @ matrices[..., :2, :]
    assert_close(rotations.from_two_rows(sheared), matrices)
    with pytest.raises(ngp.InputError, match="no two alike"):
        rotations.from_euler_angles(torch.zeros(3), "XXY")


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(0, 9), st.integers(1, 30), st.integers(1, 4), st.sampled_from([1, 2]))
def test_nearest_neighbors_are_those_of_a_search_of_all_pairs(n_queries, n_points, n_dims, norm):
    queries, points = (
        torch.randn(n_queries, n_dims).double(),
        torch.randn(n_points, n_dims).double(),
    )
    k = min(3, n_points)
    expected = torch.cdist(queries, points, norm).topk(k, largest=False).indices
    assert torch.equal(ngp.geometry.nearest_neighbors(queries, points, k, norm), expected)
