import io
import tempfile
from pathlib import Path

import pytest
import torch
import trimesh
from torch.testing import assert_close

import ngp
from ngp.compat.pytorch3d.io import IO, load_obj, load_objs_as_meshes, load_ply, save_obj, save_ply
from ngp.compat.pytorch3d.io.experimental_gltf_io import MeshGlbFormat
from ngp.compat.pytorch3d.io.mtl_io import load_mtl
from ngp.compat.pytorch3d.renderer import TexturesUV, TexturesVertex
from ngp.compat.pytorch3d.structures import Meshes, Pointclouds

VERTS = torch.tensor([[0.0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 1e-9]])
FACES = torch.tensor([[0, 1, 2], [0, 2, 3]])
TRIANGLE = "v 0 0 0\nv 1 0 0\nv 0 1 0\n"


@pytest.fixture
def three_materials(tmp_path):
    """A ramp whose red is u and whose green is v, a blue image, and a plain colour."""
    ngp.io.write_image(
        tmp_path / "a.png", torch.tensor([[[0.0, 1, 0], [1, 1, 0]], [[0, 0, 0], [1, 0, 0]]])
    )
    ngp.io.write_image(tmp_path / "b.png", torch.tensor([0.0, 0, 1]).expand(3, 5, 3))
    (tmp_path / "a.mtl").write_text(
        "newmtl a\nmap_Kd a.png\nnewmtl b\nmap_Kd b.png\nnewmtl c\nKd .5 0 0"
    )
    faces = "".join(f"usemtl {name}\nf 1/1 2/2 3/3\n" for name in "abc")
    (tmp_path / "a.obj").write_text(f"mtllib a.mtl\n{TRIANGLE}vt 3 0\nvt 2 1\nvt 2 0\n{faces}")
    return tmp_path / "a.obj"


def test_an_atlas_holds_the_centres_of_each_faces_small_triangles(three_materials):
    textures = load_objs_as_meshes(
        [three_materials], create_texture_atlas=True, texture_atlas_size=2
    ).textures
    ramp, blue, plain = textures.atlas_packed()
    assert_close(ramp[..., :2], torch.tensor([[[1, 1], [4, 1]], [[1, 4], [2, 2]]]) / 6)
    assert_close(
        torch.stack([blue, plain]),
        torch.tensor([[0, 0, 1], [0.5, 0, 0]]).view(2, 1, 1, 3).expand(2, 2, 2, 3),
    )


def test_several_textures_share_one_map(three_materials):
    textures = IO().load_mesh(three_materials).textures
    centres = textures.verts_uvs_list()[0][textures.faces_uvs_list()[0]].mean(dim=1)
    image = textures.maps_padded().flip(1).movedim(3, 1)
    found = torch.nn.functional.grid_sample(image, 2 * centres[None, None] - 1, align_corners=True)
    assert_close(found[0, :, 0].T, torch.tensor([[1 / 3, 1 / 3, 0], [0, 0, 1], [0.5, 0, 0]]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mtllib gone.mtl\nf 1 2 3", "Mtl file does not exist"),
        ("usemtl m\nf 1 2 3", "No mtl file provided"),
        ("f 1 2 4", "Faces have invalid indices"),
    ],
)
def test_a_faulty_obj_loads_with_the_originals_warning(text, message):
    with pytest.warns(UserWarning, match=message):
        _, faces, aux = load_obj(io.StringIO(TRIANGLE + text))
    assert len(faces.verts_idx) == 1 and aux.material_colors is aux.texture_images is None


def test_a_saved_texture_replaces_only_our_own(tmp_path):
    (tmp_path / "a.png").write_text("mine")
    for level in (0.0, 1.0):
        more = {
            "verts_uvs": VERTS[:, :2],
            "faces_uvs": FACES,
            "texture_map": torch.full((2, 2, 3), level),
        }
        save_obj(
            tmp_path / "a.obj", VERTS, FACES, normals=VERTS[:2], faces_normals_idx=FACES % 2, **more
        )
    assert {x.name for x in tmp_path.iterdir()} == {"a.obj", "a.png", "a-2.mtl", "a-2.png"}
    assert trimesh.load(tmp_path / "a.obj").visual.material.image.getpixel((0, 0)) == (255,) * 3
    _, faces, aux = load_obj(tmp_path / "a.obj")
    assert_close((faces.normals_idx, aux.normals), (FACES % 2, VERTS[:2]))


