"""Reading a glTF or GLB file as a mesh. Of a material it takes the base colour and its texture.

glTF's colours are linear, except in textures. Ours are all as a screen shows them. Its v runs down
the texture, and ours up.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.io.images.color_profiles import srgb_from_linear
from ngp.io.meshes.conversions import as_tensor, face_materials_of, unrolled, welded
from ngp.io.meshes.gltf_container import FILTER_CODES, UPRIGHT_NODE, WRAPS, Gltf, Json, trs_matrices
from ngp.io.meshes.polygons import Floats, Integers
from ngp.io.meshes.source import Source
from ngp.mesh.materials import Material, Texture
from ngp.mesh.mesh import Mesh

_TRIANGLES, _STRIP, _FAN = 4, 5, 6
# What a placed vertex or face, and each primitive of a node, take while the mesh is put together.
_BYTES_PER_ROW, _BYTES_PER_PART, _ROWS_PER_MATRIX = 100, 16384, 4


def read(data: bytes, source: Source) -> Mesh:
    try:
        with np.errstate(all="ignore"):
            parts = _Scene(Gltf(data, source)).parts()
        if not parts:
            raise ValueError("it has no triangles")
        return welded(_joined(parts))
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        ArithmeticError,
        RuntimeError,
    ) as error:
        if isinstance(error, InputError) and str(source.path) in str(error):
            raise
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{source.path} cannot be read as a mesh: {cause}. Export it again."
        ) from error


class _Scene:
    """The default scene at rest: with its morph weights and skins, and without its animations."""

    def __init__(self, file: Gltf) -> None:
        self._file, self._source = file, file.source
        self._matrices = dict(file.nodes(UPRIGHT_NODE))
        self._materials: dict[int | None, tuple[Material, Json, list[str]]] = {}

    def parts(self) -> list[Mesh]:
        """Each with one material, and a UV for each vertex if any."""
        nodes = {number: self._file.item("nodes", number) for number in self._matrices}
        jobs = []
        for number, node in nodes.items():
            if "mesh" in node:
                instances = self._instances(node)
                for primitive in self._file.item("meshes", node["mesh"])["primitives"]:
                    if primitive.get("mode", _TRIANGLES) >= _TRIANGLES:
                        self._reserve(primitive, len(instances))
                        jobs.append((node, primitive, self._matrices[number] @ instances))
        return [self._part(*job) for job in jobs if "POSITION" in job[1]["attributes"]]

    def _instances(self, node: Json) -> Floats:
        if (given := node.get("extensions", {}).get("EXT_mesh_gpu_instancing")) is None:
            return np.eye(4)[None]
        values = {x.lower(): self._file.accessor(n) for x, n in given["attributes"].items()}
        self._source.reserve(max(map(len, values.values())) * 512, "its instances")
        return trs_matrices(values)

    def _reserve(self, primitive: Json, n_copies: int) -> None:
        n_vertices, n_corners = (
            0 if number is None else max(self._file.item("accessors", number)["count"], 0)
            for number in (primitive["attributes"].get("POSITION"), primitive.get("indices"))
        )
        per_face = 3 if primitive.get("mode", _TRIANGLES) == _TRIANGLES else 1
        n_rows = n_copies * (n_vertices + (n_corners or n_vertices) // per_face + _ROWS_PER_MATRIX)
        self._source.reserve(n_rows * _BYTES_PER_ROW + _BYTES_PER_PART, "its vertices and faces")

    def _part(self, node: Json, primitive: Json, matrices: Floats) -> Mesh:
        values = self._file.attributes(primitive)
        weights = node.get("weights") or self._file.item("meshes", node["mesh"]).get("weights", ())
        for weight, target in zip(weights, primitive.get("targets", ()), strict=False):
            for name in target.keys() & values.keys() if weight else ():
                values[name] = values[name] + weight * self._file.accessor(target[name])
        n = len(values["POSITION"])
        faces = _triangles(values.get("indices", np.arange(n)), primitive.get("mode", _TRIANGLES))
        if faces.max(initial=-1) >= n:
            raise ValueError(f"a face uses vertex {faces.max()} of {n}")

        # [copies, 1 or vertices, 4, 4]. A skin takes the place of the node's own transform.
        skinned = "skin" in node and "JOINTS_0" in values
        frames = self._skinned(node["skin"], values)[None] if skinned else matrices[:, None]
        linear = frames[..., :3, :3]
        vertices = (linear @ values["POSITION"][..., None])[..., 0] + frames[..., :3, 3]
        mirrored = np.linalg.det(linear[:, :1])[..., None] < 0
        faces = (
            np.where(mirrored, faces[:, ::-1], faces) + n * np.arange(len(frames))[:, None, None]
        )
        normals = None
        if "NORMAL" in values:
            turned = (values["NORMAL"][:, None] @ np.linalg.pinv(linear)).reshape(-1, 3)
            normals = torch.nn.functional.normalize(as_tensor(turned, torch.float64)).float()
        colors = values.get("COLOR_0")
        material, uvs = self._mapped_material(primitive.get("material"), values)
        return Mesh(
            as_tensor(vertices.reshape(-1, 3), torch.float64),
            as_tensor(faces.reshape(-1, 3), torch.int64),
            None if colors is None else _from_linear(colors[:, :3]).repeat(len(frames), 1),
            normals=normals,
            uvs=None if uvs is None else uvs.repeat(len(frames), 1),
            materials=[material],
        )

    def _skinned(self, number: int, values: dict[str, Floats]) -> Floats:
        """[V, 4, 4], each vertex's blend of its joints."""
        skin = self._file.item("skins", number)
        joints = np.array([self._matrices.get(joint, np.eye(4)) for joint in skin["joints"]])
        if "inverseBindMatrices" in skin:
            binds = self._file.accessor(skin["inverseBindMatrices"])[: len(joints)]
            joints = joints @ binds.reshape(-1, 4, 4).swapaxes(1, 2)
        rows, weights = (
            np.hstack([values[name] for name in sorted(values) if name.startswith(kind)])
            for kind in ("JOINTS", "WEIGHTS")
        )
        self._source.reserve(len(rows) * 512, "its skins")
        blend = sum(
            w[:, None, None] * joints[j.astype(int)] for j, w in zip(rows.T, weights.T, strict=True)
        )
        return blend / weights.sum(axis=1)[:, None, None]

    def _mapped_material(
        self, number: int | None, values: dict[str, Floats]
    ) -> tuple[Material, Tensor | None]:
        """A primitive's material, and the UVs at which its texture is looked up."""
        if number not in self._materials:
            self._materials[number] = self._material(number)
        material, used, wraps = self._materials[number]
        move = used.get("extensions", {}).get("KHR_texture_transform", {})
        if (
            given := values.get(f"TEXCOORD_{move.get('texCoord', used.get('texCoord', 0))}")
        ) is None:
            return replace(material, texture=None) if material.texture else material, None
        cos, sin = math.cos(angle := move.get("rotation", 0)), math.sin(angle)
        given = given * move.get("scale", 1) @ np.array([[cos, -sin], [sin, cos]])
        uvs = as_tensor((given + move.get("offset", 0)) * [1, -1] + [0, 1])
        if material.texture and wraps[0] != wraps[1]:
            outside = ((uvs < 0) | (uvs > 1)).any(dim=0).tolist()
            texture = replace(material.texture, wrap=wraps[outside[1]])
            if all(outside):
                if (found := unrolled(texture.image, wraps, uvs)) is None:
                    self._source.repairs.note("wrapped u as v in the materials", str(number))
                else:
                    self._source.reserve(found[0].nbytes, "its textures")
                    scale, shift = torch.tensor(found[1]).split(2)
                    texture, uvs = (
                        replace(texture, image=found[0], wrap="repeat"),
                        uvs * scale + shift,
                    )
            material = replace(material, texture=texture)
        return material, uvs

    def _material(self, number: int | None) -> tuple[Material, Json, list[str]]:
        """Also what it says of its texture's use, and how that wraps along u and v."""
        stored = {} if number is None else self._file.item("materials", number)
        if older := stored.get("extensions", {}).get("KHR_materials_pbrSpecularGlossiness"):
            factor, used = older.get("diffuseFactor"), older.get("diffuseTexture")
        else:
            surface = stored.get("pbrMetallicRoughness", {})
            factor, used = surface.get("baseColorFactor"), surface.get("baseColorTexture")
        # Scans are often stored as black surfaces that glow.
        if factor and not any(factor[:3]) and any(stored.get("emissiveFactor", ())):
            factor, used = stored["emissiveFactor"], stored.get("emissiveTexture")
        color = _from_linear(np.reshape(factor[:3], 3)).tolist() if factor else 1.0
        if not used:
            return Material(color), {}, []
        given = self._file.item("textures", used["index"])
        sampler = self._file.item("samplers", given["sampler"]) if "sampler" in given else {}
        wraps = [WRAPS.get(sampler.get(axis, 0), "repeat") for axis in ("wrapS", "wrapT")]
        picture = given.get("extensions", {}).get("EXT_texture_webp", given).get("source")
        if picture is None:
            self._source.repairs.note("did without textures that cannot be read", f"{given}")
        if picture is None or (image := self._file.image(picture)) is None:
            return Material(color), used, wraps
        sharp = sampler.get("magFilter") == FILTER_CODES["nearest"][0]
        texture = Texture(image, wraps[0], "nearest" if sharp else "bilinear")
        return Material(color, texture), used, wraps


