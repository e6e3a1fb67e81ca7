"""Writing a mesh as a GLB file, with an upright root, a far-off origin, and cameras.

The nodes are  upright > origin > (parts, cameras).  Below `upright` all is in the mesh's own frame.
Files hold float32, so vertices and cameras are stored from `origin`. Programs compute in float32
too, so `upright` brings that place back to 0.
"""

import json
import math
import struct
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from ngp.geometry.arrays import TensorLike
from ngp.geometry.cameras import Cameras
from ngp.io.files.atomic import write_atomically
from ngp.io.images.codec import encode_png
from ngp.io.meshes.conversions import (
    as_array,
    face_materials_of,
    far_origin,
    onto_y,
    plain_values,
    to_linear,
    with_plain_textures,
)
from ngp.io.meshes.gltf_container import FILTER_CODES, UPRIGHT_NODE, WRAP_CODES, WRAPS, Json
from ngp.mesh.materials import Material
from ngp.mesh.mesh import Mesh, uv_faces_of

_UNLIT = "KHR_materials_unlit"
_ARRAY_BUFFER, _ELEMENT_ARRAY_BUFFER = 34962, 34963
_GL_FROM_CV = torch.tensor([1.0, -1.0, -1.0], dtype=torch.float64)


def write(
    path: Path, mesh: Mesh, cameras: Cameras | None, up: TensorLike | None, unlit: bool
) -> None:
    low, high = mesh.vertices.double().aminmax(dim=0)
    origin = far_origin(mesh)
    mesh = with_plain_textures(mesh, list(WRAPS.values()))
    mesh = mesh.replace(vertices=mesh.vertices.double() - origin)
    file, numbers = _Glb(), face_materials_of(mesh)
    add_image = cache(lambda image: file.add_png(encode_png(image)))
    for number in numbers.unique().tolist():
        material = {
            "name": f"material_{number}",
            **_stored_material(file, add_image, mesh.materials[number]),
        }
        if unlit:
            material |= {"doubleSided": True, "extensions": {_UNLIT: {}}}
            file.tree["extensionsUsed"] = [_UNLIT]
        primitive = _stored_faces(file, mesh, numbers == number)
        primitive["material"] = file.add("materials", material)
        file.add("meshes", {"name": f"part_{number}", "primitives": [primitive]})
    _add_nodes(file.tree, origin, (low - origin, high - origin), cameras, up)
    write_atomically(path, file.finish())


class _Glb:
    """A file in the making: `tree`, and the binary data that it points into."""

    def __init__(self) -> None:
        self.tree: Json = {"asset": {"version": "2.0", "generator": "fused-ngp"}}
        self._binary = bytearray()

    def add(self, kind: str, item: Json) -> int:
        self.tree.setdefault(kind, []).append(item)
        return len(self.tree[kind]) - 1

    def add_view(self, data: bytes, **more: int) -> int:
        view = {"buffer": 0, "byteOffset": len(self._binary), "byteLength": len(data)}
        self._binary += data + bytes(-len(data) % 4)
        return self.add("bufferViews", view | more)

    def add_png(self, data: bytes) -> int:
        return self.add("images", {"bufferView": self.add_view(data), "mimeType": "image/png"})

    def add_accessor(self, values: NDArray[Any]) -> int:
        """Indices [N], or an attribute [N, 2 or 3]."""
        if values.ndim == 1:
            view = self.add_view(values.astype("<u4").tobytes(), target=_ELEMENT_ARRAY_BUFFER)
            kind: Json = {"componentType": 5125, "type": "SCALAR"}
        else:
            values = values.astype("<f4")
            view = self.add_view(values.tobytes(), target=_ARRAY_BUFFER)
            kind = {"componentType": 5126, "type": f"VEC{values.shape[1]}"}
            kind |= {"min": values.min(axis=0).tolist(), "max": values.max(axis=0).tolist()}
        return self.add("accessors", {"bufferView": view, "count": len(values), **kind})

    def finish(self) -> bytes:
        text = json.dumps(self.tree | {"buffers": [{"byteLength": len(self._binary)}]}).encode()
        chunks = {b"JSON": text + b" " * (-len(text) % 4), b"BIN\0": bytes(self._binary)}
        body = b"".join(struct.pack("<I4s", len(x), kind) + x for kind, x in chunks.items())
        return struct.pack("<4sII", b"glTF", 2, 12 + len(body)) + body


