"""The jobs of PyTorch3D's six mesh tutorials, in small."""

import math

import pytest
import torch
from torch.testing import assert_close

from ngp.compat.pytorch3d import io, loss, ops, transforms, vis
from ngp.compat.pytorch3d import renderer as p3d
from ngp.compat.pytorch3d.structures import Meshes, Pointclouds
from ngp.compat.pytorch3d.utils import ico_sphere, torus

SIGMA = 2e-3


def renderer(shader, cameras, soft=False, **options):
    blur, n_layers = (math.log(1 / 1e-4 - 1) * SIGMA, 20) if soft else (0.0, 1)
    rasterizer = p3d.MeshRasterizer(cameras, p3d.RasterizationSettings(20, blur, n_layers))
    return p3d.MeshRenderer(rasterizer, shader(blend_params=p3d.BlendParams(SIGMA), **options))


def fit(parameters, error, rate, n_steps):
    """The last error over the first."""
    optimizer, errors = torch.optim.Adam(parameters, rate), []
    for _ in range(n_steps):
        optimizer.zero_grad()
        errors.append(error())
        errors[-1].backward()
        optimizer.step()
    return errors[-1] / errors[0]


@pytest.fixture
def ball(tmp_path):
    """Blue on top and red below, by way of a file."""
    verts, faces = ico_sphere(1).get_mesh_verts_faces(0)
    picture = torch.tensor([[0, 0, 1.0], [1, 0, 0]])[:, None].expand(2, 2, 3)
    uvs = (verts[:, :2] + 1) / 2
    io.save_obj(
        tmp_path / "a.obj", verts, faces, verts_uvs=uvs, faces_uvs=faces, texture_map=picture
    )
    return io.load_objs_as_meshes([tmp_path / "a.obj"], device="cpu")


def test_rendering_a_textured_mesh_from_many_sides(ball):
    R, T = p3d.look_at_view_transform(2.7, torch.tensor([-70, 70]), torch.tensor([0, 180]))
    cameras, lights = p3d.FoVPerspectiveCameras(R=R, T=T), p3d.PointLights()
    render = renderer(p3d.SoftPhongShader, cameras, lights=lights)
    lights.location = cameras.get_camera_center()
    matte = p3d.Materials(specular_color=[[0.0, 0, 0]], shininess=10.0)
    middles = render(ball.extend(2), materials=matte)[:, 10, 10, :3]
    assert_close(middles, torch.tensor([[0.8, 0, 0], [0, 0, 0.8]]), rtol=0, atol=0.06)


def test_showing_a_texture(ball):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    vis.texturesuv_image_matplotlib(ball.textures, subsample=None)
    assert len(pyplot.gca().collections[0].get_paths()) == 42
    pyplot.close()
    textures = p3d.TexturesUV(
        torch.zeros(1, 9, 5, 3), [torch.zeros(1, 3)], [torch.tensor([[0.5, 0.25]])]
    )
    assert vis.texturesuv_image_PIL(textures).getbbox() == (1, 5, 4, 8)


def test_plotting_meshes_clouds_and_cameras():
    pytest.importorskip("plotly")
    ring, cameras = torus(0.3, 1, 4, 5), p3d.PerspectiveCameras(T=[[0, 0, 3]])
    ring.textures = p3d.TexturesVertex(torch.ones(1, 20, 3))
    figure = vis.plot_scene(
        {
            "one": {"ring": ring.extend(2)},
            "two": {"dots": Pointclouds(ring.verts_padded()), "eye": cameras},
        },
        ncols=2,
        viewpoint_cameras=cameras,
        xaxis={"backgroundcolor": "red"},
        axis_args=vis.plotly_vis.AxisArgs(showgrid=True),
    )
    mesh, dots, eye = figure.data
    assert (len(mesh.x), max(mesh.k), mesh.vertexcolor[0]) == (40, 39, "rgb(255, 255, 255)")
    assert len(dots.x) == 20 and min(eye.z[:-1]) == -3 and eye.scene == "scene2"
    assert (
        figure.layout.scene2.xaxis.backgroundcolor == "red" and figure.layout.scene.yaxis.showgrid
    )
    assert figure.layout.scene.camera.eye.z < 0
    figure = vis.plot_batch_individually(
        [ring.extend(3), cameras], ncols=2, subplot_titles=[*"abc"]
    )
    assert len(figure.data) == 6 and [x.text for x in figure.layout.annotations] == [*"abc"]


