import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from ngp import Cameras, InputError, StaleGraphError
from ngp.geometry.lie import SO3
from ngp.native.splats import SplatLayers
from ngp.ops import use_backend
from ngp.ops.raster.rasterize_splats import rasterize_splats
from ngp.splats import Splats, render
from ngp.splats.splats import tensors_of

LENSES = {
    "pinhole": {},
    "distorted": {"distortion": [-0.2, 0.03, 0, 0, 0.01, -0.02]},
    "fisheye": {"distortion": [0.05, 0, 0, 0, 0, 0], "fisheye": True},
}
few = settings(max_examples=max(3, settings().max_examples // 6))


def random_splats(n, degree=2, size=-2.0):
    shapes = torch.randn(n, 3), size + 0.7 * torch.randn(n, 3), torch.randn(n, 4)
    return Splats(*shapes, 3 * torch.randn(n), 0.5 * torch.randn(n, (degree + 1) ** 2, 3))


def camera(width=37, height=21, lens="pinhole"):
    eye, size = [0.5, -3, 1], {"width": width, "height": height}
    return replace(
        Cameras.look_at(eye, [0, 0, 0], [0, 0, 1], **size, fov_y_degrees=50), **LENSES[lens]
    )


def with_gradients(splats):
    return [tensor.requires_grad_() for tensor in tensors_of(splats)]


@few
@given(
    n=st.sampled_from([1, 9, 150]),
    degree=st.integers(0, 3),
    size=st.sampled_from([-4.0, -2.0, -1.0]),
    sides=st.tuples(st.integers(9, 40), st.integers(9, 35)),
    lens=st.sampled_from(list(LENSES)),
)
def test_the_kernels_match_the_reference(match_reference, n, degree, size, sides, lens):
    splats, view = random_splats(n, degree, size), camera(*sides, lens)
    # A splat that rounding takes over the least light or alpha moves a pixel by up to 1/255.
    match_reference(lambda: render(splats, view), *with_gradients(splats), error=1e-3)
    with torch.no_grad():
        found = render(splats, view)
        with use_backend("reference"):
            assert (found - render(splats, view)).abs().mean() < 1e-5


def test_a_picture_follows_the_rules_of_3dgs(backend):
    """Written out from the paper, with matrices."""
    splats, view = random_splats(30, degree=1), camera()
    splats = splats.replace(positions=0.4 * splats.positions)
    x = Splats(*(tensor.double() for tensor in tensors_of(splats)))
    axes = SO3.from_quaternion(x.rotations / x.rotations.norm(dim=1, keepdim=True))
    axes = axes * x.log_scales.exp()[:, None]
    (centers,), (depths,) = (part.to(x.positions) for part in view.project(x.positions))
    jacobians = (
        torch.autograd.functional.jacobian(
            lambda points: view.project(points)[0][0].sum(0), x.positions
        )
        .transpose(0, 1)
        .to(depths)
    )
    covariances = jacobians @ axes @ axes.mT @ jacobians.mT + 0.3 * torch.eye(2)
    toward = torch.nn.functional.normalize(x.positions - view.centers.to(depths), dim=1)
    first_band = 0.48860251 * toward[:, [1, 2, 0]] * torch.tensor([-1, 1, -1])
    colors = 0.5 + 0.28209479 * x.harmonics[:, 0] + (first_band[:, None] @ x.harmonics[:, 1:])[:, 0]
    pixels = torch.cartesian_prod(torch.arange(21), torch.arange(37)).flip(1) + 0.5
    picture, light = 0, torch.ones(len(pixels), 1)
    for k in depths.argsort():
        offsets = pixels - centers[k]
        power = -0.5 * (offsets @ covariances[k].inverse() * offsets).sum(1, keepdim=True)
        alpha = (x.opacities[k] * power.exp()).clamp_max(0.99)
        alpha = alpha * (alpha >= 1 / 255)
        picture, light = picture + light * alpha * colors[k].clamp_min(0), light * (1 - alpha)
    expected = torch.cat([picture + light, 1 - light], dim=1).view(1, 21, 37, 4).float()
    assert_close(render(splats, view), expected, rtol=0, atol=3e-4)  # Drawing stops at 1e-4.


@pytest.mark.parametrize("lens", LENSES)
def test_a_small_splat_lands_where_the_camera_projects_it(backend, lens):
    view, position = camera(64, 48, lens), torch.tensor([[1.1, 0.2, -0.6]])
    alpha = render(Splats.from_points(position, torch.ones(1, 3), 0.08), view)[0, ..., 3]
    rows, columns = (torch.arange(n) + 0.5 for n in alpha.shape)
    center = torch.stack([alpha.sum(0) @ columns, alpha.sum(1) @ rows]) / alpha.sum()
    assert_close(center, view.project(position)[0][0, 0].to(center), rtol=0, atol=0.02)


@pytest.mark.parametrize("lens", LENSES)
def test_gradients_by_splats_and_cameras_are_true(lens):
    splats = Splats(*(tensor.double() for tensor in tensors_of(random_splats(3, 1, -1.0))))
    view = camera(8, 6, lens)

    def draw(shift, intrinsics, *tensors):
        pose = view.world_from_camera + torch.nn.functional.pad(shift[:, None], (3, 0, 0, 1))
        return render(
            Splats(*tensors), replace(view, world_from_camera=pose, intrinsics=intrinsics)
        )

    leaves = [x.clone().requires_grad_() for x in (torch.zeros(3).double(), view.intrinsics)]
    assert torch.autograd.gradcheck(draw, (*leaves, *with_gradients(splats)), fast_mode=True)


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_a_splat_that_is_not_finite_changes_no_pixel_and_no_gradient(backend, value):
    splats = random_splats(20)
    for k, tensor in enumerate(tensors_of(splats)):
        tensor.view(20, -1)[k, 0] = abs(value) if tensor is splats.log_scales else value
    leaves = with_gradients(splats)
    picture = render(splats, camera())
    assert_close(picture, render(splats[5:], camera()))
    assert all(x.isfinite().all() for x in torch.autograd.grad(picture.sum(), leaves))


def test_no_splats_leave_the_background(backend):
    splats = random_splats(0)
    picture = render(splats, camera(), background=[0.1, 0.2, 0.3])
    assert_close(picture, torch.tensor([0.1, 0.2, 0.3, 0]).expand(1, 21, 37, 4))


def test_a_scene_far_from_the_origin_looks_the_same():
    splats, view, shift = random_splats(50), camera(), torch.tensor([4e6, -5e5, 0]).double()
    pose = view.world_from_camera.clone()
    pose[:, :3, 3] += shift
    far = splats.replace(positions=splats.positions + shift), replace(view, world_from_camera=pose)
    assert (render(*far) - render(splats, view)).abs().mean() < 1e-5


def test_results_do_not_depend_on_the_threads(threads):
    splats, results = random_splats(20_000, size=-4.0), []
    leaves = with_gradients(splats)
    for n in (1, 3):
        threads(n)
        picture = render(splats, camera(90, 70))
        results.append((picture, *torch.autograd.grad(picture.square().sum(), leaves)))
    assert all(map(torch.equal, *results))


def test_a_second_backward_is_refused():
    splats = random_splats(5)
    with_gradients(splats)
    loss = render(splats, camera()).sum()
    loss.backward()
    with pytest.raises(StaleGraphError):
        loss.backward()


def test_splats_that_would_fill_the_memory_are_refused(native_backend):
    footprints = torch.tensor([[0, 0, 0, 1e6, 1e6, -1, 1, 1, 1]]).repeat(100, 1)
    with pytest.raises(InputError, match="too large to draw"):
        rasterize_splats(SplatLayers(footprints, torch.ones(100), 64, 64, max_overlaps=200))
