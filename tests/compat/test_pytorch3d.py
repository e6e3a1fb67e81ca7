import io
import math
from collections import namedtuple

import pytest
import torch
from torch.testing import assert_close

import ngp
from ngp.compat.pytorch3d import io as files
from ngp.compat.pytorch3d import loss, transforms
from ngp.compat.pytorch3d import renderer as p3d
from ngp.compat.pytorch3d.structures import Meshes, join_meshes_as_batch
from ngp.compat.pytorch3d.utils import ico_sphere

BLUR = math.log(1 / 1e-4 - 1) * 1e-3
PARAMS = p3d.BlendParams(1e-3, 1e-2, (0.1, 0.2, 0.3))


def ball(level=1):
    sphere = ico_sphere(level)
    sphere.textures = p3d.TexturesVertex(torch.rand_like(sphere.verts_padded()).requires_grad_())
    return sphere


def renderer(shader, n_layers=1, cameras=None, **options):
    R, T = p3d.look_at_view_transform(2.7, [10, 40], [20, 200])
    cameras = cameras or p3d.FoVPerspectiveCameras(R=R, T=T)
    settings = p3d.RasterizationSettings((14, 18), BLUR * (n_layers > 1), n_layers)
    return p3d.MeshRenderer(
        p3d.MeshRasterizer(cameras, settings),
        shader(cameras=cameras, **{"blend_params": PARAMS} | options),
    )


def test_a_script_imports_by_the_originals_paths_and_is_told_what_is_missing(installed):
    import pytorch3d.transforms
    from pytorch3d.renderer.mesh.shader import SoftPhongShader

    assert SoftPhongShader is pytorch3d.renderer.SoftPhongShader
    assert not hasattr(pytorch3d.ops, "cubify")
    for name, line in {
        "renderer.PointsRenderer": "from pytorch3d.renderer import PointsRenderer",
        "loss.point_mesh_distance": "import pytorch3d.loss.point_mesh_distance",
        "ops.cubify": "pytorch3d.ops.cubify",
    }.items():
        message = f"^pytorch3d.{name} is not part of fused-ngp's front end for pytorch3d.$"
        with pytest.raises((ImportError, AttributeError), match=message):
            exec(line)


def test_the_default_pose_and_one_from_straight_above():
    R, T = p3d.look_at_view_transform()
    assert_close((R[0], T[0]), (torch.tensor([-1.0, 1, -1]).diag(), torch.tensor([0, 0, 1.0])))
    R, T = p3d.look_at_view_transform(3, [90, -90], 0)
    assert_close((R @ R.mT, R.det()), (torch.eye(3).expand(2, 3, 3), torch.ones(2)))
    assert_close(
        p3d.PerspectiveCameras(R=R, T=T).get_camera_center()[:, 1], torch.tensor([3.0, -3])
    )


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (p3d.FoVPerspectiveCameras, {"fov": 0.9, "degrees": False, "aspect_ratio": 1.2}),
        (p3d.FoVOrthographicCameras, {"min_x": -0.7, "max_y": 1.5, "scale_xyz": ((0.9, 1.1, 1),)}),
        (
            p3d.PerspectiveCameras,
            {
                "focal_length": ((-15, 14),),
                "principal_point": ((8, 6),),
                "in_ndc": False,
                "image_size": ((14, 18),),
            },
        ),
        (p3d.OrthographicCameras, {"focal_length": 0.8, "principal_point": ((0.1, -0.2),)}),
        (
            p3d.PerspectiveCameras,
            {"K": [[[2, 0, 0.1, 0], [0, 1.5, 0, 0], [0, 0, 0, 1], [0, 0, 1, 0]]]},
        ),
    ],
)
def test_every_camera_rasterizes_a_point_where_it_projects_it(kind, options):
    R, T = p3d.look_at_view_transform(2.7, 10, 20)
    cameras, mesh = kind(R=R, T=T, **options), ball()
    fragments = renderer(p3d.HardPhongShader, cameras=cameras).rasterizer(mesh)
    mesh.textures = p3d.TexturesVertex(mesh.verts_padded())
    hit = fragments.pix_to_face[0, ..., 0] >= 0
    pixels = cameras.transform_points_screen(
        mesh.sample_textures(fragments)[0, :, :, 0][hit], image_size=(14, 18)
    )
    assert hit.sum() > 30
    assert_close(pixels[:, :2], hit.nonzero().flip(1) + 0.5, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("stock", "shading"),
    [
        (p3d.SoftPhongShader, p3d.phong_shading),
        (p3d.HardFlatShader, p3d.flat_shading),
        (p3d.SoftGouraudShader, p3d.gouraud_shading),
    ],
)
def test_a_shader_of_dense_parts_equals_the_stock_one_which_makes_nothing_dense(stock, shading):
    meshes, place = join_meshes_as_batch([ball(1), ball(0)]), torch.randn(2, 3, requires_grad=True)
    render = renderer(
        stock,
        6,
        lights=p3d.PointLights(location=3 * place),
        materials=p3d.Materials(shininess=[4, 9]),
    )
    fragments, shader = render.rasterizer(meshes), render.shader
    expected = shader(fragments, meshes)
    assert not {"pix_to_face", "zbuf", "bary_coords", "dists"} & vars(fragments).keys()

    texels = [] if shading is p3d.gouraud_shading else [meshes.sample_textures(fragments)]
    colors = shading(meshes, fragments, shader.lights, shader.cameras, shader.materials, *texels)
    found = (p3d.hard_rgb_blend if stock is p3d.HardFlatShader else p3d.softmax_rgb_blend)(
        colors, fragments, PARAMS
    )
    assert_close(found, expected)
    leaves = [place, *meshes.textures.verts_features_list()]
    assert_close(
        *(
            torch.autograd.grad(x.square().sum(), leaves, retain_graph=True)
            for x in (found, expected)
        ),
        rtol=1e-4,
        atol=1e-4,
    )