@pytest.mark.parametrize(
    ("kind", "ascii"), [(io.BytesIO, False), (io.BytesIO, True), (io.StringIO, True)]
)
@pytest.mark.parametrize("faces", [FACES, FACES[:0], None])
def test_a_ply_comes_back_from_an_open_file(kind, ascii, faces):
    save_ply(file := kind(), VERTS, faces, verts_normals=VERTS, ascii=ascii)
    file.seek(0)
    assert_close(load_ply(file), (VERTS, FACES[:0] if faces is None else faces), rtol=0, atol=0)


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("as_bytes", [False, True])
def test_colours_and_normals_come_back_from_a_ply(tmp_path, binary, as_bytes):
    colors, normals, path = torch.randint(256, (4, 3)) / 255, torch.rand(4, 3), tmp_path / "a.ply"
    mesh = Meshes([VERTS], [FACES], TexturesVertex([colors]), verts_normals=[normals])
    IO().save_mesh(mesh, path, binary, colors_as_uint8=as_bytes)
    found = IO().load_mesh(path)
    assert_close(
        (found.textures.verts_features_packed(), found.verts_normals_packed()), (colors, normals)
    )
    IO().save_pointcloud(
        Pointclouds([VERTS], features=[colors]), path, binary, colors_as_uint8=as_bytes
    )
    cloud = IO().load_pointcloud(path)
    assert_close((cloud.points_packed(), cloud.features_packed()), (VERTS, colors))
    assert cloud.normals_packed() is None


def test_a_glb_needs_its_format_registered(tmp_path):
    image, files, path = torch.randint(256, (2, 3, 3)) / 255, IO(), tmp_path / "a.glb"
    mesh = Meshes([VERTS], [FACES], TexturesUV([image], [FACES], [VERTS[:, :2]]))
    with pytest.raises(ValueError, match="No mesh interpreter found to write to"):
        files.save_mesh(mesh, path)
    files.register_meshes_format(MeshGlbFormat())
    files.save_mesh(mesh, path)
    found = files.load_mesh(path)
    assert_close((found.verts_packed(), found.textures.maps_padded()[0]), (VERTS, image))


def test_a_temporary_file_can_be_read_through_its_handle(tmp_path):
    with tempfile.NamedTemporaryFile("r", dir=tmp_path, delete=False) as file:
        save_obj(Path(file.name), VERTS[:3], FACES[:1], decimal_places=0)
        assert file.read() == "v 0 0 0\nv 1 0 0\nv 1 1 0\nf 1 2 3"


@pytest.mark.parametrize("tails", [(" 255 0 51", ""), ("", " 1 0 0.2")])
def test_an_off_file_keeps_the_colours_of_its_vertices_or_faces(tmp_path, tails):
    points = "".join(f"{x} {y} 0{tails[0]}\n" for x, y, _ in VERTS.tolist())
    (path := tmp_path / "a.off").write_text(f"OFF4 1 0 # a square\n{points}4 0 1 2 3{tails[1]}")
    IO().save_mesh(IO().load_mesh(path), path)
    mesh = IO().load_mesh(path)
    colors = mesh.textures.verts_features_packed() if tails[0] else mesh.textures.atlas_packed()
    assert_close((mesh.verts_packed(), mesh.faces_packed()), (VERTS, FACES))
    assert_close(colors, torch.tensor([1, 0, 0.2]).expand_as(colors))


def test_a_material_file_loads_by_itself(three_materials, tmp_path):
    text = io.StringIO((tmp_path / "a.mtl").read_text())
    colors, images = load_mtl(text, material_names=["b", "c"], data_dir=tmp_path)
    assert colors.keys() == {"b", "c"} and colors["c"]["diffuse_color"].tolist() == [0.5, 0, 0]
    assert images.keys() == {"b"} and images["b"][0, 0].tolist() == [0, 0, 1]
