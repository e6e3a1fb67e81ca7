import contextlib
import os
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import ngp
from ngp.io import read_mesh, write_image, write_mesh
from ngp.mesh import Material, Mesh, Texture, icosphere, render
from tests.io.meshes.quadrants import shown

TRIANGLE = "v 0 0 0\nv 1 0 0\nv 0 1 0\nvt 0 0\nvt 1 0\nvt 0 1\n"


def picture_of(mesh, side=(0.9, 0.5, -1.3)):
    low, high = mesh.vertices.double().aminmax(dim=0)
    eye = (low + high) / 2 + 0.8 * (high - low).norm() * torch.tensor(side)
    return render(
        mesh,
        ngp.Cameras.look_at(
            eye, (low + high) / 2, [0, 1, 0], width=48, height=48, fov_y_degrees=40
        ),
    )[0]


@pytest.fixture
def ball():
    """With vertex colours, seams, and two materials, of which one has a texture."""
    sphere, image = icosphere(1), torch.randint(256, (4, 6, 3)) / 255
    materials = [
        Material([0.9, 0.8, 0.7], Texture(image)),
        Material([0.2, 0.5, 0.9], specular=0.3, shininess=9),
    ]
    members = {
        "uvs": 2 * torch.rand(50, 2),
        "uv_faces": torch.randint(50, (80, 3)),
        "face_materials": torch.arange(80) // 7 % 2,
    }
    return sphere.replace(colors=0.5 + sphere.vertices.abs() / 2, materials=materials, **members)


@pytest.mark.parametrize(
    ("name", "n_faces", "n_materials", "color"),
    [
        ("CesiumMilkTruck.glb", 3624, 4, None),
        ("bunny.ply", 16301, 1, [1, 1, 1]),
        ("cornell_box_multimaterial.obj", 36, 5, [1, 0, 0]),
        ("cow/cow.glb", 5856, 1, [1, 0.933, 0.902]),
        ("cow/cow.obj", 5856, 1, [1, 0.933, 0.902]),
        ("fuze.obj", 1000, 1, None),
        ("fuze.ply", 1000, 1, None),
        ("rabbit.obj", 1252, 1, [1, 0, 1]),
    ],
)
@pytest.mark.filterwarnings("error::ngp.NgpWarning")
def test_public_meshes_load_and_show_their_materials(
    shared_data, name, n_faces, n_materials, color
):
    mesh = read_mesh(shared_data / "meshes" / name)
    assert (len(mesh.faces), len(mesh.materials)) == (n_faces, n_materials)
    picture = picture_of(mesh, (0, 0.1, -1.3) if "cornell" in name else (0.9, 0.5, -1.3))
    seen = picture[picture[..., 3] > 0][:, :3]
    assert (
        len(seen.unique(dim=0)) > 50
        if color is None
        else ((seen - torch.tensor(color)).norm(dim=1) < 0.01).sum() > 30
    )


@pytest.mark.parametrize("names", [("cow/cow.obj", "cow/cow.glb"), ("fuze.obj", "fuze.ply")])
def test_one_model_looks_the_same_from_two_formats(shared_data, names):
    a, b = (read_mesh(shared_data / "meshes" / name) for name in names)
    assert (
        len(a.vertices) == len(b.vertices) and (picture_of(a) - picture_of(b)).abs().mean() < 1e-3
    )


@pytest.mark.parametrize("offset", [0, 5e6])
@pytest.mark.parametrize("suffix", [".obj", ".glb", ".PLY"])
def test_a_mesh_comes_back_as_it_was_written(tmp_path, ball, suffix, offset):
    mesh = ball.replace(vertices=ball.vertices.double() + offset) if offset else ball
    if suffix == ".PLY":
        mesh = Mesh(mesh.vertices, mesh.faces, mesh.colors, materials=mesh.materials[1:])
    write_mesh(path := tmp_path / "new" / f"my #1 é{suffix}", mesh)
    found = read_mesh(path)
    assert found.vertices.dtype == mesh.vertices.dtype
    assert_close(picture_of(found), picture_of(mesh), rtol=0, atol=0.006)  # Colours become bytes.
    if suffix != ".glb":
        assert (
            torch.equal(found.faces, mesh.faces)
            and (found.vertices - mesh.vertices).abs().max() < 1e-8
        )