def _stored_faces(file: _Glb, mesh: Mesh, chosen: Tensor) -> Json:
    """Some faces, with a vertex for each pair of a position and a UV that they use."""
    n = len(mesh.vertices)
    pairs, faces = (uv_faces_of(mesh)[chosen].long() * n + mesh.faces[chosen]).unique(
        return_inverse=True
    )
    rows = pairs % n
    values = {"POSITION": mesh.vertices[rows]}
    if mesh.normals is not None:
        normals = torch.nn.functional.normalize(mesh.normals[rows].double())
        normals[normals.norm(dim=1) < 0.5] = normals.new_tensor([0, 0, 1])  # glTF allows no 0.
        values["NORMAL"] = normals
    if mesh.uvs is not None:
        u, v = mesh.uvs[pairs // n].double().unbind(1)
        values["TEXCOORD_0"] = torch.stack([u, 1 - v], dim=1)
    if mesh.colors is not None:  # as floats: a byte of linear light is too coarse in the dark
        values["COLOR_0"] = to_linear(mesh.colors[rows])
    return {
        "attributes": {name: file.add_accessor(as_array(x)) for name, x in values.items()},
        "indices": file.add_accessor(as_array(faces.flatten())),
    }


def _stored_material(file: _Glb, add_image: Callable[[Tensor], int], material: Material) -> Json:
    color = to_linear(plain_values(material)[0]).tolist()
    surface: Json = {"baseColorFactor": [*color, 1.0], "metallicFactor": 0.0}
    if texture := material.texture:
        wrap, (near, far) = WRAP_CODES[texture.wrap], FILTER_CODES[texture.filter]
        sampler = {"wrapS": wrap, "wrapT": wrap, "magFilter": near, "minFilter": far}
        stored = {"sampler": file.add("samplers", sampler), "source": add_image(texture.image)}
        surface["baseColorTexture"] = {"index": file.add("textures", stored)}
    return {"pbrMetallicRoughness": surface}


def _add_nodes(
    tree: Json,
    origin: Tensor,
    extent: tuple[Tensor, Tensor],
    cameras: Cameras | None,
    up: TensorLike | None,
) -> None:
    """Put the parts of `tree` under the nodes above. `extent` is their corners from `origin`."""
    middle, diagonal = (extent[0] + extent[1]) / 2, float((extent[1] - extent[0]).norm()) or 1.0
    nodes = tree["nodes"] = [{"name": x["name"], "mesh": i} for i, x in enumerate(tree["meshes"])]
    for number, camera in enumerate(cameras or ()):
        pose = camera.world_from_camera[0].detach().cpu()
        place, name = pose[:3, 3] - origin, f"camera_{number:03}"
        lens = _lens(
            camera, near=diagonal / 1000, far=2 * (float((place - middle).norm()) + diagonal)
        )
        tree.setdefault("cameras", []).append({"name": name, **lens})
        nodes.append({"name": name, "camera": number, **_pose(pose[:3, :3] * _GL_FROM_CV, place)})
    nodes.append(
        {"name": "origin", "translation": origin.tolist(), "children": list(range(len(nodes)))}
    )
    if up is not None:
        turn = onto_y(up)
        nodes.append(
            {"name": UPRIGHT_NODE, "children": [len(nodes) - 1], **_pose(turn, -turn @ origin)}
        )
    tree["scenes"], tree["scene"] = [{"nodes": [len(nodes) - 1]}], 0


def _lens(camera: Cameras, near: float, far: float) -> Json:
    """glTF has no principal point or distortion, so the whole lens goes into the extras."""
    (fx, fy, cx, cy), (width, height) = camera.intrinsics[0].tolist(), camera.sizes[0].tolist()
    extras = {"width": width, "height": height, "fx": fx, "fy": fy, "cx": cx, "cy": cy}
    extras |= {"distortion": camera.distortion[0].tolist(), "fisheye": bool(camera.fisheye)}
    across, down = width / 2 / fx, height / 2 / fy
    kind, view = "perspective", {"yfov": 2 * math.atan(down), "aspectRatio": across / down}
    if camera.orthographic:
        kind, view = "orthographic", {"xmag": across, "ymag": down}
    return {"type": kind, kind: view | {"znear": near, "zfar": far}, "extras": extras}


def _pose(rotation: Tensor, translation: Tensor) -> dict[str, list[float]]:
    from scipy.spatial.transform import Rotation

    quaternion = Rotation.from_matrix(rotation.numpy()).as_quat()
    return {"rotation": quaternion.tolist(), "translation": translation.tolist()}
