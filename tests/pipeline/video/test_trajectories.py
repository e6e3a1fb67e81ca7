import math

import pytest
import torch

from ngp.errors import InputError, NgpWarning
from ngp.geometry.cameras import Cameras
from ngp.geometry.upright import up_direction
from ngp.pipeline.video.trajectories import interpolate, orbit

# A tilted scene far from the origin, so that nothing can lean on the world's axes.
WORLD_FROM_LEVEL = torch.linalg.matrix_exp(
    torch.tensor([[0, -0.9, 0.5], [0.9, 0, -1.2], [-0.5, 1.2, 0]], dtype=torch.float64)
)
UP = WORLD_FROM_LEVEL[:, 2]
CENTER = torch.tensor([5e6, -3.0, 40.0], dtype=torch.float64)
TRAJECTORIES = pytest.mark.parametrize("trajectory", [orbit, interpolate])


def photos_at(azimuths, elevations=30.0):
    azimuth = torch.as_tensor(azimuths, dtype=torch.float64).deg2rad()
    elevation = torch.as_tensor(elevations, dtype=torch.float64).deg2rad().expand_as(azimuth)
    level = torch.stack([azimuth.cos(), azimuth.sin(), elevation.tan()], -1)
    eyes = CENTER + 4 * elevation.cos()[:, None] * level @ WORLD_FROM_LEVEL.T
    return Cameras.look_at(eyes, CENTER, UP, width=40, height=30, fov_y_degrees=40)


def scattered_photos():
    azimuths, elevations = torch.rand(2, 60, generator=torch.Generator().manual_seed(0))
    return photos_at(360 * azimuths, 10 + 78 * elevations)


def azimuths_of(cameras):
    x, y, _ = ((cameras.centers - CENTER) @ WORLD_FROM_LEVEL).unbind(-1)
    return torch.atan2(y, x).rad2deg() % 360


def degrees_between_frames(cameras):
    rotations = cameras.world_from_camera[:, :3, :3]
    cosines = ((rotations[1:] * rotations[:-1]).sum((1, 2)) - 1) / 2
    return cosines.clamp(max=1).acos().rad2deg()


def test_up_is_found_from_an_arc_of_photos_that_all_look_down():
    assert up_direction(photos_at(range(0, 90, 10), 45)) @ UP > math.cos(math.radians(2))


@TRAJECTORIES
def test_trajectories_are_upright_smooth_and_keep_the_photos_distance_and_aim(trajectory):
    path = trajectory(scattered_photos(), CENTER)
    rotations = path.world_from_camera[:, :3, :3]
    torch.testing.assert_close(rotations.det(), torch.ones(len(path), dtype=torch.float64))
    assert (rotations[:, :, 0] @ UP).abs().max() < 0.01
    assert (rotations[:, :, 1] @ UP).max() < 0
    assert degrees_between_frames(path).max() < 5
    pixels, depths = path.project(CENTER[None])
    assert (pixels - torch.tensor([20, 15])).abs().max() < 1e-3
    assert (depths - 4).abs().max() < 1e-3


def test_orbit_goes_once_round_when_the_photos_do():
    path = orbit(photos_at(range(0, 360, 30)), CENTER, 36)
    steps = azimuths_of(path).diff(append=azimuths_of(path)[:1]) % 360
    assert (steps - 10).abs().max() < 1e-3


@pytest.mark.parametrize("first", [5, 95, 185, 265])
def test_orbit_swings_within_an_arc_and_loops(first):
    path = orbit(photos_at(range(first, first + 91, 10)), CENTER, 40)
    azimuths = azimuths_of(path) - first
    assert 0 < azimuths.min() < 15 and 75 < azimuths.max() < 90
    assert abs(azimuths[0] - azimuths[-1]) < 10


def test_interpolation_follows_an_ordered_walk_from_end_to_end():
    photos = photos_at([10, 15, 20, 90, 100, 200, 300])
    azimuths = azimuths_of(interpolate(photos, CENTER, 100))
    assert (azimuths.diff() > 0).all()
    assert azimuths[[0, -1]].tolist() == pytest.approx([10, 300], abs=1)


def test_photos_that_look_outward_are_followed_instead_of_orbited():
    inward = photos_at(range(0, 360, 30), 0)
    poses = inward.world_from_camera * torch.tensor([-1.0, 1, -1, 1])
    with pytest.warns(NgpWarning, match="no common subject"):
        path = orbit(Cameras(poses, inward.intrinsics, inward.sizes), CENTER, 30)
    assert ((path.centers - CENTER) * path.world_from_camera[:, :3, 2]).sum(-1).min() > 3


@TRAJECTORIES
@pytest.mark.parametrize("azimuths", [[0], [0, 0], [0, 180]])
@pytest.mark.parametrize("n_frames", [1, 3])
def test_very_few_photos_or_frames_still_give_valid_poses(trajectory, azimuths, n_frames):
    path = trajectory(photos_at(azimuths), CENTER, n_frames)
    assert (path.centers - CENTER).norm(dim=-1).tolist() == pytest.approx([4] * n_frames)


@TRAJECTORIES
def test_frames_take_the_commonest_size(trajectory):
    photos = photos_at([0, 40, 80])
    path = trajectory(Cameras.concatenate([photos[0].resized(8, 6), photos]), CENTER, 2)
    assert path.sizes.tolist() == [[40, 30]] * 2
    torch.testing.assert_close(path.intrinsics, photos.intrinsics[:2])


@TRAJECTORIES
def test_no_frames_is_an_error(trajectory):
    with pytest.raises(InputError, match="from 1 to"):
        trajectory(photos_at([0, 90]), CENTER, 0)
