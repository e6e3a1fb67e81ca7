import numpy as np
import pytest
import torch
from torch.testing import assert_close

import ngp
from ngp.mesh import Material, Mesh, Texture, icosphere, render

VERTICES, FACES = torch.zeros(4, 3), torch.tensor([[0, 1, 2], [0, 2, 3]])
TEXTURED = [Material(texture=Texture(torch.ones(1, 1, 3)))]


@pytest.mark.parametrize("level", [0, 3])
def test_an_icosphere_is_round_closed_and_faces_outwards(level):
    sphere = icosphere(level)
    assert (len(sphere.vertices), len(sphere.faces)) == (2 + 10 * 4**level, 20 * 4**level)
    assert_close(sphere.vertex_normals(), sphere.vertices, rtol=0, atol=0.02)
    sides = torch.stack([sphere.faces, sphere.faces.roll(1, 1)], dim=2).view(-1, 2).tolist()
    assert sorted(sides) == sorted(side[::-1] for side in sides)


@pytest.mark.parametrize(
    ("members", "error", "message"),
    [
        (
            {"faces": FACES + 1},
            ngp.InputError,
            "faces must be indices from 0 to 3, but row 1 holds 4",
        ),
        ({"faces": FACES - 1}, ngp.InputError, "row 0 holds -1"),
        ({"faces": FACES + 2**32}, ngp.InputError, "row 1 holds 4294967299"),
        ({"faces": FACES.float()}, TypeError, "faces must be a tensor of int64 or int32"),
        ({"vertices": VERTICES.tolist()}, TypeError, "vertices must be a floating-point tensor"),
        ({"colors": torch.ones(4, 4)}, ngp.InputError, r"colors must have shape \[4, 3\]"),
        ({"colors": np.ones((4, 3), np.uint8)}, TypeError, "colors must be a floating-point"),
        ({"colors": VERTICES.to("meta")}, ngp.InputError, "colors must be on the device 'cpu'"),
        (
            {"uvs": torch.ones(2, 2), "uv_faces": FACES},
            ngp.InputError,
            "uv_faces must be indices from 0 to 1",
        ),
        (
            {"face_materials": torch.tensor([0, 1])},
            ngp.InputError,
            "face_materials must be indices",
        ),
        ({"materials": TEXTURED}, ngp.InputError, "needs uvs"),
        ({"materials": Material()}, TypeError, "a list of at least one Material"),
    ],
)
def test_a_faulty_mesh_is_refused_when_it_is_made(members, error, message):
    with pytest.raises(error, match=message):
        Mesh(**{"vertices": VERTICES, "faces": FACES} | members)


def test_arrays_are_copied_whatever_their_layout(camera, square):
    mesh = square(0, 4)
    vertices, faces = mesh.vertices.numpy().astype(">f4"), mesh.faces.numpy().astype(np.uint16)
    vertices.flags.writeable = False
    red = Material(texture=Texture(np.array([[[0.0, 0, 1]]])[..., ::-1]))
    taken = Mesh(vertices, faces[::-1], uvs=np.zeros((4, 2)), materials=[red])
    faces[:] = 0
    assert taken.vertices.equal(mesh.vertices) and taken.faces.equal(mesh.faces.flip(0))
    assert render(taken, camera(4, 4, flat=True)).sum((0, 1, 2)).tolist() == [16, 0, 0, 16]
    assert Mesh(np.eye(3, dtype=int), np.array([[0, 1, 2]])).vertices.is_floating_point()


def test_faces_that_are_edited_in_place_are_checked_and_drawn_anew(camera, square):
    mesh, cameras = square(0, 4), camera(4, 4, flat=True)
    assert render(mesh, cameras)[..., 3].sum() == 16
    mesh.faces[1] = 0
    assert render(mesh, cameras)[..., 3].sum() == 6
    mesh.faces[1] = 4
    with pytest.raises(ngp.InputError, match="row 1 holds 4"):
        render(mesh, cameras)


def test_orthographic_cameras_have_parallel_rays_that_project_back_and_no_field_takes_them(
    sphere_run,
):
    pose = ngp.Cameras.look_at(
        [[1, 2, 3]] * 2, [0, 0, 0], [0, 0, 1], width=4, height=3, fov_y_degrees=50
    )
    cameras = ngp.Cameras(
        pose.world_from_camera, pose.intrinsics, pose.sizes, orthographic=[True, False]
    )
    origins, directions = cameras.rays()
    assert_close(directions[0], directions[0, :1, :1].expand(3, 4, 3))
    assert_close(cameras.project(origins + 2 * directions)[0], pose.project(sum(pose.rays()))[0])
    with pytest.raises(ngp.InputError, match="Orthographic ones are for meshes"):
        ngp.load(sphere_run).render(cameras)
