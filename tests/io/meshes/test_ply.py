import struct
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import ngp
from ngp.io import read_mesh
from ngp.io.meshes.ply_syntax import parse_ply
from ngp.mesh.mesh import face_areas
from tests.io.meshes.quadrants import GREEN, QUADRANTS, RED, SQUARE, UPRIGHT, shown

FORMS = ["ascii", "binary_little_endian", "binary_big_endian"]
CODES = {"uchar": "B", "ushort": "H", "int": "i", "float": "f", "double": "d"}
XYZ = {f"float {axis}": column for axis, column in zip("xyz", SQUARE.T.tolist(), strict=True)}
INDICES = "list uchar int vertex_indices"


def ply_of(form=FORMS[1], comments=(), newline="\n", **elements):
    """Each element maps its properties' declarations to their columns."""
    header, body = ["ply", f"format {form} 1.0", *(f"comment {x}" for x in comments)], b""
    for name, columns in elements.items():
        rows = list(zip(*columns.values(), strict=True))
        header += [f"element {name} {len(rows)}", *(f"property {x}" for x in columns)]
        for row in rows:
            codes, values = "<>"["big" in form], []
            for words, cell in zip(map(str.split, columns), row, strict=True):
                listed = words[0] == "list"
                codes += (
                    CODES[words[1]] + CODES[words[2]] * len(cell) if listed else CODES[words[0]]
                )
                values += [len(cell), *cell] if listed else [cell]
            text = " ".join(map(str, values)) + newline
            body += text.encode() if form == "ascii" else struct.pack(codes, *values)
    return newline.join([*header, "end_header", ""]).encode() + body


@pytest.fixture
def write(tmp_path):
    def write(data):
        (tmp_path / "a.ply").write_bytes(data)
        return tmp_path / "a.ply"

    return write


def colors(kind, rows):
    return {
        f"{kind} {name}": [x[i] for x in rows] for i, name in enumerate(["red", "green", "blue"])
    }


@given(
    form=st.sampled_from(FORMS),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    rows=st.lists(
        st.tuples(st.integers(9, 13), st.lists(st.integers(-9, 9), max_size=3)), max_size=5
    ),
)
def test_lists_of_any_lengths_come_back(form, newline, rows):
    numbers, lists = [x[0] for x in rows], [x[1] for x in rows]
    things = {"uchar a": numbers, "list ushort int b": lists, "list uchar double c": lists[::-1]}
    data = ply_of(form, newline=newline, things=things, last={"int z": [7]})
    found = parse_ply(data, Path("a.ply")).elements
    assert found["things"].numbers["a"].tolist() == numbers
    assert found["last"].numbers["z"].tolist() == [7]
    for name, expected in (("b", lists), ("c", lists[::-1])):
        items, sizes = found["things"].lists[name]
        assert items.tolist() == [x for row in expected for x in row]
        assert sizes.tolist() == list(map(len, expected))


@pytest.mark.parametrize("form", FORMS)
def test_mixed_and_concave_polygons_cover_their_area(write, form):
    points = {"float x": [2, 2, 1, 1, 0, 0, 3], "float y": [0, 1, 1, 2, 2, 0, 0], "int z": [0] * 7}
    faces = {INDICES: [[0, 6, 1], [0, 1, 2, 3, 4, 5]], **colors("uchar", [RED, GREEN])}
    mesh = read_mesh(write(ply_of(form, vertex=points, face=faces)))
    green = mesh.colors[mesh.faces[:, 0], 1] == 1
    assert (face_areas(mesh)[green].sum(), face_areas(mesh)[~green].sum()) == (3, 0.5)


@pytest.mark.parametrize(("kind", "scale"), [("uchar", 1), ("float", 1 / 255), ("ushort", 257)])
def test_vertex_colours_of_any_type_show_beside_uvs(write, kind, scale):
    uvs = {"float s": XYZ["float x"], "float t": XYZ["float y"]}
    vertex = XYZ | colors(kind, [[200 * scale, 2 * scale, 0]] * 4) | uvs
    assert shown(write(ply_of(vertex=vertex, face={INDICES: [[0, 1, 2, 3]]}))) == [[200, 2, 0]] * 4


def test_each_face_shows_the_texture_of_its_number(write, tmp_path):
    QUADRANTS.save(tmp_path / "my map.png")
    Image.new("RGB", (1, 1), (9, 8, 7)).save(tmp_path / "b.png")
    triangles = [[0, 1, 2], [0, 2, 3]]
    uvs = SQUARE[triangles, :2].reshape(2, 6).tolist()
    faces = {INDICES: triangles, "list uchar float texcoord": uvs, "int texnumber": [1, 0]}
    comments = ["TextureFile my map.png", "TextureFile b.png", "end_header is not here"]
    found = shown(write(ply_of(comments=comments, vertex=XYZ, face=faces)))
    assert found[::3] == [UPRIGHT[0], [9, 8, 7]]


def test_triangle_strips_face_one_way(write):
    strips = {"list int int vertex_indices": [[0, 1, 3, 2, -1, 0, 1, 2]]}
    mesh = read_mesh(write(ply_of(vertex=XYZ, tristrips=strips)))
    assert mesh.faces.tolist() == [[0, 1, 3], [3, 1, 2], [0, 1, 2]]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_text_may_be_saved_in_any_encoding(write, encoding):
    text = ply_of("ascii", ["créé"], "\r\n", vertex=XYZ, face={INDICES: [[0, 1, 2]]}).decode()
    assert np.array_equal(read_mesh(write(text.encode(encoding))).vertices, SQUARE)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("vertex 4", "vertex 4000000000000", "cut off.* 4,000,000,000,000 rows of 'vertex'"),
        ("3 0 1 2", "3000000000 0 1 2", "cut off.* rows of 'face'"),
        ("3 0 1 2", "3 0 1 2 3", "more data than its header declares"),
        ("3 0 1 2", "3 0 1 2.5", "'vertex_indices' cannot be 2.5"),
        ("3 0 1 2", "3 0 1 4", "uses vertex 4, but has only 4"),
        ("1.0 1.0", "1,0 1,0", "line 12, '1,0 1,0 0.0'.* no commas"),
        ("vertex_indices", "corners", "faces without 'vertex_indices'"),
        ("float z", "real z", "line 6, 'property real z'"),
        ("float z", "float w", "no element 'vertex' with x, y and z"),
    ],
)
def test_a_fault_is_named(write, old, new, message):
    text = ply_of("ascii", vertex=XYZ, face={INDICES: [[0, 1, 2]]}).decode()
    with pytest.raises(ngp.InputError, match=message):
        read_mesh(write(text.replace(old, new).encode()))