def test_deforming_a_sphere_into_a_target():
    sphere, offsets = ico_sphere(1), torch.zeros(42, 3, requires_grad=True)
    target = sphere.update_padded(sphere.verts_padded() * torch.tensor([1.6, 0.4, 1]))

    def error():
        moved = sphere.offset_verts(offsets)
        clouds = (ops.sample_points_from_meshes(x, 400) for x in (moved, target))
        rough = loss.mesh_edge_loss(moved) + loss.mesh_normal_consistency(moved)
        return loss.chamfer_distance(*clouds)[0] + 0.01 * (
            rough + loss.mesh_laplacian_smoothing(moved)
        )

    assert fit([offsets], error, 0.06, 15) < 0.25


def test_finding_a_cameras_position_from_a_silhouette():
    ring, render = (
        torus(0.3, 0.8, 4, 6),
        renderer(p3d.SoftSilhouetteShader, p3d.FoVPerspectiveCameras(), True),
    )

    def silhouette(eye):
        R = p3d.look_at_rotation(eye[None])
        return render(meshes_world=ring.clone(), R=R, T=-(R.mT @ eye[:, None])[..., 0])[..., 3]

    target, eye = (
        silhouette(torch.tensor([0, 1.5, 2.2])),
        torch.tensor([0, 2.0, 3.2], requires_grad=True),
    )
    assert fit([eye], lambda: (silhouette(eye) - target).square().sum(), 0.08, 40) < 0.05


def test_fitting_colours_to_pictures(ball):
    R, T = p3d.look_at_view_transform(2.7, [0, 30], [0, 180])
    cameras = [p3d.OpenGLPerspectiveCameras(R=R[None, k], T=T[None, k]) for k in range(2)]
    render = renderer(p3d.SoftPhongShader, cameras[0], True, lights=p3d.AmbientLights())
    targets = [render(ball, cameras=x) for x in cameras]
    sphere, colors = ico_sphere(1), torch.full((1, 42, 3), 0.5, requires_grad=True)

    def error():
        mesh = sphere.offset_verts(torch.zeros(42, 3))
        mesh.textures = p3d.TexturesVertex(verts_features=colors)
        return sum(
            (render(mesh, cameras=x) - y).square().mean()
            for x, y in zip(cameras, targets, strict=True)
        )

    assert fit([colors], error, 0.08, 10) < 0.1


def test_bundle_adjustment_from_relative_poses():
    pairs = torch.combinations(torch.arange(4)).T
    truth = torch.randn(2, 4, 3) * 0.3 * (torch.arange(4) > 0)[:, None]

    def relative(logs, shifts):
        R = transforms.so3_exp_map(logs)
        a, b = (
            p3d.SfMPerspectiveCameras(R=R[k], T=shifts[k]).get_world_to_view_transform()
            for k in pairs
        )
        matrices = a.inverse().compose(b).get_matrix()
        return p3d.SfMPerspectiveCameras(R=matrices[:, :3, :3], T=matrices[:, 3, :3])

    measured, guess = relative(*truth), torch.zeros(2, 4, 3, requires_grad=True)

    def error():
        found = relative(*(guess * (torch.arange(4) > 0)[:, None]))
        cosines = transforms.so3_relative_angle(found.R, measured.R, cos_angle=True)
        return (1 - cosines).mean() + (found.T - measured.T).square().mean()

    assert fit([guess], error, 0.05, 60) < 0.01
    wires = (
        measured.get_world_to_view_transform()
        .inverse()
        .transform_points(vis.get_camera_wireframe()[None])
    )
    assert_close(wires[:, 8], measured.get_camera_center())


def test_a_body_with_a_chart_for_each_part():
    """As with DensePose: padded tensors, and each face's corners in one tile of a shared map."""
    verts, faces = ico_sphere(0).get_mesh_verts_faces(0)
    tiles, parts = torch.rand(1, 1, 4, 3), torch.arange(20) % 4
    uvs = torch.stack([parts / 3, 0 * parts], dim=1).repeat_interleave(3, 0)
    corners = torch.arange(60).view(1, 20, 3)
    textures = p3d.TexturesUV(maps=tiles, faces_uvs=corners, verts_uvs=uvs[None])
    body = Meshes(verts[faces].view(1, 60, 3), corners, textures)
    R, T = p3d.look_at_view_transform(2.7, 0, 0)
    render = renderer(
        p3d.SoftPhongShader, p3d.FoVPerspectiveCameras(R=R, T=T), lights=p3d.AmbientLights()
    )
    seen = render.rasterizer(body).pix_to_face[..., 0]
    assert_close(render(body)[seen >= 0][:, :3], tiles[0, 0, seen[seen >= 0] % 4])
