import base64
import contextlib
import io
import json
import math
import warnings

import DracoPy
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import ngp
from ngp.io import read_mesh
from ngp.mesh.mesh import face_areas
from tests.io.meshes.quadrants import BLUE, GREEN, QUADRANTS, RED, SQUARE, UPRIGHT, YELLOW, shown

UVS = np.float32([[0, 1], [1, 1], [1, 0], [0, 0]])
INDICES = np.uint8([[0], [1], [2], [0], [2], [3]])
COMPONENTS = dict(zip("bBhHIf", [5120, 5121, 5122, 5123, 5125, 5126], strict=True))
TYPES = {1: "SCALAR", 2: "VEC2", 3: "VEC3", 4: "VEC4", 16: "MAT4"}


def encoded(image, kind="PNG"):
    image.save(file := io.BytesIO(), kind, lossless=True)
    return file.getvalue()


class Square:
    """The textured unit square as a glTF file, for a test to change."""

    def __init__(self, folder):
        self.path, self.node, self.used = folder / "a.gltf", {"mesh": 0}, {"index": 0}
        self.tree = {"asset": {"version": "2.0"}, "scenes": [{"nodes": [0]}], "nodes": [self.node]}
        self.attributes = {"POSITION": self.array(SQUARE), "TEXCOORD_0": self.array(UVS)}
        indices = self.array(INDICES)
        self.primitive = {"attributes": self.attributes, "indices": indices, "material": 0}
        self.add("meshes", {"primitives": [self.primitive]})
        self.add("materials", {"pbrMetallicRoughness": {"baseColorTexture": self.used}})
        image = self.add("images", {"bufferView": self.view(encoded(QUADRANTS))})
        self.add("textures", {"source": image})

    def add(self, kind, item):
        self.tree.setdefault(kind, []).append(item)
        return len(self.tree[kind]) - 1

    def view(self, data, **more):
        buffer = self.add("buffers", {"uri": "data:;base64," + base64.b64encode(data).decode()})
        return self.add("bufferViews", {"buffer": buffer, "byteLength": len(data), **more})

    def array(self, values, **more):
        kind = {"componentType": COMPONENTS[values.dtype.char], "type": TYPES[values.shape[1]]}
        place = {"bufferView": self.view(values.tobytes()), "count": len(values)}
        return self.add("accessors", kind | place | more)

    def save(self):
        self.path.write_text(json.dumps(self.tree))
        return self.path


@pytest.fixture
def square(tmp_path):
    return Square(tmp_path)


@pytest.mark.parametrize(
    ("move", "expected"),
    [
        ({}, UPRIGHT),
        ({"scale": [0.5, 0.5], "offset": [0.5, 0]}, [GREEN] * 4),
        # The UVs turn counter-clockwise, so the image appears turned clockwise.
        ({"rotation": math.pi / 2}, [BLUE, RED, YELLOW, GREEN]),
        ({"texCoord": 1}, [YELLOW, BLUE, GREEN, RED]),
    ],
)
def test_a_texture_transform_moves_the_uvs(square, move, expected):
    square.attributes["TEXCOORD_1"] = square.array(np.uint16((1 - UVS) * 65535), normalized=True)
    square.used["extensions"] = {"KHR_texture_transform": move}
    assert shown(square.save()) == expected


def test_each_axis_wraps_in_its_own_way(square):
    square.attributes["TEXCOORD_0"] = square.array(UVS + 1)
    square.tree["textures"][0]["sampler"] = square.add("samplers", {"wrapS": 33648, "wrapT": 33071})
    assert shown(square.save()) == [YELLOW, BLUE] * 2


@pytest.mark.parametrize("way", ["beside", "webp", "diffuse", "glowing"])
def test_a_texture_is_found_in_each_usual_place(square, way):
    if way == "beside":
        QUADRANTS.save(square.path.with_name("my map.png"))
        square.tree["images"] = [{"uri": "my%20map.png"}]
    elif way == "webp":
        image = square.add("images", {"bufferView": square.view(encoded(QUADRANTS, "WEBP"))})
        square.tree["textures"] = [{"extensions": {"EXT_texture_webp": {"source": image}}}]
    elif way == "diffuse":
        older = {"KHR_materials_pbrSpecularGlossiness": {"diffuseTexture": square.used}}
        square.tree["materials"] = [{"extensions": older}]
    else:
        black = {"pbrMetallicRoughness": {"baseColorFactor": [0, 0, 0, 1]}}
        square.tree["materials"] = [
            black | {"emissiveFactor": [1] * 3, "emissiveTexture": square.used}
        ]
    assert shown(square.save()) == UPRIGHT


def quantised(square):
    view = square.view(np.int16(np.pad(SQUARE, ((0, 0), (0, 1))) * -32768).tobytes(), byteStride=8)
    square.tree["accessors"][0] |= {"bufferView": view, "componentType": 5122, "normalized": True}
    square.node["scale"] = [-1, -1, 1]


def sparse(square):
    rows = {"bufferView": square.view(bytes([1, 2, 3])), "componentType": 5121}
    values = {"bufferView": square.view(SQUARE[1:].tobytes())}
    square.tree["accessors"][0]["sparse"] = {"count": 3, "indices": rows, "values": values}
    del square.tree["accessors"][0]["bufferView"]


