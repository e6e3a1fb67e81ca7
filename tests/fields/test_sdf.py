import math

import pytest
import torch
from torch.testing import assert_close

import ngp
from ngp.fields import MeshDistance, SignedDistanceField, sphere_trace

CORNERS = torch.cartesian_prod(*[torch.tensor([-1.0, 1])] * 3)
QUADS = torch.tensor(
    [[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]]
)
FACES = torch.cat([QUADS[:, :3], QUADS[:, [0, 2, 3]]])


@pytest.mark.parametrize("faces", [FACES, FACES.flip(1)])
def test_distances_to_a_far_off_cube_whichever_way_its_faces_turn(faces):
    distance = MeshDistance(CORNERS.double() + 1e6, faces, n_samples=20_000)
    points = distance.training_points(2000)
    past = (points - 1e6).abs() - 1
    exact, found = past.clamp_min(0).norm(dim=1) + past.amax(dim=1).clamp_max(0), distance(points)
    # Samples are 0.035 apart, which blurs the edges and nothing else.
    assert (found - exact).abs().max() < 0.06 and (found - exact).abs().median() < 1e-6
    assert (found.sign() == exact.sign())[exact.abs() > 0.035].all()


@pytest.mark.parametrize(
    ("faces", "cause"),
    [(FACES[:1], "enclose a volume"), (FACES + 1, "8 vertices"), (QUADS, r"\[F, 3\]")],
)
def test_a_mesh_that_has_no_inside_is_refused(faces, cause):
    with pytest.raises(ngp.InputError, match=cause):
        MeshDistance(CORNERS, faces)


def test_sphere_tracing_meets_a_ball_and_misses_beside_it():
    origins = torch.tensor(
        [[0, 0, -3], [0.3, 0, -3], [0.9, 0, -3], [5, 0, -3], [0, 0, 0], [math.nan, 0, 0]]
    )
    directions = torch.tensor([0.0, 0, 1]).expand(6, 3)
    depths = sphere_trace(lambda x: x.norm(dim=1) - 0.5, origins, directions, CORNERS[[0, -1]])
    assert_close(
        depths, torch.tensor([2.5, 2.6, math.inf, math.inf, 0, math.inf]), atol=1e-3, rtol=0
    )


def test_a_field_learns_a_ball_with_slopes_of_unit_length_in_the_boxs_units():
    field = SignedDistanceField([[0, 0, 0], [20, 20, 20]], 16, log2_table_size=12)
    points = 20 * torch.rand(20_000, 3)
    field.fit(points, (points - 10).norm(dim=1) - 6, steps=120, batch_size=1024, eikonal_weight=0.1)
    assert_close(field.sample(11)[:, 5, 5][1:4], torch.tensor([2.0, 0, -2]), atol=0.3, rtol=0)
    assert field.slopes(points).norm(dim=1).median().item() == pytest.approx(1, abs=0.1)


def test_targets_that_are_not_finite_stop_the_fit_and_spoil_no_weight():
    field = SignedDistanceField([[0, 0, 0], [1, 1, 1]], 8, log2_table_size=6)
    with pytest.raises(ngp.TrainingError, match="not been finite"):
        field.fit(torch.rand(9, 3), torch.full((9,), math.nan), steps=99, batch_size=4)
    assert all(weights.isfinite().all() for weights in field.parameters())
    with pytest.raises(ngp.InputError, match="steps or a positive number of seconds"):
        field.fit(torch.rand(9, 3), torch.rand(9))
