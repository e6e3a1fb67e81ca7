import pytest
import torch
from torch.testing import assert_close

import ngp
from ngp.geometry.bounds import find_focus
from ngp.geometry.hull import cell_centers
from ngp.io.datasets.photos import Photos
from ngp.pipeline.distributed.photo_share import PhotoShare
from ngp.pipeline.training.framing import covered_patches, frame_scene

LENS = {"width": 203, "height": 150, "fov_y_degrees": 40}


def ring(target=(0, 0, 0), n=24):
    angles = torch.arange(n) * 2.4
    eyes = 4 * torch.stack([angles.cos(), angles.sin(), torch.linspace(-0.7, 0.7, n)], dim=1)
    return ngp.Cameras.look_at(eyes, target, [0, 0, 1], **LENS)


def photograph_balls(cameras, balls):
    origins, directions = cameras.rays()
    images = torch.zeros(*origins.shape[:3], 4, dtype=torch.uint8)
    for center, radius in balls:
        offsets = torch.tensor(center).double() - origins
        images[torch.linalg.cross(offsets, directions).norm(dim=-1) < radius] = 255
    return Photos.from_images(cameras, images)


def frame(photos):
    photos = PhotoShare.of(photos)
    return frame_scene(photos, covered_patches(photos))


def test_a_patch_is_covered_by_one_faint_pixel_and_not_by_hidden_colour():
    image = torch.full((150, 203, 4), 200, dtype=torch.uint8)
    image[..., 3] = 0
    image[149, 202, 3] = image[8, 23, 3] = 1
    (mask,) = covered_patches(PhotoShare.of(Photos.from_images(ring()[0], [image])))
    assert mask.shape == (19, 26)
    assert mask.nonzero().tolist() == [[1, 2], [18, 25]]


def test_an_object_off_the_cameras_axis_gets_a_tight_cube():
    bounds, *_ = frame(photograph_balls(ring(), [((0.4, -0.2, 0.1), 0.6)]))
    assert not bounds.contracted
    assert_close(bounds.center, torch.tensor([0.4, -0.2, 0.1]).double(), atol=0.1, rtol=0)
    assert 0.6 < bounds.radius < 0.85


def test_carving_keeps_a_small_part_and_clears_the_space_beside_it():
    balls = [((0.0, 0, 0), 0.4), ((0.9, 0.3, 0.5), 0.03)]
    bounds, empty, _ = frame(photograph_balls(ring(), balls))
    centers = cell_centers(bounds, empty.nonzero(), len(empty))
    for center, radius in balls:
        assert bounds.normalize(torch.tensor(center)).abs().max() + radius / bounds.radius < 1
        assert (centers - torch.tensor(center)).norm(dim=1).min() > radius + bounds.radius / 64
    assert empty.float().mean() > 0.5


@pytest.mark.parametrize("rows", [slice(0, 0), slice(0, 40), slice(0, 145)])
def test_photos_whose_transparency_encloses_nothing_are_unbounded(rows):
    images = torch.full((24, 150, 203, 4), 255, dtype=torch.uint8)
    images[:, rows] = 0
    bounds, empty, _ = frame(Photos.from_images(ring((1, 0, 0)), images))
    assert bounds.contracted and empty is None
    assert_close(bounds.center, torch.tensor([1.0, 0, 0]).double(), atol=0.02, rtol=0)


@pytest.mark.parametrize(("scale", "shift"), [(1e-3, 0), (1e3, 0), (1, 5e6)])
def test_bounds_follow_the_datasets_units(scale, shift):
    photos = photograph_balls(ring(), [((0.4, -0.2, 0.1), 0.6)])
    cameras, poses = photos.cameras, photos.cameras.world_from_camera.clone()
    poses[:, :3, 3] = poses[:, :3, 3] * scale + shift
    moved = Photos.from_pixels(ngp.Cameras(poses, cameras.intrinsics, cameras.sizes), photos.pixels)
    plain, found = frame(photos).bounds, frame(moved).bounds
    assert_close((found.center - shift) / scale, plain.center, atol=1e-6, rtol=0)
    assert found.radius / scale == pytest.approx(plain.radius)


def test_parallel_views_focus_ahead_of_the_cameras():
    eyes = torch.cartesian_prod(torch.arange(4.0), torch.arange(3.0), torch.zeros(1))
    focus, distance = find_focus(
        ngp.Cameras.look_at(eyes, eyes + torch.eye(3)[2], [0, 1, 0], **LENS)
    )
    assert_close(focus[:2], torch.tensor([1.5, 1]).double())
    assert 2 < focus[2] <= distance < 20


def test_a_stray_camera_does_not_move_the_focus():
    stray = ngp.Cameras.look_at([1e4, 0, 0], [1e4, 1, 0], [0, 0, 1], **LENS)
    focus, distance = find_focus(ngp.Cameras.concatenate([ring(), stray]))
    assert focus.norm() < 0.01
    assert 4 < distance < 5


def test_one_viewpoint_warns_of_no_parallax():
    with pytest.warns(ngp.NgpWarning, match="no parallax"):
        focus, distance = find_focus(ring()[0])
    assert focus.isfinite().all() and distance > 0