def test_edits_of_dense_fragments_count_and_foreign_faces_are_refused():
    render, meshes = renderer(p3d.HardPhongShader), ball().extend(2)
    fragments = render.rasterizer(meshes)
    fragments.pix_to_face[0] = -1
    assert render.shader(fragments, meshes)[..., 3].sum((1, 2)).sign().tolist() == [0, 1]
    with pytest.raises(ngp.InputError, match="of other meshes"):
        render.shader(fragments, ball(0).extend(2))


def test_an_empty_mesh_in_a_batch_gives_empty_fragments():
    mesh = ball()
    textures = p3d.TexturesVertex([torch.tensor([]), *mesh.textures.verts_features_list()])
    meshes = Meshes(
        [torch.tensor([]), *mesh.verts_list()], [torch.tensor([]), *mesh.faces_list()], textures
    )
    render = renderer(p3d.SoftPhongShader, 3)
    picture, fragments = p3d.MeshRendererWithFragments(render.rasterizer, render.shader)(meshes)
    assert all(
        (x[0] == -1).all()
        for x in (fragments.pix_to_face, fragments.zbuf, fragments.dists, fragments.bary_coords)
    )
    assert_close(picture[0], torch.tensor([0.1, 0.2, 0.3, 0]).expand(14, 18, 4))
    assert_close(picture[1], render(mesh)[1])


def test_lights_poses_and_backgrounds_from_a_network_get_gradients_batch_after_batch():
    p, mesh = torch.nn.Parameter(torch.tensor([0.5, 1.0, 3.0])), ball().extend(2)
    backdrop = torch.rand(2, 14, 18, 3, requires_grad=True)
    params = namedtuple("Params", "sigma gamma background_color background_image")(
        1e-3, 1e-2, None, backdrop
    )
    render = renderer(
        p3d.SoftPhongShader,
        4,
        lights=p3d.PointLights(location=[[p[0], p[1], p[2]]]),
        blend_params=params,
    ).to("cpu")
    for _ in range(2):
        R, T = (x.requires_grad_() for x in p3d.look_at_view_transform(3, [0, 20]))
        found = render(meshes_world=mesh, R=R, T=T)
        assert all(x.any() for x in torch.autograd.grad(found.sum(), [p, R, T, backdrop]))
        lights, cameras = p3d.PointLights(location=p[None]), p3d.FoVPerspectiveCameras(R=R, T=T)
        assert_close(found, render(mesh, cameras=cameras, lights=lights))
        p.data += 1
    assert not render.rasterizer.cameras.R.requires_grad


def test_copies_of_a_mesh_share_one_texture_and_several_maps_are_several_materials():
    sphere, maps = ico_sphere(), torch.rand(1, 2, 1, 1, 3)
    ids = torch.arange(20)[None] % 2
    sphere.textures = p3d.TexturesUV(
        maps, sphere.faces_padded(), torch.rand(1, 12, 2), maps_ids=ids
    )
    meshes = sphere.extend(2).to("cpu")
    assert len(set(meshes.native(ngp.mesh.Material()))) == 1
    render = renderer(p3d.HardPhongShader, lights=p3d.AmbientLights())
    faces = render.rasterizer(meshes).pix_to_face[..., 0]
    assert_close(render(meshes)[faces >= 0][:, :3], maps[0, faces[faces >= 0] % 2, 0, 0])


def test_meshes_change_without_writing_into_their_tensors():
    verts, faces = (
        torch.rand(2, 4, 3, requires_grad=True),
        torch.tensor([[[0, 1, 2], [0, 2, 3]], [[1, 2, 3], [-1] * 3]]),
    )
    meshes = Meshes(verts, faces, p3d.TexturesVertex(verts))
    moved = (
        meshes.offset_verts(torch.ones(8, 3))
        .offset_verts_(torch.ones(3))
        .scale_verts_(torch.tensor([1, 3.0]))
    )
    assert_close(moved.verts_padded(), (verts + 2) * torch.tensor([1, 3.0])[:, None, None])
    assert (
        verts._version == 0
        and torch.equal(meshes.verts_padded(), verts)
        and torch.equal(meshes.faces_padded(), faces)
    )
    assert meshes.faces_packed()[-1].tolist() == [5, 6, 7] and len(meshes.edges_packed()) == 8
    assert [x.num_faces_per_mesh().item() for x in meshes.extend(2).clone()] == [2, 2, 1, 1]
    assert torch.equal(meshes[[1, 0]][0].textures.verts_features_packed(), verts[1])