def draco(square):
    data = DracoPy.encode(SQUARE, INDICES.reshape(2, 3).astype(int), tex_coord=np.float64(UVS))
    ids = {x["num_components"]: x["unique_id"] for x in DracoPy.decode(data).attributes}
    packed = {
        "bufferView": square.view(data),
        "attributes": {"POSITION": ids[3], "TEXCOORD_0": ids[2]},
    }
    square.primitive["extensions"] = {"KHR_draco_mesh_compression": packed}
    square.tree["extensionsRequired"] = ["KHR_draco_mesh_compression"]
    for accessor in square.tree["accessors"]:
        del accessor["bufferView"]


def vast_draco(square):
    """Its stream announces 2^27 faces, where its accessors have two."""
    draco(square)
    stream = b"DRACO\2\2\1\1\0\0\0" + b"\4" + b"\x80\x80\x80\x40" + bytes(64)
    square.primitive["extensions"]["KHR_draco_mesh_compression"]["bufferView"] = square.view(stream)


def strip(square):
    square.primitive |= {"mode": 5, "indices": square.array(np.uint8([[0], [1], [3], [2]]))}


def fan(square):
    square.primitive["mode"] = 6
    del square.primitive["indices"]


def morphed(square):
    square.attributes["POSITION"] = square.array(SQUARE / 2)
    square.primitive["targets"] = [{"POSITION": square.array(SQUARE * 2)}]
    square.tree["meshes"][0]["weights"] = [0.25]


def skinned(square):
    joint = square.add("nodes", {"scale": [4, 4, 4]})
    bind = square.array(np.diag(np.float32([0.25, 0.25, 0.25, 1])).reshape(1, 16))
    skin = square.add("skins", {"joints": [joint], "inverseBindMatrices": bind})
    square.node |= {"skin": skin, "translation": [9, 9, 9]}
    square.tree["scenes"][0]["nodes"].append(joint)
    square.attributes["JOINTS_0"] = square.array(np.zeros((4, 4), np.uint8))
    square.attributes["WEIGHTS_0"] = square.array(np.full((4, 4), 0.25, np.float32))


def in_a_second_scene(square):
    square.add("nodes", {"mesh": 0, "translation": [0, 0, 1]})
    square.tree |= {"scenes": [{"nodes": [1]}, {"nodes": [0]}], "scene": 1}


@pytest.mark.parametrize(
    "change", [quantised, sparse, draco, strip, fan, morphed, skinned, in_a_second_scene]
)
def test_the_square_may_be_stored_in_any_way(square, change):
    change(square)
    mesh = read_mesh(square.save())
    assert sorted(mesh.vertices.tolist()) == sorted(SQUARE.tolist())
    assert mesh.vertex_normals()[:, 2].tolist() == [1] * 4 and face_areas(mesh).sum() == 1
    assert shown(square.path) == UPRIGHT


def test_instances_are_placed_below_their_node_and_keep_their_fronts(square):
    moves = {"TRANSLATION": [[0, 0, 1], [0, 0, 2]], "SCALE": [[1, 1, 1], [-1, 1, 1]]}
    attributes = {name: square.array(np.float32(x)) for name, x in moves.items()}
    square.node["extensions"] = {"EXT_mesh_gpu_instancing": {"attributes": attributes}}
    square.node["matrix"] = [3, 0, 0, 0, 0, 3, 0, 0, 0, 0, 3, 0, 0, 5, 0, 1]
    mesh = read_mesh(square.save())
    assert mesh.vertices[[2, 6]].tolist() == [[3, 8, 3], [-3, 8, 6]]
    assert mesh.vertex_normals()[:, 2].tolist() == [1] * 8


def unknown_extension(square):
    square.tree["extensionsRequired"] = ["EXT_meshopt_compression", "KHR_texture_transform"]


def no_data(square):
    del square.tree["accessors"][0]["bufferView"]


def long_accessor(square):
    square.tree["accessors"][0]["count"] = 10**6


def many_zeros(square):
    sparse(square)
    square.tree["accessors"][0]["count"] = 10**9


def many_copies(square):
    square.primitive["indices"] = square.array(np.tile(INDICES, (5000, 1)))
    square.tree |= {"nodes": [square.node] * 2000, "scenes": [{"nodes": list(range(2000))}]}


def cycle(square):
    square.node["children"] = [0]


def huge_texture(square):
    square.tree["images"] = [{"bufferView": square.view(encoded(Image.new("1", (9000, 9000))))}]


def lost_buffer(square):
    square.tree["buffers"][0]["uri"] = "a.bin"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (unknown_extension, "requires EXT_meshopt_compression, which"),
        (no_data, "POSITION, has no data"),
        (long_accessor, "too short for 1,000,000 rows"),
        (many_zeros, "vertices and faces it needs 100 GB"),
        (many_copies, "over the limit"),
        (vast_draco, "Draco meshes it needs 6.44 GB"),
        (cycle, "its own ancestor"),
        (huge_texture, "9000x9000 texture"),
        (lost_buffer, "needs a.bin"),
    ],
)
def test_what_cannot_be_read_right_is_refused_by_name(square, change, message):
    change(square)
    with pytest.raises(ngp.InputError, match=message):
        read_mesh(square.save())


def places(tree):
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


@given(
    change=st.sampled_from([quantised, sparse, draco, strip, morphed, skinned]),
    place=st.integers(0, 999),
    value=st.sampled_from([None, -1, 0, 1, 3, 2**40, 0.5, math.nan, "", "\0", [], [1], {}]),
)
def test_any_value_anywhere_gives_a_mesh_or_a_clear_error(tmp_path, change, place, value):
    change(square := Square(tmp_path))
    found = list(places(square.tree))
    parent, key = found[place % len(found)]
    parent[key] = value
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(ngp.InputError):
        assert len(shown(square.save())) == 4