def test_an_obj_may_be_written_in_any_of_the_usual_ways(tmp_path):
    write_image(tmp_path / "maps" / "my map.png", torch.tensor([[[0.0, 1, 0]]]))
    (tmp_path / "a b.mtl").write_text(
        "newmtl one two\nKd 0.5 # grey\nmap_Kd -s 1 1 1 -clamp on maps\\my map.png\n"
    )
    text = (
        "mtllib a b.mtl\nv 0 0 0\n\tv  1 0 0 1\nv 1 1 0\nv 0 1 \\\n0\nvt 0.5\nvn 0 0 1\n"
        "f -4 -3 -2 -1 # a square\nv 5 5 5\nusemtl one two\nl 1 2\nf 1/1/1 2//1 -1/-1\nf 1 2\n"
    )
    for encoding, newline in (("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")):
        (tmp_path / "a.obj").write_bytes(text.replace("\n", newline).encode(encoding))
        mesh = read_mesh(tmp_path / "a.obj")
        assert mesh.faces.tolist() == [
            [0, 1, 2],
            [0, 2, 3],
            [0, 1, 4],
        ] and mesh.face_materials.tolist() == [1, 1, 0]
        assert mesh.materials[0].color == [0.5] * 3 and mesh.materials[0].texture.wrap == "clamp"


@pytest.mark.parametrize(
    ("library", "message"),
    [
        (None, "material files that are missing: a.mtl"),
        ("newmtl m\nmap_Kd gone.png", "textures that are missing: gone.png"),
        ("newmtl m\nmap_Kd a.obj", "textures that cannot be read"),
        ("# empty", "define no material: a.mtl"),
        ("newmtl other", "materials that are not defined: m"),
        ("newmtl m\nKd spectral x", "not one or three numbers"),
    ],
)
def test_a_fault_in_the_materials_is_reported_and_the_shape_kept(tmp_path, library, message):
    (tmp_path / "a.obj").write_text(f"mtllib a.mtl\n{TRIANGLE}usemtl m\nf 1/1 2/2 3/3")
    if library:
        (tmp_path / "a.mtl").write_text(library)
    with pytest.warns(ngp.NgpWarning, match=message):
        assert len(read_mesh(tmp_path / "a.obj").faces) == 1


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.obj", TRIANGLE + "f 1 2 4", "'v' number 4, but has only 3"),
        ("a.obj", TRIANGLE + "f 0 1 2", "line 7: .* no number 0"),
        ("a.obj", "v 1,5 0 0", "line 1: cannot read 'v 1,5 0 0'.* no comma"),
        ("a.obj", TRIANGLE + "f 1 2 3\nf 1 2", "cut off"),
        ("a.obj", TRIANGLE, "has no faces"),
        ("a.glb", "version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        ("a.ply", "solid", "Invalid file header"),
        ("a.obj", "v;1;0;0", "line 1: .* only spaces"),
        ("a.glb", "", "a.glb cannot be read as a mesh"),
        ("a.fbx", "", "end in .obj, .ply, .glb"),
        ("a.usdz", "", "USDZ is only written"),
        ("a.stl", "solid a\nvertex 0 0 0", "cut off"),
        ("a.stl", "vertex 0,5 0 0\n" * 3 + "endsolid", "not three numbers"),
        ("a.ply", None, "No such file"),
    ],
)
def test_a_file_that_cannot_be_used_is_named_with_the_cause(tmp_path, name, text, message):
    if text is not None:
        (tmp_path / name).write_text(text)
    with pytest.raises(ngp.InputError, match=message):
        read_mesh(tmp_path / name)


@given(
    suffix=st.sampled_from([".obj", ".ply", ".glb", ".stl"]),
    where=st.floats(0, 1),
    junk=st.binary(max_size=4),
    cut=st.booleans(),
)
def test_a_damaged_file_gives_a_mesh_that_renders_or_a_clear_error(
    tmp_path, ball, suffix, where, junk, cut
):
    write_mesh(path := tmp_path / f"a{suffix}", ball)
    data = path.read_bytes()
    at = int(where * len(data))
    path.write_bytes(data[:at] + junk + (b"" if cut else data[at + len(junk) :]))
    cameras = ngp.Cameras.look_at(
        [0, 0, 3], [0, 0, 0], [0, 1, 0], width=8, height=8, fov_y_degrees=50
    )
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(ngp.InputError):
        assert render(read_mesh(path), cameras).shape == (1, 8, 8, 4)


def test_what_no_reader_could_use_is_not_written(tmp_path, ball):
    vertices = ball.vertices.index_fill(0, torch.tensor([5]), torch.nan)
    with pytest.raises(ngp.InputError, match="row 5 of the vertices is not finite"):
        write_mesh(tmp_path / "a.obj", ball.replace(vertices=vertices))
    with pytest.raises(ngp.InputError, match="no faces"):
        write_mesh(tmp_path / "a.glb", Mesh(ball.vertices, ball.faces[:0]))
    assert not list(tmp_path.iterdir())


