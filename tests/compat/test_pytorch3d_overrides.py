"""What a program sets, replaces or edits reaches the picture."""

import copy
import dataclasses
import pickle

import pytest
import torch
from torch.testing import assert_close

import ngp
from ngp.compat.pytorch3d import renderer as p3d
from ngp.compat.pytorch3d.renderer.mesh.rasterizer import Fragments
from ngp.compat.pytorch3d.structures import Meshes, Pointclouds, join_meshes_as_batch
from ngp.compat.pytorch3d.transforms import Transform3d, Translate
from ngp.compat.pytorch3d.utils import ico_sphere, torus

POSE = dict(zip("RT", p3d.look_at_view_transform(3, 25, 40), strict=True))
PINHOLE = torch.tensor([[[2.0, 0, 0, 0], [0, 2, 0, 0], [0, 0, 0, 1], [0, 0, 1, 0]]])
SHADERS = [p3d.SoftPhongShader, p3d.HardFlatShader, p3d.HardGouraudShader]


def colored(meshes):
    meshes.textures = p3d.TexturesVertex([x.sin().abs() for x in meshes.verts_list()])
    return meshes


def pair():
    return colored(join_meshes_as_batch([ico_sphere(0), torus(0.3, 0.7, 4, 5)]))


def draw(meshes, cameras=None, shader=p3d.HardPhongShader, rasterizer=p3d.MeshRasterizer, **kwargs):
    cameras = cameras or p3d.FoVPerspectiveCameras(**POSE)
    settings = p3d.RasterizationSettings((14, 18))
    return p3d.MeshRenderer(rasterizer(cameras, settings), shader(cameras=cameras))(
        meshes, **kwargs
    )


@pytest.mark.parametrize("kind", [p3d.PerspectiveCameras, p3d.FoVOrthographicCameras])
def test_every_entry_of_k_counts_in_projection_and_unprojection(kind):
    K, points = PINHOLE + 0.05 * torch.randn(4, 4), torch.rand(9, 3) + torch.tensor([0, 0, 2])
    clip = torch.cat([points, torch.ones(9, 1)], 1) @ K[0].T
    cameras = kind(K=K)
    assert_close(projected := cameras.transform_points(points), clip[:, :3] / clip[:, 3:])
    assert_close(cameras.unproject_points(torch.cat([projected[:, :2], points[:, 2:]], 1)), points)


@pytest.mark.parametrize(("row", "column"), [(0, 1), (0, 3), (3, 0), (3, 2), (3, 3)])
def test_the_rasterizer_and_its_gradient_follow_every_entry_of_k(row, column):
    corners = torch.tensor([[-4.0, -4, 3], [0, 5, 4], [4, -4, 2]])
    triangle = Meshes([corners], [torch.tensor([[0, 1, 2]])])

    def weights(K):
        rasterizer = p3d.MeshRasterizer(p3d.PerspectiveCameras(K=K), p3d.RasterizationSettings(3))
        return rasterizer(triangle).bary_coords[0, 0, 0, 0]

    step = torch.zeros(1, 4, 4)
    step[0, row, column] = 0.01
    K = (PINHOLE + 10 * step).requires_grad_()
    seen = p3d.PerspectiveCameras(K=K).transform_points(corners)[:, :2]
    on_picture = weights(K) * corners[:, 2]
    assert_close(on_picture @ seen / on_picture.sum(), torch.full((2,), 2 / 3))
    (gradient,) = torch.autograd.grad(weights(K)[0], K)
    slope = (weights(K + step)[0] - weights(K - step)[0]) / 0.02
    assert_close(gradient[0, row, column], slope, rtol=1e-2, atol=1e-5)


