"""The front end's functions and containers, against closed forms."""

import importlib
import math

import pytest
import torch
from torch.testing import assert_close

import ngp
from ngp.compat.pytorch3d import loss, ops, structures, transforms, utils
from ngp.compat.pytorch3d import renderer as p3d
from ngp.compat.pytorch3d.structures import Meshes, Pointclouds

SQUARE = torch.tensor([[0.0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]])
HALVES = torch.tensor([[0, 1, 2], [0, 2, 3]])


def triangle_and_square(textures=None):
    return Meshes([SQUARE[:3], 2 * SQUARE], [HALVES[:1], HALVES], textures)


def fragments_of(meshes, n_layers=1, blur=0.0):
    cameras = p3d.PerspectiveCameras(T=[[-0.93, -0.71, 2]])
    return p3d.MeshRasterizer(cameras, p3d.RasterizationSettings(12, blur, n_layers))(meshes)


@pytest.mark.parametrize(
    "path",
    [
        "common.datatypes:Device",
        "loss.chamfer:chamfer_distance",
        "loss.mesh_edge_loss:mesh_edge_loss",
        "ops.knn:knn_gather",
        "renderer.camera_utils:join_cameras_as_batch",
        "renderer.camera_utils:rotate_on_spot",
        "renderer.materials:Materials",
        "renderer.mesh.rasterize_meshes:rasterize_meshes",
        "renderer.utils:TensorProperties",
        "structures.utils:padded_to_packed",
        "transforms.se3:se3_exp_map",
        "utils.torus:torus",
    ],
)
def test_names_are_where_the_original_defines_them(installed, path):
    module, name = path.split(":")
    assert hasattr(importlib.import_module(f"pytorch3d.{module}"), name)
    assert callable(importlib.import_module("pytorch3d.utils").torus)


def test_a_quarter_turn_in_every_form():
    matrix, half = torch.tensor([[[0.0, -1, 0], [1, 0, 0], [0, 0, 1]]]), 0.5**0.5
    vector = torch.tensor([[0, 0, math.pi / 2]])
    quaternion, six = torch.tensor([[half, 0, 0, half]]), matrix[:, :2].flatten(1)
    for name, value in {"quaternion": quaternion, "axis_angle": vector, "rotation_6d": six}.items():
        assert_close(getattr(transforms, f"{name}_to_matrix")(value), matrix)
        assert_close(getattr(transforms, f"matrix_to_{name}")(matrix), value)
    assert_close(transforms.euler_angles_to_matrix(vector, "XYZ"), matrix)
    assert_close(transforms.so3_log_map(transforms.so3_exp_map(vector)), vector)
    assert_close(transforms.so3_relative_angle(matrix @ matrix, matrix), vector[:, 2])
    assert_close(transforms.quaternion_apply(quaternion, SQUARE), SQUARE @ matrix[0].T)
    assert_close(transforms.RotateAxisAngle(90, "z").transform_points(SQUARE), SQUARE @ matrix[0].T)
    assert transforms.matrix_to_quaternion(5 * torch.eye(3)).tolist() == [2, 0, 0, 0]


def test_a_screw_motion_is_the_matrix_exponential():
    twist = torch.randn(3, 6) / 2
    generator = torch.zeros(3, 4, 4)
    generator[:, :3, :3], generator[:, :3, 3] = transforms.so3.hat(twist[:, 3:]), twist[:, :3]
    assert_close(matrices := transforms.se3_exp_map(twist), generator.matrix_exp().mT)
    assert_close(transforms.Transform3d(matrix=matrices).get_se3_log(), twist)
    x = torch.tensor([0.0, 2])
    expected = torch.tensor([math.pi / 2, math.acos(0.6) - 1.4 / 0.8])
    assert_close(transforms.acos_linear_extrapolation(x, (-0.6, 0.6)), expected)


def test_transforms_chain_invert_stack_and_keep_normals_normal():
    chain = transforms.Scale(1, 2, 3).rotate(transforms.random_rotations(2)).translate(1, 0, 2)
    moved = chain.transform_points(SQUARE + SQUARE[:, :1])
    for inverse in (chain.inverse(), chain.inverse(invert_composed=True)):
        assert_close(inverse.transform_points(moved), (SQUARE + SQUARE[:, :1]).expand(2, 4, 3))
    normals = chain.transform_normals(torch.tensor([[-1.0, 0, 2]]))
    assert ((moved - moved[:, :1]) @ normals.mT).abs().max() < 1e-5
    assert len(chain.stack(chain[1].clone())) == 3 and chain.to("cpu") is chain
    assert chain.to("cpu", dtype=torch.float64).get_matrix().dtype == torch.float64
    with pytest.raises(ngp.InputError, match="batch sizes"):
        chain.transform_points(torch.zeros(3, 1, 3))


