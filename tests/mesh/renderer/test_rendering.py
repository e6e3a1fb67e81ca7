import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import grid_sample
from torch.testing import assert_close

import ngp
from ngp.mesh import (
    AmbientLight,
    DirectionalLight,
    Material,
    Mesh,
    PointLight,
    Soft,
    Texture,
    icosphere,
    render,
    silhouettes,
)
from ngp.ops import use_backend

SOFT = Soft(sigma=0.6, n_layers=40, softness=0.2, far=4.0)
MODES = {"hard": {}, "antialiased": {"antialias": True}, "soft": {"soft": SOFT}}


def leaves_of(mesh):
    texture = mesh.materials[0].texture
    return [mesh.vertices, mesh.colors, *([mesh.uvs, texture.image] if texture else [])]


@settings(max_examples=max(4, settings().max_examples // 3))
@given(
    shading=st.sampled_from(["phong", "flat", "gouraud", "unlit"]),
    mode=st.sampled_from(["soft", "hard"]),
    wrap=st.sampled_from(["clamp", "repeat", "mirror", "zero"]),
    filter=st.sampled_from(["bilinear", "mipmap", "nearest"]),
    align_corners=st.booleans(),
    kind=st.sampled_from([PointLight, DirectionalLight]),
)
def test_the_kernels_match_the_references(
    match_reference, camera, soup, shading, mode, kind, wrap, filter, align_corners
):
    textured, plain = soup(9, wrap=wrap, filter=filter, align_corners=align_corners), soup(5)
    values = torch.rand(8, 2, 3).requires_grad_()

    def picture():
        second = Material(values[0], None, *values[1:4], 3 + values[4, :, 0])
        mixed = textured.replace(
            materials=[*textured.materials, second], face_materials=torch.arange(9) % 2
        )
        light = kind(4 * values[5] - 2, values[6], 0.6, 0.7)
        return render(
            [mixed, plain],
            camera(17, 13),
            light=light,
            shading=shading,
            background=values[7],
            **MODES[mode],
        )

    # A high power and a thin face each magnify a rounding some hundred times.
    match_reference(picture, values, *leaves_of(textured), *leaves_of(plain), error=2e-4)


@pytest.mark.parametrize("far", [math.inf, 3.0])
def test_the_blend_kernel_matches_the_reference_where_every_probability_is_slight(
    match_reference, far
):
    from ngp.ops.raster.blend import blend

    offsets = torch.tensor([0, 0, 1, 4, 74, 74, 80], dtype=torch.int32)
    depths, distances = (2 + 2 * torch.rand(80)).sort().values, 20 + 6 * torch.rand(80)
    scales = torch.tensor([[1, 0.03, far], [9, 0.5, far]])
    match_reference(
        lambda: blend(depths, distances, offsets, scales),
        depths.requires_grad_(),
        distances.requires_grad_(),
    )


@pytest.mark.parametrize("shading", ["phong", "flat", "gouraud"])
@pytest.mark.parametrize("mode", MODES)
def test_the_references_pass_gradcheck(soup, shading, mode):
    corners = [[-2, 1, 1.5], [2, 0.5, 4], [0, -2, 3.5], [-1, -1, 3], [0.2, 1, 3], [3, -1, 1]]
    corners = torch.tensor(corners).double() + 0.1 * torch.randn(6, 3)
    mesh = soup(2, dtype=torch.float64, wrap="repeat").replace(vertices=corners.requires_grad_())
    others = [
        torch.rand(shape).double().requires_grad_() for shape in ((3,), (4, 3), (5, 6, 3), (6,))
    ]

    def picture(vertices, colors, uvs, image, eye, values, background, lens):
        material = Material(
            values[0], Texture(image, "repeat"), specular=values[1], shininess=2 + lens[5]
        )
        pose = ngp.Cameras.look_at(
            0.3 * eye, [0, 0, 3], [0, -1, 0], width=6, height=5, fov_y_degrees=60
        )
        cameras = ngp.Cameras(pose.world_from_camera, pose.intrinsics + lens[:4], pose.sizes)
        given = Mesh(vertices, mesh.faces, colors, uvs=uvs, materials=[material])
        light = PointLight(values[2], diffuse=values[3])
        return render(
            given,
            cameras,
            light=light,
            shading=shading,
            background=background,
            near=2.5,
            **MODES[mode],
        )

    with use_backend("reference"):
        assert picture(*leaves_of(mesh), *others)[..., 3].sum() > 3
        assert torch.autograd.gradcheck(
            picture, (*leaves_of(mesh), *others), fast_mode=True, atol=1e-7, rtol=1e-5
        )


def test_second_derivatives_are_those_of_the_references(camera, soup):
    mesh = soup(5, wrap="clamp")

    def curvature():
        picture = render(mesh, camera(), light=PointLight([1, 1, 0]), soft=SOFT)
        (slope,) = torch.autograd.grad(picture.square().sum(), mesh.vertices, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), mesh.vertices)[0]

    found = curvature()
    with use_backend("reference"):
        assert found.norm() > 0 and (found - curvature()).norm() < 1e-3 * found.norm()


@pytest.mark.parametrize("shading", ["phong", "flat", "gouraud"])
def test_a_lit_wall_has_the_colour_of_phongs_formula(backend, camera, square, shading):
    material = Material(
        [1, 0.5, 0.25], ambient=0.5, diffuse=0.8, specular=[0.1, 0.2, 0.3], shininess=3
    )
    wall = square(-1, 1, depth=1e4, materials=[material])
    far_off = ngp.Cameras(camera().world_from_camera, [1e4, 1e4, 0.5, 0.5], [1, 1])
    lights = [
        DirectionalLight([0.6, 0, -0.8], 0.2, 0.5, 1),
        AmbientLight(0.1),
        DirectionalLight([0, 0, 1], 0, 1, 1),
    ]
    lit = (
        torch.tensor([1, 0.5, 0.25]) * (0.5 * 0.3 + 0.8 * 0.5 * 0.8)
        + torch.tensor([0.1, 0.2, 0.3]) * 0.8**3
    )
    found = render(wall, far_off, light=lights, shading=shading)[0, 0, 0]
    assert_close(found, torch.cat([lit, torch.ones(1)]), rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("wrap", "padding"), [("clamp", "border"), ("mirror", "reflection"), ("zero", "zeros")]
)
@pytest.mark.parametrize("aligned", [False, True])
def test_textures_are_sampled_as_torch_samples_pictures(camera, square, wrap, padding, aligned):
    image = torch.rand(4, 5, 3)
    for filter in ("bilinear", "nearest"):
        wall = square(0, 16, materials=[Material(texture=Texture(image, wrap, filter, aligned))])
        found = render(wall.replace(uvs=3.1 * wall.uvs - 1.05), camera(16, 16, flat=True))
        steps = 2 * (3.1 * (torch.arange(16) + 0.5) / 16 - 1.05) - 1
        grid = torch.cartesian_prod(steps, steps).flip(1).view(1, 16, 16, 2)
        assert_close(
            found[..., :3],
            grid_sample(image.movedim(2, 0)[None], grid, filter, padding, aligned).movedim(1, 3),
        )


def test_a_texture_repeats_and_its_mipmaps_average_what_a_pixel_covers(backend, camera, square):
    image = torch.rand(8, 8, 3)

    def tiled(n_tiles, filter):
        wall = square(0, 16, materials=[Material(texture=Texture(image, "repeat", filter))])
        return render(wall.replace(uvs=n_tiles * wall.uvs), camera(16, 16, flat=True))[0, ..., :3]

    assert_close(tiled(2, "bilinear"), image.repeat(2, 2, 1))
    assert_close(tiled(2, "mipmap"), image.repeat(2, 2, 1))
    assert_close(tiled(8, "mipmap"), image.view(2, 4, 2, 4, 3).mean((1, 3)).repeat(8, 8, 1))
    assert_close(tiled(100, "mipmap"), image.mean((0, 1)).expand(16, 16, 3))


@pytest.mark.parametrize("mode", MODES)
def test_a_batch_equals_its_images_one_by_one(camera, soup, mode):
    shared = soup(7, wrap="mirror")
    meshes = [shared, soup(3).replace(colors=None), soup(0), shared, soup(11, filter="mipmap")]
    cameras = ngp.Cameras.look_at(
        torch.randn(5, 3) / 3, [0, 0, 3], [0, 1, 0], width=9, height=20, fov_y_degrees=70
    )
    lights, backgrounds = torch.randn(5, 3), torch.rand(5, 20, 9, 3)

    def picture(k, meshes):
        return render(
            meshes,
            cameras[k],
            light=PointLight(lights[k]),
            background=backgrounds[k],
            **MODES[mode],
        )

    for passed, each in ((meshes, meshes), (shared, [shared] * 5)):
        assert_close(
            picture(slice(5), passed), torch.cat([picture(k, x) for k, x in enumerate(each)])
        )


@pytest.mark.parametrize("mode", MODES)
def test_nothing_in_view_gives_the_background_and_zero_gradients(backend, camera, soup, mode):
    background = torch.rand(5, 7, 3)
    for mesh in (soup(0, wrap="clamp"), soup(4, depth=-9, wrap="clamp")):
        picture = render(
            mesh, camera(7, 5), light=PointLight([0, 0, 0]), background=background, **MODES[mode]
        )
        assert torch.equal(picture[0], torch.nn.functional.pad(background, (0, 1)))
        assert not any(x.any() for x in torch.autograd.grad(picture.sum(), leaves_of(mesh)))


@pytest.mark.parametrize("shading", ["phong", "flat"])
@pytest.mark.parametrize("mode", MODES)
def test_broken_faces_draw_nothing_and_harm_nothing(backend, camera, soup, mode, shading):
    sound, light = soup(4), PointLight(torch.zeros(3, requires_grad=True))
    extra = torch.tensor(
        [[0, 0, 2], [0.25, 0.5, 2], [0.5, 1, 2], [math.nan, 0, 2], [0, math.inf, 2], [9, 9, 9]]
    )
    broken = torch.tensor([[12, 12, 13], [12, 13, 14], [0, 0, 0], [0, 1, 15], [16, 1, 2]])
    vertices = torch.cat([sound.vertices, extra]).detach().requires_grad_()
    options = {"light": light, "shading": shading, **MODES[mode]}
    picture = render(Mesh(vertices, torch.cat([broken, sound.faces])), camera(), **options)
    assert_close(picture, render(sound.replace(colors=None), camera(), **options))
    assert all(
        x.isfinite().all() for x in torch.autograd.grad(picture.sum(), [vertices, light.position])
    )


@pytest.mark.parametrize("clamped", [False, True])
def test_faces_seen_edge_on_give_finite_fragments_and_gradients(backend, camera, clamped):
    corners = [
        [0, 0, 0.01],
        [0.5, 1e-4, 90],
        [-30, 0, 90],
        [0.1, 0.1, 1],
        [0.2, 0.2, 2],
        [0.3, -0.2, 1],
    ]
    mesh = Mesh(torch.tensor(corners, requires_grad=True), torch.arange(6).view(2, 3))
    options = ngp.mesh.RasterSettings(3.0, 2, clamp_barycentrics=clamped)
    found = ngp.mesh.rasterize(mesh, camera(), options)
    total = found.barycentrics.square().sum() + found.depths.sum() + found.distances.sum()
    assert total.isfinite() and torch.autograd.grad(total, mesh.vertices)[0].isfinite().all()


@pytest.mark.parametrize(("scale", "offset"), [(1e-3, 0), (1e3, 0), (1, 5e6)])
def test_a_picture_does_not_depend_on_the_units_or_the_origin(scale, offset):
    def picture(scale, offset):
        place = lambda x: torch.as_tensor(x).double() * scale + offset  # noqa: E731
        ball = icosphere(2)
        cameras = ngp.Cameras.look_at(
            place([1, 1, 3]), place([0] * 3), [0, 1, 0], width=24, height=24, fov_y_degrees=50
        )
        mesh = Mesh(place(ball.vertices), ball.faces, ball.vertices.abs())
        return render(mesh, cameras, light=PointLight(place([2, 2, 2])), soft=Soft())

    assert_close(picture(scale, offset), picture(1, 0), rtol=0, atol=1e-4)


def test_a_transparent_background_gives_straight_colours_and_silhouettes_the_same_alpha(
    camera, soup
):
    mesh = soup(6).replace(colors=None, materials=[Material([0.2, 0.4, 0.6])])
    picture = render(mesh, camera(), background="transparent", antialias=True)
    partly = (picture[..., 3] > 0.01) & (picture[..., 3] < 0.99)
    assert partly.any() and torch.allclose(picture[partly][:, :3], torch.tensor([0.2, 0.4, 0.6]))
    assert_close(silhouettes(mesh, camera()), picture[..., 3])
    assert_close(silhouettes(mesh, camera(), SOFT), render(mesh, camera(), soft=SOFT)[..., 3])


def test_parameters_inside_lists_get_gradients_step_after_step(camera, soup):
    p, mesh = torch.nn.Parameter(torch.tensor([0.3, 0.2, 0.1])), soup(9)
    listed = [[p[0], p[1], p[2]]]
    light, gradients = PointLight(listed), []
    for _ in range(2):
        gradients += torch.autograd.grad(
            render(mesh, camera(), light=light, background=listed).sum(), p
        )
        assert_close(
            gradients[-1],
            torch.autograd.grad(render(mesh, camera(), light=PointLight(p), background=p).sum(), p)[
                0
            ],
        )
        p.data += 0.5
    assert not torch.allclose(*gradients)


@pytest.mark.parametrize("mode", MODES)
def test_nothing_writes_into_an_input_and_a_second_backward_is_explained(camera, soup, mode):
    mesh, background = soup(5, wrap="clamp"), torch.rand(18, 23, 3)
    inputs = [*leaves_of(mesh), mesh.faces, background]
    before = [x.clone() for x in inputs]
    picture = render(
        mesh, camera(), light=PointLight([0, 0, 0]), background=background, **MODES[mode]
    )
    picture += 1
    picture.sum().backward()
    assert all(x._version == 0 and torch.equal(x, y) for x, y in zip(inputs, before, strict=True))
    with pytest.raises(
        ngp.StaleGraphError, match=r"run at .*test_rendering.py.*kept from an earlier batch"
    ):
        picture.sum().backward()


def test_gradients_repeat_bit_for_bit_on_any_number_of_threads(camera, soup, threads):
    mesh = soup(300, wrap="repeat")

    def gradients(n_threads):
        threads(n_threads)
        picture = render(mesh, camera(40, 40), light=PointLight([0, 0, 0]), soft=SOFT)
        return torch.cat(
            [x.flatten() for x in torch.autograd.grad(picture.square().sum(), leaves_of(mesh))]
        )

    assert torch.equal(gradients(4), gradients(1))


def test_other_dtypes_autocast_and_inference_mode_draw_the_same(camera, soup):
    mesh = soup(6)
    mesh = mesh.replace(
        vertices=mesh.vertices.detach().half().requires_grad_(), faces=mesh.faces.int()
    )
    options = {"light": PointLight([0, 1, 0]), "antialias": True}
    with torch.inference_mode():
        expected = render(mesh.replace(vertices=mesh.vertices.double()), camera(), **options)
    with torch.autocast("cpu"):
        found = render(mesh, camera(), **options)
    assert_close(found, expected)
    assert torch.autograd.grad(found.sum(), mesh.vertices)[0].dtype == torch.float16


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shading": "phong"}, "phong shading needs a light"),
        ({"shading": "toon"}, "shading must be one of unlit, flat"),
        ({"background": None}, "background must be numbers, got None"),
        ({"background": torch.zeros(18, 23, 3).byte()}, "divide bytes by 255"),
        ({"background": "blue"}, "background must be one of white"),
        ({"background": torch.zeros(4, 4, 3)}, r"or a picture, \[18, 23, 3\].*got \[4, 4, 3\]"),
        (
            {"light": PointLight(torch.zeros(3, 3))},
            r"the light's position .* \[2, 3\], got \[3, 3\]",
        ),
        ({"soft": SOFT, "antialias": True}, "not both"),
    ],
)
def test_bad_arguments_are_named(camera, soup, options, message):
    with pytest.raises(ngp.InputError, match=message):
        render(soup(1), camera(n=2), **options)


def test_a_picture_depends_on_neither_far_images_nor_unused_vertices(camera, soup):
    mesh = soup(9).replace(colors=None)
    far = mesh.replace(vertices=torch.cat([mesh.vertices, torch.full((50, 3), 1e8)]))
    options = {"light": PointLight([0, 0, 0]), "soft": Soft()}
    both = render([far, mesh.replace(vertices=7 * mesh.vertices)], camera(), **options)
    assert_close(both[:1], render(mesh, camera(), **options))


def test_counts_and_sizes_must_agree(camera, soup):
    with pytest.raises(ngp.InputError, match="got 3 meshes and 2 cameras"):
        render([soup(1)] * 3, camera(n=2))
    with pytest.raises(ngp.InputError, match="share one size"):
        render(soup(1), ngp.Cameras.concatenate([camera(4, 4), camera(5, 4)]))
