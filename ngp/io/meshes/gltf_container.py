"""The glTF container, binary or as text: its buffers, accessors, images and nodes.

It is read here because trimesh leaves out sparse and normalised accessors, samplers, second UV sets
and texture transforms without a word, and believes every count.
"""

import base64
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from ngp.errors import InputError
from ngp.io.files.text import decode_text
from ngp.io.meshes.polygons import Floats
from ngp.io.meshes.source import BYTES_PER_TEXEL, Source, read_bytes

Json = dict[str, Any]

_DRACO = "KHR_draco_mesh_compression"
_SUPPORTED = {
    _DRACO,
    "EXT_mesh_gpu_instancing",
    "EXT_texture_webp",
    "KHR_lights_punctual",  # Lights are no part of a mesh.
    "KHR_materials_pbrSpecularGlossiness",
    "KHR_materials_unlit",
    "KHR_mesh_quantization",
    "KHR_texture_transform",
}
_COMPONENTS = {5120: "<i1", 5121: "<u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}
WRAP_CODES = {"zero": 33071, "clamp": 33071, "mirror": 33648, "repeat": 10497}
WRAPS: dict[int, Any] = {code: name for name, code in WRAP_CODES.items()}
FILTER_CODES = {"nearest": (9728, 9728), "bilinear": (9729, 9729), "mipmap": (9729, 9987)}
UPRIGHT_NODE = "ngp_upright"  # the root that `glb_writer` adds


class Gltf:
    """A file to read. Its faults come out as the errors of looking things up in `tree`."""

    def __init__(self, data: bytes, source: Source) -> None:
        self.source, chunks = source, _chunks(data)
        self.tree: Json = json.loads(decode_text(bytes(chunks[b"JSON"]), source.path))
        self._binary = chunks.get(b"BIN\0", b"")
        self._buffers: dict[int, memoryview] = {}
        self._files: dict[Path, bytes] = {}
        self._primitives: dict[int, dict[str, Floats]] = {}
        self._images: dict[int, Tensor | None] = {}
        if not str(version := self.tree["asset"]["version"]).startswith("2"):
            raise ValueError(f"it is glTF {version}, not 2.0")
        if lacking := sorted(set(self.tree.get("extensionsRequired", ())) - _SUPPORTED):
            raise InputError(
                f"{source.path} requires {', '.join(lacking)}, which is not supported. Export it "
                "without that extension. Draco compression, and PNG, JPEG and WebP textures work."
            )

    def item(self, kind: str, number: int) -> Json:
        if not 0 <= number < len(self.tree.get(kind, ())):
            raise ValueError(f"its {kind} have no number {number}")
        return self.tree[kind][number]

    def accessor(self, number: int) -> Floats:
        """[count, width], with normalised integers as fractions."""
        accessor = self.item("accessors", number)
        count, width = accessor["count"], _WIDTHS[accessor["type"]]
        code = _COMPONENTS[accessor["componentType"]]
        stored = self._table(accessor, count, width, code) if "bufferView" in accessor else None
        self.source.reserve(max(count, 0) * width * 8, f"the {count:,} rows of accessor {number}")
        values = np.zeros((count, width)) if stored is None else stored.astype(np.float64)
        if sparse := accessor.get("sparse"):
            listed, n = sparse["indices"], sparse["count"]
            rows = self._table(listed, n, 1, _COMPONENTS[listed["componentType"]])[:, 0]
            values[rows] = self._table(sparse["values"], n, width, code)
        return _normalized(values, accessor)

    def attributes(self, primitive: Json) -> dict[str, Floats]:
        """Those that a mesh has use for, by name, and its "indices" if it has any."""
        if id(primitive) not in self._primitives:
            self._primitives[id(primitive)] = self._read_attributes(primitive)
        return dict(self._primitives[id(primitive)])

    def _read_attributes(self, primitive: Json) -> dict[str, Floats]:
        numbers = {
            name: number
            for name, number in primitive["attributes"].items()
            if name.startswith(("POSITION", "NORMAL", "COLOR_0", "TEXCOORD", "JOINTS", "WEIGHTS"))
        }
        if "indices" in primitive:
            numbers["indices"] = primitive["indices"]
        found = self._draco(primitive, numbers)
        for name in numbers.keys() - found.keys():
            stored = self.item("accessors", numbers[name]).keys() & {"bufferView", "sparse"}
            if not stored and name in ("POSITION", "indices"):
                raise ValueError(f"accessor {numbers[name]}, of a mesh's {name}, has no data")
            found[name] = self.accessor(numbers[name])
        return found

    def image(self, number: int) -> Tensor | None:
        """[H, W, 3] floats, or None with a note."""
        if number not in self._images:
            stored = self.item("images", number)
            if "bufferView" in stored:
                image = self._decode(self._view(stored["bufferView"]), number)
            elif (uri := stored["uri"]).startswith("data:"):
                image = self._decode(self._fetch(uri), number)
            else:
                image = self.source.texture(
                    self.source.find(uri) or self.source.find_texture(unquote(uri))
                )
            self._images[number] = image
        return self._images[number]

    def nodes(self, ignored: str) -> Iterator[tuple[int, Floats]]:
        """The scene's nodes with their matrices [4, 4], without those of nodes named `ignored`."""
        if self.tree.get("scenes"):
            roots = self.item("scenes", self.tree.get("scene", 0)).get("nodes", [])
        else:
            nodes = self.tree.get("nodes", [])
            children = {child for node in nodes for child in node.get("children", ())}
            roots = [number for number in range(len(nodes)) if number not in children]
        pending, seen = [(number, np.eye(4)) for number in reversed(roots)], set()
        while pending:
            number, matrix = pending.pop()
            if number in seen:
                raise ValueError(f"node {number} has two parents, or is its own ancestor")
            seen.add(number)
            node = self.item("nodes", number)
            if node.get("name") != ignored:
                given = node.get("matrix")
                matrix = matrix @ (np.reshape(given, (4, 4)).T if given else trs_matrices(node)[0])
            yield number, matrix
            pending += [(child, matrix) for child in reversed(node.get("children", ()))]

    def _fetch(self, uri: str) -> memoryview:
        if uri.startswith("data:"):
            return memoryview(base64.b64decode(uri.partition(",")[2]))
        if (path := self.source.find(uri) or self.source.find(unquote(uri))) is None:
            raise InputError(f"{self.source.path} needs {unquote(uri)}. Put that file beside it.")
        if path not in self._files:
            self._files[path] = read_bytes(path)
            self.source.n_stored += len(self._files[path])
        return memoryview(self._files[path])

    def _view(self, number: int) -> memoryview:
        view = self.item("bufferViews", number)
        if (buffer := view["buffer"]) not in self._buffers:
            uri = self.item("buffers", buffer).get("uri")
            self._buffers[buffer] = self._fetch(uri) if uri else memoryview(self._binary)
        data = self._buffers[buffer][view.get("byteOffset", 0) :][: view["byteLength"]]
        if len(data) != view["byteLength"]:
            raise ValueError(f"it is cut off before the end of buffer view {number}")
        return data

    def _table(self, place: Json, count: int, width: int, code: str) -> NDArray[Any]:
        number, size = place["bufferView"], np.dtype(code).itemsize
        data = self._view(number)[place.get("byteOffset", 0) :]
        stride = max(self.item("bufferViews", number).get("byteStride", 0), width * size)
        if count < 0 or (count - 1) * stride + width * size > len(data):
            raise ValueError(f"buffer view {number} is too short for {count:,} rows")
        return np.ndarray((count, width), code, data, strides=(stride, size))

    def _draco(self, primitive: Json, numbers: dict[str, int]) -> dict[str, Floats]:
        if (packed := primitive.get("extensions", {}).get(_DRACO)) is None:
            return {}
        import DracoPy

        accessors = {name: self.item("accessors", number) for name, number in numbers.items()}
        n_values = sum(max(x["count"], 0) * _WIDTHS[x["type"]] for x in accessors.values())
        stream = bytes(self._view(packed["bufferView"]))
        self.source.reserve(max(n_values, 3 * _draco_count(stream)) * 16, "its Draco meshes")
        try:
            decoded = DracoPy.decode(stream)
            found = {"indices": np.reshape(decoded.faces, (-1, 1)).astype(np.float64)}
        except Exception as error:  # Its errors have no common base.
            raise ValueError(f"its Draco data is damaged ({error})") from error
        for name in packed["attributes"].keys() & numbers.keys():
            values = decoded.get_attribute_by_unique_id(packed["attributes"][name])["data"]
            found[name] = _normalized(values.astype(np.float64), accessors[name])
        return found

    def _decode(self, data: memoryview, number: int) -> Tensor | None:
        Image.init()
        try:
            # `Image.open` would apply Pillow's own limit, which is below a texture of 16K.
            decoders = (Image.OPEN[name] for name in ("PNG", "JPEG", "WEBP") if name in Image.OPEN)
            opener = next((x for x, fits in decoders if fits and fits(bytes(data[:16]))), None)
            if opener is None:
                raise OSError("not a PNG, JPEG or WebP file")
            picture = opener(io.BytesIO(data), "")
            width, height = picture.size
            self.source.reserve(width * height * BYTES_PER_TEXEL, f"a {width}x{height} texture")
            if picture.mode.startswith("I"):  # Pillow's conversion clips 16-bit grey.
                return (torch.from_numpy(np.array(picture, np.float32)) / 65535)[..., None].repeat(
                    1, 1, 3
                )
            return torch.from_numpy(np.array(picture.convert("RGBA")))[..., :3] / 255
        except (OSError, SyntaxError) as error:
            self.source.repairs.note(
                "did without textures that cannot be read", f"image {number} ({error})"
            )
            return None


def trs_matrices(given: Json) -> Floats:
    """[N, 4, 4] from "translation", "rotation" and "scale": one or N of each, or none."""
    from scipy.spatial.transform import Rotation

    translations = np.reshape(given.get("translation", [0, 0, 0]), (-1, 3))
    rotations = Rotation.from_quat(np.reshape(given.get("rotation", [0, 0, 0, 1]), (-1, 4)))
    linear = rotations.as_matrix() * np.reshape(given.get("scale", [1, 1, 1]), (-1, 1, 3))
    matrices = np.tile(np.eye(4), (max(len(linear), len(translations)), 1, 1))
    matrices[:, :3, :3], matrices[:, :3, 3] = linear, translations
    return matrices


def _chunks(data: bytes) -> dict[bytes, memoryview]:
    if not data.startswith(b"glTF"):
        if b"{" not in data[:64]:
            raise ValueError("it does not start as a GLB or glTF file does")
        return {b"JSON": memoryview(data)}
    if (version := int.from_bytes(data[4:8], "little")) != 2:
        raise ValueError(f"it is glTF {version}, not 2.0")
    chunks: dict[bytes, memoryview] = {}
    at = 12
    while len(chunks) < 2 and (not chunks or at + 8 <= len(data)):
        length, kind = int.from_bytes(data[at : at + 4], "little"), data[at + 4 : at + 8]
        if at + 8 + length > len(data):
            raise ValueError("it is cut off")
        chunks[kind], at = memoryview(data)[at + 8 :][:length], at + 8 + length
    return chunks


def _draco_count(stream: bytes) -> int:
    """Its points and faces by its own header, which the decoder goes by. 0 if that is not plain."""
    # Version 2.2, a mesh, either method, and no metadata. Two numbers of 7 bits a byte follow.
    start, number = rb"(?s)DRACO\x02\x02\x01(?:\0\0\0|\x01\0\0.)", rb"([\x80-\xff]{0,4}[\0-\x7f])"
    found = re.match(start + 2 * number, stream)
    counts = found.groups() if found else ()
    return sum((byte & 127) << 7 * k for count in counts for k, byte in enumerate(count))


def _normalized(values: Floats, accessor: Json) -> Floats:
    kind = np.dtype(_COMPONENTS[accessor["componentType"]])
    if accessor.get("normalized") and kind.kind != "f":
        return np.maximum(values / np.iinfo(kind).max, -1)
    return values
