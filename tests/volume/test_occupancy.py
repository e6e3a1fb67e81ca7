import pytest
import scipy.ndimage
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import ngp
from ngp.ops import use_backend
from ngp.ops.volume.occupancy import occupancy_clearance, occupancy_probes
from ngp.volume import OccupancyGrid

SIDES = st.sampled_from([4, 12, 32, 68])


def ball(points):
    return 100.0 * ((points - 0.5).norm(dim=-1) < 0.25)


@given(side=SIDES, n_occupied=st.sampled_from([1, 5, 200]), reach=st.sampled_from([1, 7, 24]))
def test_clearance_is_the_chessboard_distance(backend, side, n_occupied, reach):
    occupied = torch.zeros(side, side, side, dtype=torch.bool)
    occupied.view(-1)[torch.randint(side**3, (n_occupied,))] = True
    expected = scipy.ndimage.distance_transform_cdt(~occupied.cpu().numpy()).clip(max=reach)
    assert (occupancy_clearance(occupied, reach).cpu().numpy() == expected).all()


@given(side=SIDES, seed=st.integers(0, 2**32 - 1), share=st.sampled_from([0.0, 0.1, 1.0]))
def test_probes_match_the_reference(native_backend, side, seed, share):
    clearance = torch.randint(4, (side, side, side), dtype=torch.uint8)
    found = occupancy_probes(clearance, seed, share, share / 2, share / 4)
    with use_backend("reference"):
        assert_close(found, occupancy_probes(clearance, seed, share, share / 2, share / 4))


def test_updates_carve_out_the_field_and_its_box(backend):
    grid = OccupancyGrid(32)
    for seed in range(4):
        grid.update(ball, seed=seed)
    distances = ((torch.ones(32, 32, 32).nonzero() + 0.5) / 32 - 0.5).norm(dim=1).view(32, 32, 32)
    half_diagonal = 3**0.5 / 64
    assert grid.occupied[distances < 0.25 - half_diagonal].all()
    assert not grid.occupied[distances > 0.25 + half_diagonal].any()
    assert_close(grid.box, torch.tensor([[-0.5] * 3, [0.5] * 3]))


def test_a_margin_grows_what_is_occupied():
    grid, cells = OccupancyGrid(16), torch.zeros(16, 16, 16, dtype=torch.bool)
    cells[8, 3, 5] = True
    grid.set_occupied(cells, margin=1)
    assert grid.occupied.sum() == 27
    assert_close(grid.box, torch.tensor([[7.0, 2, 4], [10, 5, 7]]) / 8 - 1)


def test_an_emptied_grid_recovers():
    grid = OccupancyGrid(16)
    grid.update(lambda points: torch.zeros(len(points)), seed=0)
    assert not grid.occupied.any()
    for seed in range(8):
        grid.update(ball, seed=seed)
    assert grid.occupied[6:10, 6:10, 6:10].all()


def test_forbidden_cells_stay_empty_through_subdivision():
    grid, half = OccupancyGrid(8), torch.zeros(8, 8, 8, dtype=torch.bool)
    half[:, :4] = True
    grid.forbid(half)
    grid.subdivide().update(lambda points: torch.full((len(points),), 50.0), explore=1)
    assert not grid.occupied[:, :8].any()
    assert grid.occupied[:, 8:].all()


def test_a_subdivided_grid_loads_into_a_new_one():
    grid, fresh = OccupancyGrid(8).subdivide(), OccupancyGrid(8)
    grid.update(ball)
    fresh.load_state_dict(grid.state_dict())
    assert torch.equal(fresh.clearance, grid.clearance)


def test_bad_arguments_are_refused_by_name():
    with pytest.raises(ngp.InputError, match="multiple of 4"):
        OccupancyGrid(30)
    with pytest.raises(ngp.InputError, match="density_at must return"):
        OccupancyGrid(8).update(lambda points: points)
    with pytest.raises(ngp.InputError, match=r"occupied must be bool \[8, 8, 8\]"):
        OccupancyGrid(8).set_occupied(torch.ones(8, 8, 8))
