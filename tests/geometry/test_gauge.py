import torch
from torch.testing import assert_close

from ngp import Cameras
from ngp.geometry.gauge import Gauge, pixel_flow
from ngp.geometry.lie import SE3


def ring_of_cameras(n):
    torch.manual_seed(0)
    eyes = 4 * torch.nn.functional.normalize(torch.randn(n, 3))
    return Cameras.look_at(eyes, [0, 0, 0], [0, 0, 1], width=64, height=48, fov_y_degrees=60)


def test_flow_is_where_the_old_camera_saw_what_a_moved_one_sees():
    camera = ring_of_cameras(1)
    pose, pixels = camera.world_from_camera[0, :3], 48 * torch.rand(5, 2)
    local, distances = camera.rays(pixels)[1][0] @ pose[:, :3], 1 + torch.rand(5).double()

    def seen_at(step):
        points = SE3.transform(SE3.retract(pose, step), distances[:, None] * local)
        return camera.project(points)[0][0]

    expected = torch.autograd.functional.jacobian(seen_at, torch.zeros(6).double())
    assert_close(pixel_flow(local, distances, camera.intrinsics[0, :2]), expected)


def test_the_gauge_undoes_a_motion_of_the_world_but_not_that_of_one_camera():
    given = SE3.from_matrix(ring_of_cameras(50).world_from_camera)
    gauge, step = Gauge(given, 4.0), 1e-4 * torch.randn(6).double()
    moved = SE3.compose(SE3.exp(step), given)
    moved[..., 3] *= 1.0001
    assert_close(gauge.fix(moved), given, atol=1e-6, rtol=0)

    moved = torch.cat([SE3.retract(given[:1], step), given[1:]])
    assert (SE3.local(given, gauge.fix(moved))[0] - step).norm() < 0.15 * step.norm()