def test_cameras_are_indexed_and_transforms_act_on_rows():
    R, T = p3d.look_at_view_transform([2, 3, 4], 30, 50)
    cameras = p3d.FoVPerspectiveCameras(R=R, T=T)
    assert [x.get_camera_center().norm().item() for x in cameras] == pytest.approx([2, 3, 4])
    points, transform = torch.rand(5, 3), transforms.Rotate(R[0]).translate(1, 2, 3).scale(2)
    assert_close(transform.transform_points(points), 2 * (points @ R[0] + torch.tensor([1, 2, 3])))
    assert_close(transform.compose(transform.inverse()).get_matrix()[0], torch.eye(4))


def test_chamfer_honours_lengths_weights_and_normals():
    x, y, up = torch.rand(2, 9, 3), torch.rand(2, 7, 3), torch.ones(2, 9, 3)
    found, turned = loss.chamfer_distance(
        x, y, torch.tensor([9, 4]), None, up, -up[:, :7], torch.tensor([1.0, 3])
    )
    assert_close(
        found,
        (ngp.mesh.chamfer_distance(x[0], y[0]) + 3 * ngp.mesh.chamfer_distance(x[1, :4], y[1])) / 4,
    )
    assert turned.abs() < 1e-6 and loss.chamfer_distance(x, y)[1] is None


def test_an_obj_keeps_its_numbering_and_nan_is_not_saved(tmp_path):
    verts, faces, uvs = torch.rand(5, 3), torch.tensor([[4, 0, 2], [2, 0, 1]]), torch.rand(6, 2)
    picture = torch.randint(256, (2, 3, 3)) / 255
    files.save_obj(
        tmp_path / "a.obj", verts, faces, verts_uvs=uvs, faces_uvs=faces + 1, texture_map=picture
    )
    found, indices, aux = files.load_obj(tmp_path / "a.obj")
    assert_close(
        (found, indices.verts_idx, indices.textures_idx, aux.verts_uvs),
        (verts, faces, faces + 1, uvs),
        rtol=0,
        atol=0,
    )
    assert_close(
        files.load_objs_as_meshes([tmp_path / "a.obj"] * 2).textures.maps_padded()[1], picture
    )

    files.save_obj(text := io.StringIO(), verts, faces, decimal_places=1)
    assert_close(files.load_obj(io.StringIO(text.getvalue()))[0], verts.round(decimals=1))
    with pytest.raises(ngp.InputError, match="not finite"):
        files.save_obj(tmp_path / "b.obj", verts / 0, faces)


def test_padded_tensors_are_the_ones_that_are_rendered():
    sphere, render = ico_sphere(), renderer(p3d.HardPhongShader)
    sphere.textures = p3d.TexturesUV(
        [torch.rand(2, 2, 3)], sphere.faces_list(), [torch.rand(12, 2)]
    )
    leaves = [
        sphere.textures.maps_padded().requires_grad_(),
        sphere.verts_packed().requires_grad_(),
    ]
    assert all(x.any() for x in torch.autograd.grad(render(sphere).sum(), leaves))
    sphere.textures._maps_padded = other = torch.nn.Parameter(torch.rand(1, 3, 3, 3))
    assert torch.autograd.grad(render(sphere).sum(), other)[0].any()

    pair, colors = sphere.extend(2), torch.rand(2, 12, 3)
    pair.textures = p3d.TexturesVertex(colors)
    colors.requires_grad_().data = colors.data / 2
    assert torch.autograd.grad(render(pair).sum(), colors)[0].any((1, 2)).all()


def test_at_a_pole_the_azimuth_sets_the_roll_as_in_the_original():
    R, _ = p3d.look_at_view_transform(3, 90, [0, 90])
    assert_close(R[:, :, 0], torch.tensor([[1.0, 0, 0], [0, 0, -1]]))


def test_members_read_as_tensors_and_missing_ones_say_so():
    p = torch.ones(3, requires_grad=True)
    lights = p3d.PointLights(location=[[p[0], p[1], p[2]]])
    assert (2 * lights.location).shape == (1, 3) and lights[0].location.requires_grad
    lights.location = torch.zeros(1, 3)
    assert not lights.location.any()
    for thing in (lights, ico_sphere(), transforms.Transform3d()):
        with pytest.raises(AttributeError, match="unproject is not part of fused-ngp's front end"):
            thing.unproject()
