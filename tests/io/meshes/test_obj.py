import pytest
from PIL import Image

import ngp
from ngp.io import read_mesh
from tests.io.meshes.quadrants import BLUE, GREEN, QUADRANTS, RED, UPRIGHT, YELLOW, shown

CORNERS = "v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nvt 0 0\nvt 1 0\nvt 1 1\nvt 0 1\n"
WHOLE, LOWER, UPPER = "f 1/1 2/2 3/3 4/4\n", "f 1/1 2/2 3/3\n", "f 1/1 3/3 4/4\n"


@pytest.fixture
def write(tmp_path):
    def write(library, faces="usemtl m\n" + WHOLE, listed="a.mtl", encoding="utf-8"):
        QUADRANTS.save(tmp_path / "t.png")
        (tmp_path / "a.mtl").write_text(library, encoding)
        (tmp_path / "a.obj").write_text(f"mtllib {listed}\n{CORNERS}{faces}", encoding)
        return tmp_path / "a.obj"

    return write


@pytest.mark.parametrize(
    ("library", "expected"),
    [
        ("newmtl m\nKd 0.00 0.00 0.00\nmap_Kd t.png", UPRIGHT),
        ("newmtl m\n\tKd 0.5882 0.5882 0.5882\n\tmap_Kd C:\\Users\\me\\t.png", UPRIGHT),
        ("# Blender MTL File: 'None'\nnewmtl m\nKd 0.8 0.8 0.8\nmap_Kd t.png", UPRIGHT),
        ("newmtl m\nKd 1 0 1\nmap_Kd t.png", [RED, [0, 0, 0], BLUE, RED]),
        ("newmtl m\nKd 0 0 0", [[0, 0, 0]] * 4),
        ("newmtl m\nmap_Kd -s 5e-1 .5 1 -o 0.5 0.5 0 t.png", [GREEN] * 4),
        ("newmtl m\nmap_Kd t.png -o -0.5", [GREEN, RED, YELLOW, BLUE]),
        ('newmtl m\nmap_Kd -imfchan r -bm 1 "t.png" #mine', UPRIGHT),
        ("newmtl m\nmap_Kd -mm 1 -1 t.png", [[255 - x for x in color] for color in UPRIGHT]),
    ],
)
def test_a_material_shows_as_in_the_program_that_wrote_it(write, library, expected):
    assert shown(write(library)) == expected


def test_materials_that_share_uvs_each_move_their_own(write):
    library = "newmtl Material #25\nmap_Kd -o 0.5 t.png\nnewmtl Material #26\nmap_Kd t.png"
    found = shown(write(library, f"usemtl Material #25\n{UPPER}usemtl Material #26\n{LOWER}"))
    assert found[::3] == [GREEN, YELLOW]


def test_a_face_without_uvs_shows_its_materials_colour(write):
    found = shown(write("newmtl m\nKd 1 1 0.2\nmap_Kd t.png", f"usemtl m\n{UPPER}f 1 2 3\n"))
    assert found[::3] == [RED, [255, 255, 51]]


def test_without_usemtl_the_textured_material_is_taken(write):
    with pytest.warns(ngp.NgpWarning, match="no usemtl: m"):
        assert shown(write("newmtl spare\nKd 1 0 0\nnewmtl m\nmap_Kd t.png", WHOLE)) == UPRIGHT


@pytest.mark.parametrize("listed", ['"a.mtl"', ".\\a.mtl", "old/a.mtl", "renamed.mtl"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_side_files_are_found_where_users_have_put_them(write, tmp_path, listed, encoding):
    (tmp_path / "textures").mkdir()
    QUADRANTS.save(tmp_path / "textures" / "façade.png")
    path = write("newmtl é\nmap_Kd façade.png\n", "usemtl é\n" + WHOLE, listed, encoding)
    assert shown(path) == UPRIGHT


@pytest.mark.parametrize(
    ("text", "second"),
    [
        ("v 0 0 0 1 0 0\nv 1 0 0\nv 0 1 0\n", [1, 1, 1]),
        ("v 0 0 0 255 0 0\n\ufeffv 1 0 0 0 255 0#green\nv 0 1 0 0 0 0\n", [0, 1, 0]),
        ("v 0 0 0\nv 1 0 0\nv 0 1 0\n#MRGB ffff0000ff0000ff\n#MRGB ff000000\n", [0, 0, 1]),
    ],
)
def test_vertex_colours_are_read_in_each_usual_form(tmp_path, text, second):
    (tmp_path / "a.obj").write_text(text + "f 1 2 3", "utf-8")
    assert read_mesh(tmp_path / "a.obj").colors[:2].tolist() == [[1, 0, 0], second]


def test_a_small_file_of_a_huge_texture_is_refused_before_it_is_decoded(write, tmp_path):
    Image.new("1", (9000, 9000)).save(tmp_path / "huge.png")
    with pytest.raises(ngp.InputError, match="9000x9000 huge.png it needs 1.3 GB"):
        read_mesh(write("newmtl m\nmap_Kd huge.png"))
