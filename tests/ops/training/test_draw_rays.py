import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import ngp
from ngp.geometry.bounds import camera_rows
from ngp.native.training import PixelPool
from ngp.ops import use_backend
from ngp.ops.training.draw_rays import draw_rays


def two_cameras():
    """The second is a fisheye that sees further round than straight sideways."""
    poses = ngp.Cameras.look_at(
        [[3, 0, 1], [0, 2, 2]], [0, 0, 0], [0, 0, 1], width=1, height=1, fov_y_degrees=40
    )
    intrinsics, sizes = [[20, 21, 10, 6], [5, 5, 4, 9]], [[20, 13], [9, 17]]
    distortion = [[0.1, -0.05, 0.01, 0, 0.004, -0.003], [0.02, 0, 0, 0, 0, 0]]
    return ngp.Cameras(
        poses.world_from_camera, intrinsics, sizes, distortion, fisheye=[False, True]
    )


def scale_of(number):
    return torch.tensor(number, dtype=torch.float64)


def pool_of(cameras, errors):
    """Each pixel holds its own column, row and image."""
    pixels = [
        [x, y, image, 255]
        for image, (width, height) in enumerate(cameras.sizes.tolist())
        for y in range(height)
        for x in range(width)
    ]
    rows, starts = camera_rows(cameras, ngp.Bounds([0, 0, 0], 1)), torch.tensor([[0, 0], [260, 6]])
    return PixelPool(
        rows.to(starts.device), starts, torch.tensor(pixels, dtype=torch.uint8), errors, 5, 8
    )


@given(
    n=st.sampled_from([0, 1, 300]),
    seed=st.integers(0, 2**32 - 1),
    footprint=st.sampled_from([1, 2, 5, 10]),
    scale=st.sampled_from([0.0, 1.0]),
)
def test_the_kernel_matches_the_reference(native_backend, n, seed, footprint, scale):
    pool = pool_of(two_cameras(), torch.rand(12))
    pool.pixels[:, 3] = torch.randint(256, (len(pool.pixels),))
    pool, scale = pool._replace(usable=torch.rand(len(pool.pixels)) < 0.98), scale_of(scale)
    found = draw_rays(pool, n, seed, footprint, scale, 0.01)
    with use_backend("reference"):
        assert_close(found, draw_rays(pool, n, seed, footprint, scale, 0.01))


@pytest.mark.parametrize("footprint", [1, 2, 5, 10])
def test_each_ray_passes_through_the_centre_of_its_pixels(backend, footprint):
    cameras = two_cameras()
    batch = draw_rays(pool_of(cameras, torch.ones(12)), 200, 0, footprint, scale_of(1.0), 0.0)
    x, y, image = (510 * batch.targets.cpu()).round().T / 2
    pixels, _ = cameras.project((batch.origins + batch.directions).cpu())
    found = pixels[image.long(), range(200)].float()
    assert_close(found, torch.stack([x, y], dim=1) + 0.5, atol=1e-4, rtol=0)
    assert_close(batch.places.cpu(), found, atol=1e-4, rtol=0)
    assert batch.images.tolist() == image.tolist()


def test_patches_are_drawn_in_proportion_to_their_error(backend):
    errors = torch.zeros(12)
    errors[0], errors[1] = 0.9, 0.3
    counts = draw_rays(
        pool_of(two_cameras(), errors), 8000, 0, 1, scale_of(1.0), 0.0
    ).slots.bincount()
    assert (counts[0] / counts[1]).item() == pytest.approx(3, rel=0.1)
    assert len(counts) == 2