def test_cameras_agree_with_opencvs_formula_and_join():
    R, t, size = transforms.random_rotations(2), torch.tensor([[0, 0.3, 5.0]] * 2), [[20, 30]] * 2
    K, size = torch.tensor([[[40.0, 0, 14], [0, 35, 11], [0, 0, 1]]] * 2), torch.tensor(size)
    cameras = utils.cameras_from_opencv_projection(R, t, K, size)
    seen = (SQUARE @ R.mT + t[:, None]) @ K.mT
    pixels = seen[..., :2] / seen[..., 2:]
    assert_close(cameras.transform_points_screen(SQUARE)[..., :2], pixels)
    assert_close(utils.opencv_from_cameras_projection(cameras, size), (R, t, K))
    in_pixels = p3d.PerspectiveCameras(
        [[40, 35]], [[14, 11]], cameras.R, cameras.T, in_ndc=False, image_size=size
    )
    ndc = torch.cat([cameras.transform_points(SQUARE)[..., :2], seen[..., 2:]], dim=2)
    assert_close(in_pixels.unproject_points(ndc, from_ndc=True), SQUARE.expand(2, 4, 3))
    assert_close(p3d.join_cameras_as_batch([cameras[1], cameras]).R, cameras.R[[1, 0, 1]])
    assert p3d.PerspectiveCameras([2.0, 3]).focal_length.tolist() == [[2, 2], [3, 3]]


def test_lights_follow_lambert_and_phong():
    up, origin = torch.tensor([[[0, 3.0, 0]]]), torch.zeros(1, 1, 3)
    for lights in (
        p3d.PointLights(location=[[1, 1, 0]]),
        p3d.DirectionalLights(direction=[[1, 1, 0]]),
    ):
        assert_close(lights.diffuse(up, origin), origin + 0.3 * 0.5**0.5)
        assert_close(lights.specular(up, origin, [[0, 5, 0]], 4), origin + 0.2 / 4)
        assert not lights.specular(-up, origin, [[0, -5, 0]], 0).any()


def test_the_accessors_of_a_small_batch():
    meshes = triangle_and_square()
    assert meshes.verts_packed_to_mesh_idx().tolist() == [0, 0, 0, 1, 1, 1, 1]
    assert meshes.verts_padded_to_packed_idx().tolist() == [0, 1, 2, 4, 5, 6, 7]
    assert meshes.faces_packed_to_mesh_idx().tolist() == [0, 1, 1]
    assert meshes.edges_packed_to_mesh_idx().tolist() == [0] * 3 + [1] * 5
    assert meshes.faces_areas_packed().tolist() == [0.5, 2, 2]
    assert meshes.faces_normals_padded()[..., 2].tolist() == [[1, 0], [1, 1]]
    opposite = meshes.edges_packed()[meshes.faces_packed_to_edges_packed()].sum(2)
    assert torch.equal(
        opposite + meshes.faces_packed(), meshes.faces_packed().sum(1, True).expand(3, 3)
    )
    pulls = (meshes[1].laplacian_packed() @ meshes[1].verts_packed()).norm(dim=1)
    assert_close(pulls.mean(), loss.mesh_laplacian_smoothing(meshes[1]))
    part = meshes.submeshes([[], [torch.tensor([1])]])
    assert_close(part.verts_packed()[part.faces_packed()], 2 * SQUARE[HALVES[1:]])
    assert [len(x) for x in meshes.extend(2).split([3, 1])] == [3, 1]
    assert Meshes([], []).verts_padded().shape == (0, 0, 3) and not loss.mesh_edge_loss(
        Meshes([], [])
    )


def test_a_torus_is_closed_and_subdivision_keeps_it_so():
    ring = utils.torus(0.5, 2, 5, 7)
    x, y, z = ring.verts_packed().T
    assert_close((x.hypot(y) - 2).hypot(z), torch.full((35,), 0.5))
    finer, features = ops.SubdivideMeshes()(ring, ring.verts_packed())
    assert_close(features, finer.verts_packed())
    for mesh in (ring, finer):
        assert len(mesh.verts_packed()) + len(mesh.faces_packed()) == len(mesh.edges_packed())
    volumes = (x.verts_packed()[x.faces_packed()].det().sum() / 6 for x in (ring, finer))
    assert_close(volume := next(volumes), next(volumes))
    assert 5 < volume < 2 * math.pi**2 * 2 * 0.25


