import dataclasses

import numpy as np
import pytest
import torch

from ngp.errors import InputError
from ngp.geometry import Cameras

LENS = [0.06, -0.08, 0, 0, -1e-3, 2e-4]
EYES = [[4, 0, 1], [0, -3, 2], [-2, 2, -1]]


def ring(eyes=EYES, target=(0, 0, 0), **changes):
    cameras = Cameras.look_at(eyes, target, [0, 0, 1], width=8, height=6, fov_y_degrees=50)
    return dataclasses.replace(cameras, **changes)


def test_arrays_and_lists_become_float64_batches():
    cameras = Cameras(np.stack([np.eye(4, dtype=np.float32)] * 2), [5, 5, 4, 3], (8.0, 6))
    assert cameras.world_from_camera.dtype == cameras.intrinsics.dtype == torch.float64
    assert cameras.sizes.dtype == torch.int64
    assert cameras.sizes.tolist() == [[8, 6], [8, 6]]
    assert cameras.distortion.tolist() == [[0] * 6] * 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"world_from_camera": np.eye(3)}, r"shape \[N, 4, 4\], got \[3, 3\]"),
        ({"world_from_camera": np.diag([2, 2, 2, 1])}, "scale"),
        ({"world_from_camera": np.diag([1, 1, -1, 1])}, "reflection"),
        ({"world_from_camera": ring().world_from_camera.mT}, "transposed"),
        ({"intrinsics": np.ones((2, 4))}, r"shape \[3, 4\]"),
        ({"intrinsics": [[1] * 4, [1, np.nan, 1, 1], [1] * 4]}, "camera 1 must be finite"),
        ({"intrinsics": [0, 1, 1, 1]}, "positive fx"),
        ({"sizes": [8.5, 6]}, "integers"),
        ({"distortion": "barrel"}, "array of numbers"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    if "world_from_camera" in changes:
        changes = {"intrinsics": [1] * 4, "sizes": [1, 1], "distortion": None} | changes
    with pytest.raises(InputError, match=message):
        ring(**changes)


@pytest.mark.parametrize(
    ("index", "rows"),
    [
        (-1, [2]),
        (np.int64(1), [1]),
        (slice(1, None), [1, 2]),
        (slice(None, None, -1), [2, 1, 0]),
        ([2, 0], [2, 0]),
        ([], []),
        (torch.tensor([True, False, True]), [0, 2]),
    ],
)
def test_indexing_gives_cameras(index, rows):
    assert ring()[index].centers.tolist() == [EYES[row] for row in rows]


def test_concatenating_undoes_iterating():
    assert Cameras.concatenate(ring()).centers.tolist() == EYES
    assert len(Cameras.concatenate([])) == 0


def test_rays_pass_through_pixel_centres_with_y_down():
    origins, directions = Cameras(np.eye(4), [2, 4, 4, 3], [8, 6]).rays()
    assert origins.shape == directions.shape == (1, 6, 8, 3)
    top_right = directions[0, 0, 7]
    assert (top_right / top_right[2]).tolist() == pytest.approx([3.5 / 2, -2.5 / 4, 1])
    assert top_right.norm() == pytest.approx(1)


def test_points_on_a_ray_project_to_its_pixel_far_from_the_origin():
    cameras = ring(np.add(EYES, 5e6), [5e6] * 3, distortion=LENS)
    pixels = torch.tensor([[0, 0], [8, 6], [2.5, 4.25]], dtype=torch.float64)
    origins, directions = cameras.rays(pixels)
    projected, z = cameras.project(origins + 2 * directions)
    torch.testing.assert_close(projected, pixels.expand(3, 3, 2), atol=1e-7, rtol=0)
    axes = cameras.world_from_camera[:, None, :3, 2]
    torch.testing.assert_close(z, 2 * (directions * axes).sum(-1))


def test_points_far_outside_the_view_do_not_fold_into_the_picture():
    cameras = Cameras(np.eye(4), [10, 10, 4, 3], [8, 6], LENS)
    pixels, _ = cameras.project([[x, 0, 1] for x in np.linspace(0.5, 20, 500)])
    assert (pixels[..., 0] > 8).all()


def test_points_at_or_behind_the_camera_stay_finite():
    cameras = Cameras(np.eye(4), [10, 10, 4, 3], [8, 6], LENS)
    pixels, z = cameras.project([[0, 0, 0], [1, 1, 0], [1, 0, -2]])
    assert pixels.isfinite().all()
    assert z.tolist() == [[0, 0, -2]]


def test_look_at_centres_the_target_and_puts_up_at_the_top():
    pixels, z = ring().project([[0, 0, 0], [0, 0, 0.5]])
    torch.testing.assert_close(pixels[:, 0], pixels.new_tensor([[4, 3]] * 3))
    assert (pixels[:, 1, 1] < 3).all()
    assert (z > 0).all()


def test_look_at_from_straight_above_is_a_rotation():
    assert ring([0, 0, 3]).world_from_camera[0, :3, 2].tolist() == [0, 0, -1]
    with pytest.raises(InputError, match="differ from the eye"):
        ring([0, 0, 0])


def test_resizing_keeps_the_corner_rays():
    cameras = ring(distortion=LENS)
    torch.testing.assert_close(
        cameras.resized(3, 11).rays([[0, 0], [3, 11]]), cameras.rays([[0, 0], [8, 6]])
    )


def test_all_rays_need_one_size():
    with pytest.raises(InputError, match="one camera at a time"):
        ring(sizes=[[8, 6], [6, 8], [8, 6]]).rays()


def test_empty_batches_keep_their_shapes():
    assert ring()[:0].project(np.ones((5, 3)))[0].shape == (0, 5, 2)
    assert ring(distortion=LENS).rays(np.ones((0, 2)))[1].shape == (3, 0, 3)


def test_gradients_reach_pose_intrinsics_and_an_all_zero_lens():
    def observe(pose, intrinsics, distortion):
        cameras = Cameras(pose, intrinsics, [8, 6], distortion)
        return *cameras.rays([[1, 2]]), *cameras.project([[0.3, 0.2, 0.1]])

    one = ring()[0]
    inputs = one.world_from_camera, one.intrinsics, one.distortion
    assert torch.autograd.gradcheck(observe, [x.clone().requires_grad_() for x in inputs])


def test_tensors_inside_lists_keep_their_gradients():
    distance = torch.tensor(3.0, requires_grad=True)
    _, z = ring([[distance, 0, 0]]).project([[0, 0, 0]])
    z.sum().backward()
    assert distance.grad == pytest.approx(1)


def test_a_fisheye_maps_angles_to_radii_even_behind_itself():
    lens = [0.05, -0.01, 0.002, 0.0001, 0, 0]
    camera = Cameras(torch.eye(4), [100, 90, 300, 200], [600, 400], lens, fisheye=True)
    angles = torch.tensor([0, 0.5, 1.2, 1.8], dtype=torch.float64)
    points = torch.stack([angles.sin() * 0.6, angles.sin() * 0.8, angles.cos()], dim=1)
    radii = angles * (1 + sum(k * angles ** (2 * n + 2) for n, k in enumerate(lens[:4])))
    pixels = torch.stack([300 + 100 * 0.6 * radii, 200 + 90 * 0.8 * radii], dim=1)
    torch.testing.assert_close(camera.project(3 * points)[0][0], pixels)
    torch.testing.assert_close(camera[0].resized(300, 200).rays(pixels / 2)[1][0], points)
