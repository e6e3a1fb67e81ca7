import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import ngp
from ngp.ops import use_backend
from ngp.volume import traverse


def nested_boxes(n):
    return torch.tensor([[-1, -1, -1, 1, 1, 1.0]]) * 2.0 ** torch.arange(n)[:, None]


def along_x(occupied, **options):
    """The starts and ends of a ray that enters the inner box at distance 2."""
    cells = torch.tensor(occupied).bool()[..., None, None]
    rays = torch.tensor([[[-3.0, 0.1, 0.1]], [[1, 0, 0]]])
    _, starts, ends = traverse(*rays, cells, nested_boxes(len(cells)), **options)
    return torch.stack([starts, ends], dim=1).tolist()


@given(
    n_rays=st.sampled_from([0, 1, 40]),
    n_boxes=st.integers(1, 3),
    cone=st.sampled_from([0, 0.02]),
    limit=st.sampled_from([None, 1, 35]),
)
def test_kernels_match_the_reference(native_backend, random_rays, n_rays, n_boxes, cone, limit):
    origins, directions, jitter = random_rays(n_rays)
    cells = torch.rand(n_boxes, 3, 4, 5) < 0.6
    options = {"step": 0.04, "cone": cone, "near": jitter, "far": 6 * jitter + 1, "limit": limit}
    found = traverse(origins, directions, cells, nested_boxes(n_boxes), **options)
    with use_backend("reference"):
        expected = traverse(origins, directions, cells, nested_boxes(n_boxes), **options)
    # A rounding may put a middle on the other side of a wall.
    same = found.offsets.diff() == expected.offsets.diff()
    assert (~same).sum() <= 1
    for name in ("starts", "ends"):
        assert_close(
            *(getattr(x, name)[same[x.ray_indices]] for x in (found, expected)),
            rtol=1e-5,
            atol=1e-5,
        )


def test_a_step_counts_by_its_middle_and_the_inner_box_decides(backend):
    assert along_x([[0, 1]], step=0.5, near=0.375) == [[2.875, 3.375], [3.375, 3.875]]
    assert along_x([[0, 1], [1, 0]], step=1) == [[1, 2], [3, 4]]
    assert along_x([[1, 1]], step=1, far=3.4) == along_x([[1, 1]], step=1, limit=1) == [[2, 3]]


def test_steps_grow_with_distance_inside_a_cone(backend):
    starts, ends = torch.tensor(along_x([[1]], step=0.1, cone=0.04, near=2.02)).T
    assert_close(ends - starts, (0.04 * starts).clamp_min(0.1))
    assert_close(starts[1:], ends[:-1])
    assert starts[0].item() == pytest.approx(2.02) and abs(ends[-1] - 4) < 0.08


def test_without_a_step_each_cell_is_one_interval():
    assert along_x([[1, 1, 0, 1], [1, 0, 0, 0]], step=0, near=1.25) == [
        [1.25, 2],
        [2, 2.5],
        [2.5, 3],
        [3.5, 4],
    ]


@pytest.mark.parametrize("step", [0, 0.1])
def test_broken_rays_get_nothing_and_leave_the_others_alone(backend, step):
    origins, directions, near = torch.zeros(7, 3), torch.ones(7, 3), torch.zeros(7)
    origins[1, 0], origins[2, 1], near[3] = math.nan, math.inf, math.nan
    directions[4], directions[5, 2] = 0, math.nan
    cells = torch.ones(1, 2, 2, 2).bool()
    found = traverse(origins, directions, cells, nested_boxes(1), step=step, near=near, far=9.0)
    n = 10 if step else 1
    assert found.offsets.diff().tolist() == [n, 0, 0, 0, 0, 0, n]


def test_a_ray_of_endless_steps_gets_none(backend):
    assert along_x([[1]], step=1e-12) == []


@pytest.mark.parametrize(
    "options", [{"step": math.nan}, {"step": 1, "cone": -1}, {"step": 1, "limit": 0}]
)
def test_a_bad_setting_is_refused_by_name(options):
    with pytest.raises(ngp.InputError, match=list(options)[-1]):
        along_x([[1]], **options)
