import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import ngp
from ngp.ops import use_backend


def camera(width, height, distortion=None):
    pinhole = ngp.Cameras.look_at(
        [3, 1, 1.5], [0, 0, 0], [0, 0, 1], width=width, height=height, fov_y_degrees=45
    )
    return ngp.Cameras(pinhole.world_from_camera, pinhole.intrinsics, pinhole.sizes, distortion)


@pytest.fixture(scope="module")
def sphere(sphere_run):
    return ngp.load(sphere_run)


@settings(max_examples=min(12, settings().max_examples))
@given(
    size=st.sampled_from([(1, 1), (16, 16), (35, 5), (18, 17)]),
    contracted=st.booleans(),
    preview=st.booleans(),
    distortion=st.sampled_from([None, [0.1, -0.05, 0, 0, 0.01, -0.02]]),
)
def test_the_frame_kernel_matches_the_reference(
    native_backend, mlp_error, random_field, size, contracted, preview, distortion
):
    view = camera(*size, distortion)
    field = random_field(contracted)
    scene = ngp.Scene(field, ngp.Bounds([0, 0, 0], 1.2, contracted=contracted), view)

    def render():
        color = scene.render(view, background=(0.2, 0.5, 0.9), preview=preview)
        rgba = scene.render(view, background="transparent", preview=preview)
        depth = scene.render(view, output="depth", preview=preview)
        return torch.cat([color, rgba[..., 3:], depth / (1 + depth)], dim=-1)

    found = render()
    with use_backend("reference"):
        errors = (found - render()).abs().amax(dim=-1)
    # Rounding may put a sample on either side of a limit, and a preview shares it among pixels.
    assert (errors > 1e-4 + 2 * mlp_error()).sum() <= (9 if preview else 1) * (size != (1, 1))


def test_backgrounds_agree_with_the_transparent_picture(sphere):
    view = camera(40, 30)
    rgba = sphere.render(view, background="transparent")
    color, alpha = rgba[..., :3], rgba[..., 3:]
    assert alpha[0, 15, 20] > 0.99 and alpha[0, 0, 0] < 0.01
    assert_close(sphere.render(view, background="black"), color * alpha)
    assert_close(sphere.render(view), color * alpha + 1 - alpha)


@pytest.mark.parametrize("output", ["color", "depth", "distance", "normal"])
def test_autocast_and_the_default_dtype_change_no_picture(sphere, output):
    view = camera(40, 30)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.autocast("cpu"):
            picture = sphere.render(view, output=output)
    finally:
        torch.set_default_dtype(torch.float32)
    assert_close(picture, sphere.render(view, output=output), atol=0, rtol=0)


def test_depth_and_normals_are_in_the_datasets_frame(sphere):
    view = camera(40, 30)
    depth, normals = (sphere.render(view, output=output)[0] for output in ("depth", "normal"))
    origins, directions = (x[0].float() for x in view.rays())
    axis, hit = view.world_from_camera[0, :3, 2].float(), depth[..., 0] > 0
    points = (origins + directions * depth / (directions @ axis)[..., None])[hit]
    assert (points.norm(dim=1) - 1).abs().median() < 0.1
    assert (normals[hit] * points).sum(dim=1).median() > 0.8
    assert_close(normals.norm(dim=-1), hit.float())
    assert not hit[0, 0]


def test_a_batch_of_cameras_renders_like_each_alone(sphere):
    cameras = sphere.cameras[:3]
    assert torch.equal(sphere.render(cameras), torch.cat([sphere.render(c) for c in cameras]))


@pytest.mark.parametrize(
    ("cameras", "options", "message"),
    [
        (camera(4, 4), {"output": "albedo"}, "output must be one of"),
        (camera(4, 4), {"background": "grey"}, "background must be one of"),
        (camera(4, 4), {"background": (1, 1)}, "three numbers"),
        (camera(20000, 4), {}, "16384 pixels a side"),
        (ngp.Cameras.concatenate([camera(4, 4), camera(5, 4)]), {}, "of one size"),
    ],
)
def test_bad_arguments_are_refused(sphere, cameras, options, message):
    with pytest.raises(ngp.InputError, match=message):
        sphere.render(cameras, **options)