def picture_through_trimesh(path):
    """With a texture that repeats, as in a program that knows no other way."""
    (part,) = trimesh.load_scene(path, process=False).geometry.values()
    material = part.visual.material
    image = material.image if path.suffix == ".obj" else material.baseColorTexture
    texture = Texture(torch.tensor(np.array(image.convert("RGB"))) / 255, "repeat")
    vertices, uvs = (torch.tensor(np.float32(x)) for x in (part.vertices, part.visual.uv))
    faces = torch.tensor(np.int64(part.faces))
    return picture_of(Mesh(vertices, faces, uvs=uvs, materials=[Material(texture=texture)]))


def painted(reach, **options):
    sphere, texture = icosphere(1), Texture(torch.randint(256, (4, 6, 3)) / 255, **options)
    uvs = 0.5 + reach * sphere.vertices[:, :2]
    return sphere.replace(uvs=uvs, materials=[Material(texture=texture)])


@pytest.mark.parametrize("stem", ["a", "my #1 é", '"q"', "a\\b", "-s 1", ".a", "狐", "a\udce9"])
def test_an_obj_of_any_name_finds_its_texture_here_and_in_trimesh(tmp_path, stem):
    if os.name == "nt" and stem in ('"q"', "a\\b", "a\udce9"):
        pytest.skip("Windows has no such names")
    write_mesh(path := tmp_path / f"{stem}.obj", mesh := painted(0.3))
    assert read_mesh(path).materials[0].texture.wrap == "clamp"
    assert_close(picture_through_trimesh(path), picture_of(mesh), rtol=0, atol=1e-4)


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("wrap", ["clamp", "repeat", "mirror", "zero"])
def test_a_texture_shows_the_same_where_the_format_lacks_its_wrap(tmp_path, wrap, align_corners):
    mesh = painted(0.4 if align_corners else 1.5, wrap=wrap, align_corners=align_corners)
    write_mesh(tmp_path / "a.obj", mesh)
    write_mesh(tmp_path / "a.glb", mesh)
    for found in (
        picture_through_trimesh(tmp_path / "a.obj"),
        picture_of(read_mesh(tmp_path / "a.glb")),
    ):
        assert_close(found, picture_of(mesh), rtol=0, atol=1e-4)


def test_trimesh_reads_our_glb_and_ply(tmp_path):
    write_mesh(tmp_path / "a.glb", mesh := painted(1.5, wrap="repeat"))
    found = picture_through_trimesh(tmp_path / "a.glb")
    assert_close(found, picture_of(mesh), rtol=0, atol=1e-4)
    colors = torch.randint(256, (len(mesh.vertices), 3))
    write_mesh(tmp_path / "a.ply", Mesh(mesh.vertices, mesh.faces, colors / 255))
    other = trimesh.load(tmp_path / "a.ply", process=False)
    assert other.visual.vertex_colors[:, :3].tolist() == colors.tolist()
    assert other.triangles.tolist() == mesh.vertices[mesh.faces].tolist()


@pytest.mark.parametrize("suffix", [".obj", ".ply", ".glb"])
def test_dark_colours_keep_their_levels(tmp_path, suffix):
    sphere = icosphere(1)
    levels = torch.arange(3 * len(sphere.vertices)).view(-1, 3)
    write_mesh(path := tmp_path / f"a{suffix}", sphere.replace(colors=levels / 255))
    assert_close(read_mesh(path).colors * 255, levels.float(), rtol=0, atol=1e-3)


@pytest.mark.parametrize("suffix", [".obj", ".glb"])
def test_the_files_of_release_0_1_0_show_as_they_did(suffix):
    """Four colours, under yellow vertices and a material of 0.8."""
    found = shown(Path(__file__).with_name("samples") / f"square_0.1.0{suffix}")
    assert found == [[204, 0, 0], [0, 204, 0], [0, 0, 0], [204, 204, 0]]


def test_a_clamp_that_an_obj_cannot_stand_in_for_is_reported(tmp_path):
    with pytest.warns(ngp.NgpWarning, match="other programs will repeat a.png"):
        write_mesh(tmp_path / "a.obj", mesh := painted(1e4))
    assert_close(picture_of(read_mesh(tmp_path / "a.obj")), picture_of(mesh), rtol=0, atol=1e-4)