def test_a_cameras_replaced_transforms_are_used():
    class Moved(p3d.PerspectiveCameras):
        def get_world_to_view_transform(self, **kwargs):
            return Translate(0.3, 0, 3)

    class Wide(p3d.FoVPerspectiveCameras):
        def compute_projection_matrix(self, znear, zfar, fov, aspect_ratio, degrees):
            return super().compute_projection_matrix(znear, zfar, fov + 20, aspect_ratio, degrees)

    class WithoutMatrix(p3d.CamerasBase):
        in_ndc = is_perspective = lambda self: True

        def transform_points(self, points, eps=None, **kwargs):
            seen = self.get_world_to_view_transform().transform_points(points)
            return seen / seen[..., 2:]

    for own, stock in [
        (Moved(), p3d.PerspectiveCameras(T=[[0.3, 0, 3]])),
        (Wide(**POSE), p3d.FoVPerspectiveCameras(fov=80, **POSE)),
        (WithoutMatrix(**POSE), p3d.PerspectiveCameras(**POSE)),
    ]:
        assert_close(draw(pair(), own), draw(pair(), stock))


def test_a_rasterizers_transform_is_used():
    class Shifted(p3d.MeshRasterizer):
        def transform(self, meshes_world, **kwargs):
            return super().transform(meshes_world, **kwargs).offset_verts(torch.tensor([0.3, 0, 0]))

    cameras = p3d.PerspectiveCameras(**POSE)
    shifted = p3d.PerspectiveCameras(principal_point=[[0.3, 0]], **POSE)
    assert_close(draw(pair(), cameras, rasterizer=Shifted), draw(pair(), shifted))


@pytest.mark.parametrize("shader", SHADERS)
def test_a_lights_own_methods_give_what_the_fused_kernel_does(shader):
    class Brighter(p3d.PointLights):
        def diffuse(self, normals, points):
            return 2 * super().diffuse(normals, points)

    place, shiny = torch.tensor([[1.0, 2, 3], [3, 1, 1]]), p3d.Materials(shininess=[3, 7])
    stock = p3d.PointLights(location=place, diffuse_color=[[0.6] * 3])
    expected = draw(pair(), shader=shader, lights=stock, materials=shiny)
    found = draw(pair(), shader=shader, lights=Brighter(location=place), materials=shiny)
    assert_close(found, expected)
    dark = p3d.AmbientLights(ambient_color=[[0, 0, 0]])
    dark.specular = lambda points, **_: 0 * points + 0.25
    found = draw(pair(), shader=shader, lights=dark)
    assert_close(found[found[..., 3] > 0][:, :3].aminmax()[:], (torch.tensor(0.25),) * 2)


def test_a_textures_replaced_methods_are_used():
    class Sampled(p3d.TexturesVertex):
        def sample_textures(self, fragments, **kwargs):
            return super().sample_textures(fragments, **kwargs) / 2

    class Read(p3d.TexturesVertex):
        def verts_features_packed(self):
            return super().verts_features_packed() / 2

    class Gray(p3d.TexturesBase):
        def __init__(self):
            self._N, self.device = 2, torch.device("cpu")

        def sample_textures(self, fragments, **kwargs):
            return torch.full_like(fragments.bary_coords, 0.5)

    def picture(textures):
        meshes = pair()
        meshes.textures = textures
        return draw(meshes.clone())

    ones = [torch.ones(12, 3), torch.ones(20, 3)]
    for textures in (Sampled(ones), Read(ones), Gray()):
        assert_close(picture(textures), picture(p3d.TexturesVertex([x / 2 for x in ones])))


def test_a_shader_finds_the_cameras_where_the_call_put_them():
    class Centre(p3d.HardPhongShader):
        def forward(self, fragments, meshes, **kwargs):
            return self.cameras.get_camera_center()

    class Elsewhere(p3d.HardDepthShader):
        def _get_cameras(self, **kwargs):
            return p3d.FoVPerspectiveCameras(zfar=7)

    cameras = p3d.PerspectiveCameras()
    assert_close(draw(pair(), cameras, Centre, **POSE).norm(), torch.tensor(3.0))
    assert not cameras.T.any() and draw(pair(), shader=Elsewhere).max() == 7