def test_an_atlas_has_a_texel_for_each_small_triangle():
    atlas = torch.rand(3, 2, 2, 5, requires_grad=True)
    meshes = triangle_and_square(p3d.TexturesAtlas([atlas[:1], atlas[1:]]))
    weights = torch.tensor([[1, 1, 8], [8, 1, 1], [1, 8, 1], [4, 4, 2]]).view(1, 1, 4, 1, 3) / 10
    fragments = p3d.mesh.rasterizer.Fragments(torch.full((1, 1, 4, 1), 2), None, weights, None)
    assert_close(meshes.sample_textures(fragments)[0, 0, :, 0], atlas[2].flatten(0, 1))
    assert_close(meshes.textures.faces_verts_textures_packed(), atlas.flatten(1, 2)[:, [1, 2, 0]])


@pytest.mark.parametrize("reach", [1, 1.5])
@pytest.mark.parametrize(
    "options", [("border", True), ("zeros", False), ("reflection", False, "nearest")]
)
def test_uv_maps_of_any_depth_equal_the_fused_ones_and_join_as_a_scene(options, reach):
    maps, uvs = torch.rand(2, 3, 5, 4), [reach * SQUARE[:3, :2], SQUARE[:, :2]]
    deep, rgb = (
        triangle_and_square(p3d.TexturesUV(x, [HALVES[:1], HALVES], uvs, *options))
        for x in (maps, maps[..., :3])
    )
    fragments = fragments_of(deep)
    fused = p3d.HardPhongShader(lights=p3d.AmbientLights())(fragments, rgb)
    texels, hit = deep.sample_textures(fragments)[:, :, :, 0], fused[..., 3] > 0
    assert_close(texels[hit][:, :3], fused[hit][:, :3])
    scene = structures.join_meshes_as_scene([deep[0], deep[1]])
    for k in range(2):
        one = p3d.mesh.rasterizer.Fragments(
            fragments.pix_to_face[k, None], None, fragments.bary_coords[k, None], None
        )
        assert_close(scene.sample_textures(one)[0, :, :, 0][hit[k]], texels[k][hit[k]])


def test_depth_shaders_and_the_bare_rasterizer():
    meshes = triangle_and_square()
    hard = fragments_of(meshes)
    assert_close(p3d.HardDepthShader()(hard, meshes), torch.where(hard.zbuf > 0, 2, 100.0))
    soft, params = fragments_of(meshes[0], 2, 0.1), p3d.BlendParams(0.01)
    alpha = p3d.SoftSilhouetteShader(params)(soft, meshes[0])[..., 3:]
    assert_close(p3d.SoftDepthShader(blend_params=params)(soft, meshes[0], zfar=5), 5 - 3 * alpha)
    ndc = p3d.MeshRasterizer(p3d.PerspectiveCameras(T=[[-0.93, -0.71, 2]])).transform(meshes)
    found = p3d.rasterize_meshes(ndc, 12, faces_per_pixel=1, perspective_correct=True)
    assert_close(found, (hard.pix_to_face, hard.zbuf, hard.bary_coords, hard.dists))


def test_samples_carry_their_normals_and_texels_and_an_empty_mesh_gives_zeros():
    none = torch.zeros(0, 3)
    meshes = Meshes([none, SQUARE], [none, HALVES], p3d.TexturesVertex([none, SQUARE]))
    points, normals, texels = ops.sample_points_from_meshes(meshes, 2000, True, True)
    assert_close(texels, points)
    assert not points[0].any() and (normals[1, :, 2] == 1).all()
    assert_close(points[1].mean(0), SQUARE.mean(0), rtol=0, atol=0.03)  # Over four deviations.


