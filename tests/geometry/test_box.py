import math

import pytest
import torch

from ngp import Box, InputError


def test_a_box_between_corners_holds_them_and_nothing_beyond():
    box = Box.between([5e6, 0, -1], [5e6 + 0.25, 2, 1])
    points = torch.tensor(
        [[5e6, 0, -1], [5e6 + 0.25, 2, 1], [5e6 + 0.26, 1, 0]], dtype=torch.double
    )
    assert box.contains(points).tolist() == [True, True, False]


def test_a_turned_box_reaches_along_its_own_axes():
    c = math.sqrt(0.5)
    box = Box([0, 0, 0], [4, 0.2, 0.2], [[c, -c, 0], [c, c, 0], [0, 0, 1]])
    assert box.contains(torch.tensor([[1.0, 1, 0], [1, -1, 0]])).tolist() == [True, False]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Box.between([0, 0, 0], [1, -1, 1]), "positive size"),
        (lambda: Box([0, 0], [1, 1, 1]), "center must be finite and of shape"),
        (lambda: Box([0, 0, 0], [1, math.inf, 1]), "size must be finite"),
        (lambda: Box([0, 0, 0], [1, 1, 1], -torch.eye(3)), "must be a rotation"),
    ],
)
def test_a_bad_box_is_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()