EDITS = {
    "item": lambda x: x.verts_list().__setitem__(slice(2), [v / 2 for v in x.verts_list()]),
    "in items": lambda x: [v.div_(2) for v in x.verts_list()],
    "in single meshes": lambda x: [mesh.verts_list()[0].div_(2) for mesh in x],
    "in packed": lambda x: x.verts_packed().div_(2),
    "in padded": lambda x: x.verts_padded().div_(2),
    "_list": lambda x: setattr(x, "_verts_list", [v / 2 for v in x.verts_list()]),
    "_packed": lambda x: setattr(x, "_verts_packed", x.verts_packed() / 2),
    "_padded": lambda x: setattr(x, "_verts_padded", x.verts_padded() / 2),
    "same device": lambda x: x.to("cpu").scale_verts_(0.5),
}
BATCHES = {
    "list": pair,
    "padded": lambda: colored(Meshes(pair().verts_padded(), pair().faces_padded())),
    "extended": lambda: pair()[1].extend(2),
}


@pytest.mark.parametrize("make", BATCHES.values(), ids=BATCHES)
@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_an_edit_through_any_layout_reaches_the_others_and_the_picture(make, edit):
    meshes, expected = make(), make().scale_verts(0.5)
    meshes.verts_list(), meshes.verts_packed(), meshes.verts_padded()
    edit(meshes)
    assert_close(draw(meshes), draw(expected))
    for layout in ("list", "packed", "padded"):
        assert_close(*(getattr(x, f"verts_{layout}")() for x in (meshes, expected)))


def test_a_list_that_a_program_holds_stays_the_batchs():
    meshes = pair()
    held = meshes.verts_list()
    meshes.verts_packed().zero_()
    assert not meshes.verts_padded().any() and not held[1].any()
    held[0] = torch.ones(12, 3)
    assert meshes.verts_packed().sum() == 36


def test_faces_normals_textures_and_clouds_take_edits_too():
    meshes, turned = pair(), pair()
    meshes.faces_packed().copy_(meshes.faces_packed().flip(1))
    assert_close(meshes.faces_list(), [x.flip(1) for x in turned.faces_list()])
    turned.verts_normals_packed().neg_()
    turned.faces_normals_padded().neg_()
    for shader in SHADERS:
        assert_close(draw(meshes, shader=shader), draw(turned, shader=shader))

    with torch.inference_mode():
        meshes.textures.verts_features_padded().zero_()
    assert not draw(meshes, lights=p3d.AmbientLights())[:, 7, 9, :3].prod(1)[0]
    clouds = Pointclouds([torch.ones(2, 3), torch.ones(1, 3)])
    clouds.points_padded()[1] = 5
    clouds._features_packed = torch.zeros(3, 4)
    assert clouds.points_packed().sum() == 21 and clouds.features_padded().shape == (2, 2, 4)


def test_copies_and_their_source_are_edited_apart():
    mesh = pair()[0]
    copies, moved = mesh.extend(2), mesh.offset_verts(torch.zeros(3))
    expected = draw(mesh)
    copies.verts_list()[0].zero_()
    copies.textures.verts_features_list()[0].zero_()
    moved.textures.verts_features_packed().zero_()
    moved.faces_packed().zero_()
    assert_close(draw(mesh), expected)
    given = mesh.verts_list()[0]
    mesh.verts_padded().zero_()
    assert given.any() and not mesh.verts_packed().any()
    given.zero_()
    assert_close(draw(copies)[1:], expected)


def test_what_is_learned_is_read_anew_step_after_step():
    verts = torch.nn.Parameter(pair().verts_padded())
    meshes = colored(Meshes(verts, pair().faces_padded())).detach().update_padded(verts)
    copies, optimizer = meshes.extend(2), torch.optim.SGD([verts], 0.1)
    for _ in range(2):
        with torch.no_grad():
            meshes.verts_packed()
        (meshes.verts_packed().sum() + draw(copies).sum() + meshes.verts_list()[0].sum()).backward()
        optimizer.step()
        verts.data *= 0.9
        assert_close(copies.verts_padded()[::2], verts)
    for other in (copy.deepcopy(meshes.detach()), pickle.loads(pickle.dumps(meshes.detach()))):
        assert_close(other.verts_packed(), verts.flatten(0, 1))


