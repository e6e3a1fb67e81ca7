"""No number, finite or not, keeps a marching kernel from ending."""

import faulthandler
import math
import os

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize

import ngp
from ngp.volume import march, traverse

EXTREMES = [0.0, 1e-45, 1e-20, 0.5, 3.0, 1e4, 9e8, 2e19, 1e30, 3e38, math.inf, math.nan]
numbers = st.sampled_from(EXTREMES + [-x for x in EXTREMES])


@pytest.fixture(autouse=True)
def watchdog(pytestconfig):
    """A kernel that hangs cannot be interrupted, so this ends the process and shows where."""
    with pytestconfig.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
        stderr = os.dup(2)
    faulthandler.dump_traceback_later(300, exit=True, file=stderr)
    yield
    faulthandler.cancel_dump_traceback_later()
    os.close(stderr)


def rays_around(x, y):
    """Origins with the coordinates `x`, `y` and 0, each with directions along and across it."""
    origins = torch.cartesian_prod(*[torch.tensor([0.0, x, y])] * 3)
    directions = torch.cat([torch.eye(3), normalize(torch.randn(1, 3)), origins[-2:]])
    return origins.repeat(len(directions), 1), directions.repeat_interleave(len(origins), dim=0)


@given(x=numbers, y=numbers, jitter=numbers, contracted=st.booleans())
def test_a_march_takes_each_step_at_most_once(
    native_backend, random_field, x, y, jitter, contracted
):
    field, rays = random_field(contracted), rays_around(x, y)
    jitter = torch.full((len(rays[0]),), jitter)
    samples = march(*rays, field.occupancy, step=field.step, jitter=jitter)
    assert ((samples.arcs.diff() > 0) | (samples.ray_indices.diff() > 0)).all()
    assert ((samples.points >= 0) & (samples.points <= 1)).all() and (samples.arcs.abs() <= 2).all()
    with torch.no_grad():
        opacity = field(*rays, jitter=jitter).opacity
    assert not opacity[samples.offsets.diff() == 0].any()


@pytest.mark.parametrize("distance", [1e8, 1e20])
def test_a_far_camera_with_a_tiny_focal_length_sees_the_background(backend, random_field, distance):
    near = ngp.Cameras.look_at([3, 0, 0], [0, 0, 0], [0, 0, 1], width=9, height=8, fov_y_degrees=40)
    pose = near.world_from_camera.clone()
    pose[:, 0, 3] = distance
    scene = ngp.Scene(random_field(True), ngp.Bounds([0, 0, 0], 1, contracted=True), near)
    picture = scene.render(ngp.Cameras(pose, near.intrinsics * 1e-20, near.sizes))
    assert torch.equal(picture, picture[..., :1, :1, :].expand_as(picture))


@given(x=numbers, y=numbers, near=numbers, far=numbers, step=numbers, cone=numbers)
def test_a_traversal_ends_within_its_limit(native_backend, x, y, near, far, step, cone):
    step, cone = (abs(value) if math.isfinite(value) else 0.5 for value in (step, cone))
    cells, box = torch.ones(1, 2, 2, 2, dtype=torch.bool), torch.tensor([[-1.0] * 3 + [1.0] * 3])
    options = {"step": step, "cone": cone, "near": near, "far": far, "limit": 9}
    counts = traverse(*rays_around(x, y), cells, box, **options).offsets.diff()
    assert ((counts >= 0) & (counts <= 9)).all()