def test_neighbours_and_chamfer_terms_are_those_of_all_pairs():
    x, y = torch.rand(2, 5, 3, requires_grad=True), torch.rand(2, 6, 3)
    pairs = (x[:, :, None] - y[:, None]).square().sum(3)
    found = ops.knn_points(x, y, None, torch.tensor([6, 2]), K=3, return_nn=True)
    assert_close(found.dists[0], pairs[0].sort().values[:, :3])
    assert_close(found.dists[1, :, :2], pairs[1, :, :2].sort().values)
    assert not (found.dists[1, :, 2].any() or found.knn[1, :, 2].any())
    there, back = pairs.amin(2), pairs.amin(1)
    terms, _ = loss.chamfer_distance(x, Pointclouds(y), point_reduction=None, batch_reduction=None)
    assert_close(terms, (there, back))
    worst, _ = loss.chamfer_distance(x, y, point_reduction="max")
    expected = there.amax(1).maximum(back.amax(1)).mean()
    assert_close(*((v, torch.autograd.grad(v, x)) for v in (worst, expected)))


def test_point_clouds_are_a_container():
    clouds = Pointclouds([SQUARE, SQUARE[1:2]], features=torch.arange(8.0).view(2, 4, 1))
    assert clouds.features_packed().flatten().tolist() == [0, 1, 2, 3, 4]
    assert clouds.normals_padded() is None and clouds.cloud_to_packed_first_idx().tolist() == [0, 4]
    moved = clouds.scale(torch.tensor([1, 2.0])).offset(torch.ones(3))
    assert moved.get_cloud(1)[0].tolist() == [[3, 1, 1]] and clouds.points_packed().sum() == 5
    assert clouds.inside_box(torch.tensor([[0.5, 0, 0], [1, 0.5, 0]])).tolist() == [0, 1, 0, 0, 1]
    few = clouds.subsample(2)
    assert_close(few.points_list()[0], SQUARE[few.features_list()[0][:, 0].long()])
    assert structures.join_pointclouds_as_scene([clouds, few]).num_points_per_cloud() == 8
    with pytest.raises(ngp.InputError, match="normals must have a row for each"):
        Pointclouds([SQUARE], [SQUARE[:2]])


def test_the_originals_own_machinery_can_be_imported_but_not_used(installed):
    from pytorch3d.io.mtl_io import _parse_mtl
    from pytorch3d.renderer.mesh.utils import Rectangle

    for name, thing in {"io.mtl_io._parse_mtl": _parse_mtl, "utils.Rectangle": Rectangle}.items():
        with pytest.raises(NotImplementedError, match=f"{name} is not part of fused-ngp's"):
            thing(1, 2)


def test_a_fisheye_bends_by_the_angle_and_its_distortions():
    cameras = p3d.FishEyeCameras(
        focal_length=[[2.0], [1.0]],
        principal_point=[[10.0, 20], [0, 0]],
        radial_params=[[0.0] * 6, [0.5, 0, 0, 0, 0, 0]],
        tangential_params=[[0.0, 0], [0.1, 0.2]],
        thin_prism_params=[[0.0] * 4, [0.3, 0, 0, 0.4]],
    )
    angle = math.pi / 4
    x = angle + 0.5 * angle**3
    expected = [
        [[10 + 2 * angle, 20, 1], [10, 20, 1]],
        [[x + (3 * 0.1 + 0.3) * x**2, 0.2 * x**2 + 0.4 * x**4, 1], [0, 0, 1]],
    ]
    found = cameras.transform_points(torch.tensor([[3.0, 0, 3], [0, 0, 1]]))
    assert_close(found, torch.tensor(expected))


@pytest.mark.parametrize("use_radial", [True, False])
def test_unprojection_undoes_a_fisheye_and_its_gradient(use_radial):
    lens = [[0.4, -0.3, -0.3, 1.9, -2.2, 0.8]], [[-0.003, 0.005]], [[0.001, 0, -0.01, -0.001]]
    cameras = p3d.FishEyeCameras([[300.0]], [[320.0, 240]], *lens, use_radial=use_radial)
    points = torch.tensor([[0.0, 0, 1], [3, 2, 1], [0.2, 0.5, 1]]).double().requires_grad_()
    back = cameras.unproject_points(cameras.transform_points(points))
    assert_close(back, points)
    assert_close(torch.autograd.grad(back.sum(), points)[0][:, :2], torch.ones(3, 2).double())


def test_a_fisheye_without_its_bend_draws_as_a_pinhole():
    pose = {"T": [[-0.93, -0.71, 2]], "world_coordinates": True, "use_radial": False}
    draw = p3d.MeshRasterizer(p3d.FishEyeCameras(**pose), p3d.RasterizationSettings(12))
    meshes = triangle_and_square()
    assert torch.equal(draw(meshes).pix_to_face, fragments_of(meshes).pix_to_face)