def test_edits_that_cannot_be_honoured_are_refused_by_name():
    meshes = pair()
    with pytest.raises(AttributeError, match="Meshes._edges_packed"):
        meshes._edges_packed = torch.zeros(1, 2)
    packed, padded = meshes.verts_packed(), meshes.verts_padded()
    packed += 1
    padded += 2
    with pytest.raises(ngp.InputError, match=r"verts_packed\(\) and verts_padded\(\)"):
        draw(meshes)
    meshes = pair()
    packed, padded = meshes.verts_packed(), meshes.verts_padded().mul_(2)
    draw(meshes)
    packed += 1
    with pytest.raises(ngp.InputError, match=r"verts_packed\(\) was edited"):
        draw(meshes)


def test_an_item_of_lights_or_materials_is_set_alone():
    lights = p3d.PointLights(location=torch.rand(2, 3), diffuse_color=torch.ones(1, 3))
    materials = p3d.Materials(shininess=[1, 2])
    lights[1].diffuse_color = (0, 0.5, 0)
    lights.ambient_color[0] = 0
    materials[0].shininess = 9
    assert lights.diffuse_color.sum(1).tolist() == [3, 0.5] and lights[1].ambient_color.all()
    assert materials.shininess.tolist() == [9, 2]
    assert_close(draw(pair()[1], lights=lights[1])[0], draw(pair(), lights=lights)[1])


def test_a_composed_transform_follows_what_it_was_made_of():
    matrix = torch.eye(4)[None]
    chain = Translate(1, 0, 0).compose(Transform3d(matrix=matrix))
    matrix[0, 3, 1] = 2
    assert chain.transform_points(torch.zeros(1, 3)).tolist() == [[1, 2, 0]]


def test_blending_keeps_to_the_layers_of_fragments_with_gaps_and_in_any_order():
    faces = torch.tensor([[-1, 0, 0], [0, -1, 0]]).view(1, 1, 2, 3)
    depths, colors = torch.tensor([3.0, 2, 1.9]).expand(1, 1, 2, 3), torch.rand(1, 1, 2, 3, 5)
    fragments = Fragments(faces, depths, None, -torch.ones(1, 1, 2, 3))
    params = p3d.BlendParams(gamma=1e-2, background_color=(0.5,) * 5)
    hard = p3d.hard_rgb_blend(colors, dataclasses.replace(fragments, dists=None), params)[0, 0]
    assert hard[0].tolist() == [0.5] * 5 + [0] and torch.equal(hard[1, :5], colors[0, 0, 1, 0])
    shares = torch.where(faces >= 0, -depths / 0.99, -torch.inf).softmax(3)
    soft = p3d.softmax_rgb_blend(colors, fragments, params)
    assert_close(soft[..., :5], (shares[..., None] * colors).sum(3))


@pytest.mark.parametrize("behind", [1, 2])
@pytest.mark.parametrize("kind", [p3d.FoVPerspectiveCameras, p3d.PerspectiveCameras])
def test_a_face_through_the_near_plane_is_drawn_with_its_true_gradient(kind, behind):
    corners = torch.tensor([[0.2, -1, -2.0], [9, -1.2, 9], [-9, -0.9, 8]])
    corners[:, 2] = corners[:, 2] if behind == 1 else torch.tensor([9, -2, -3])
    rasterizer = p3d.MeshRasterizer(kind(), p3d.RasterizationSettings(8))

    def depths(verts):
        return rasterizer(Meshes([verts], [torch.tensor([[0, 1, 2]])])).zbuf[0, 6:, 2:6, 0]

    def exact(verts):
        xy = torch.cartesian_prod(*(1 - (2 * torch.arange(*x) + 1) / 8 for x in ((6, 8), (2, 6))))
        rays = kind().unproject_points(torch.cat([xy.flip(1), torch.ones(8, 1)], 1))
        normal = torch.linalg.cross(verts[1] - verts[0], verts[2] - verts[0])
        return (normal @ verts[0] / (rays @ normal)).view(2, 4)

    corners.requires_grad_()
    found, expected = depths(corners), exact(corners)
    assert_close(found, expected, rtol=1e-4, atol=0)
    gradients = (torch.autograd.grad(x.sum(), corners) for x in (found, expected))
    assert_close(*gradients, rtol=1e-3, atol=1e-4)