def _triangles(indices: Any, mode: int) -> Integers:
    corners = indices.ravel().astype(np.int64)
    if mode == _TRIANGLES:
        return corners[: len(corners) // 3 * 3].reshape(-1, 3)
    i = np.arange(max(len(corners) - 2, 0))
    places = (0 * i, i + 1, i + 2) if mode == _FAN else (i, i + 1 + i % 2, i + 2 - i % 2)
    return corners[np.stack(places, axis=1)]


def _joined(parts: Sequence[Mesh]) -> Mesh:
    def member(name: str, default: Any) -> Tensor | None:
        given = [getattr(part, name) for part in parts]
        if all(values is None for values in given):
            return None
        pairs = zip(given, parts, strict=True)
        return torch.cat([default(part).float() if x is None else x for x, part in pairs])

    firsts = np.cumsum([0, *(len(part.vertices) for part in parts)])
    numbers = {x: i for i, x in enumerate(dict.fromkeys(part.materials[0] for part in parts))}
    return Mesh(
        torch.cat([part.vertices for part in parts]),
        torch.cat([part.faces + first for part, first in zip(parts, firsts, strict=False)]),
        member("colors", lambda part: torch.ones_like(part.vertices)),
        normals=member("normals", Mesh.vertex_normals),
        uvs=member("uvs", lambda part: torch.zeros_like(part.vertices[:, :2])),
        materials=list(numbers),
        face_materials=torch.cat([face_materials_of(x) + numbers[x.materials[0]] for x in parts]),
    )


def _from_linear(stored: Floats) -> Tensor:
    return as_tensor(srgb_from_linear(stored))
