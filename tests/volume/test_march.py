import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import ngp
from ngp.geometry import from_unit_cube, to_unit_cube
from ngp.ops import use_backend
from ngp.volume import OccupancyGrid, march


@given(
    contracted=st.booleans(),
    share=st.sampled_from([0.0, 0.002, 0.3, 1.0]),
    step=st.sampled_from([0.3, 0.02, 0.005]),
    n=st.sampled_from([0, 1, 17, 300]),
    near=st.sampled_from([0.0, 1.5]),
)
def test_kernels_match_the_reference(native_backend, random_rays, contracted, share, step, n, near):
    grid = OccupancyGrid(32, contracted=contracted)
    grid.set_occupied(torch.rand(32, 32, 32) < share)
    origins, directions, jitter = random_rays(n)
    found = march(origins, directions, grid, step=step, near=near, jitter=jitter)
    with use_backend("reference"):
        expected = march(origins, directions, grid, step=step, near=near, jitter=jitter)

    def keys(samples):
        return (
            samples.ray_indices * 10_000
            + (samples.arcs / step - jitter[samples.ray_indices]).round().long()
        )

    # Rounding may put a sample on either side of a cell's face; a wrong leap loses far more.
    ours, theirs = torch.isin(keys(found), keys(expected)), torch.isin(keys(expected), keys(found))
    assert (~ours).sum() + (~theirs).sum() <= 1 + 1e-4 * len(theirs)
    assert_close(found.points[ours], expected.points[theirs])
    assert_close(found.distances[ours], expected.distances[theirs], rtol=1e-4, atol=1e-5)


def test_a_ray_through_a_full_cube_is_sampled_at_every_step(backend):
    samples = march(
        torch.tensor([[0.5, 0, -3]]), torch.tensor([[0.0, 0, 1]]), OccupancyGrid(8), step=0.25
    )
    assert_close(samples.distances, 2.125 + 0.25 * torch.arange(8))
    assert_close(samples.points[0], torch.tensor([0.75, 0.5, 0.0625]))
    assert samples.offsets.tolist() == [0, 8]


def test_a_contracted_ray_reaches_far_in_few_steps(backend):
    grid = OccupancyGrid(8, contracted=True)
    samples = march(torch.zeros(1, 3), torch.tensor([[1.0, 0, 0]]), grid, step=1 / 64)
    assert len(samples.distances) <= 128
    assert samples.distances[-1] > 30
    assert_close(samples.points[:, 0].diff(), torch.full((len(samples.points) - 1,), 1 / 256))


@pytest.mark.parametrize("contracted", [False, True])
def test_broken_rays_get_no_samples_and_leave_the_others_alone(backend, random_rays, contracted):
    grid, (origins, directions, _) = OccupancyGrid(8, contracted=contracted), random_rays(20)
    clean = march(origins, directions, grid, step=0.1).offsets.diff()
    origins[1, 0], origins[2, 1], origins[3] = math.nan, math.inf, 1e30
    directions[4], directions[5, 2], directions[6] = 0, math.nan, 2 * directions[6]
    clean[1:7] = 0
    assert torch.equal(march(origins, directions, grid, step=0.1).offsets.diff(), clean)


def test_points_carry_gradients_to_their_rays():
    origins = torch.tensor([[0.0, 0, -3]], requires_grad=True)
    directions = torch.tensor([[0.0, 0, 1]], requires_grad=True)
    march(origins, directions, OccupancyGrid(8), step=0.5).points[:, 0].sum().backward()
    assert_close(origins.grad, torch.tensor([[4 / 2, 0, 0]]))
    assert_close(directions.grad, torch.tensor([[4 * 3 / 2, 0, 0]]))


@pytest.mark.parametrize("contracted", [False, True])
def test_the_map_to_the_unit_cube_inverts(contracted):
    points = torch.rand(100, 3, dtype=torch.float64)
    assert_close(to_unit_cube(from_unit_cube(points, contracted), contracted), points)


@pytest.mark.parametrize("options", [{"step": 0}, {"step": math.nan}, {"near": -1}])
def test_a_bad_setting_is_refused_by_name(options):
    with pytest.raises(ngp.InputError, match=next(iter(options))):
        march(torch.zeros(1, 3), torch.ones(1, 3), OccupancyGrid(8), **options)
