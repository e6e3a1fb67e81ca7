"""Writing a mesh as a USDZ file: a ZIP archive of one USD layer, as text, and its textures.

The prims are  Asset > (Materials, Upright > Origin > parts),  placed as the nodes of a GLB are. A
unit is a metre, and y is up.
"""

import io
import struct
import zipfile
from collections.abc import Iterable
from pathlib import Path
from textwrap import indent

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ngp.geometry.arrays import TensorLike
from ngp.io.files.atomic import write_atomically
from ngp.io.images.codec import encode_png
from ngp.io.meshes.conversions import (
    face_materials_of,
    far_origin,
    onto_y,
    plain_values,
    to_linear,
    with_plain_textures,
)
from ngp.mesh.materials import Material
from ngp.mesh.mesh import Mesh, uv_faces_of

_WRAPS = {"clamp": "clamp", "repeat": "repeat", "mirror": "mirror", "zero": "black"}
_HEADER = '#usda 1.0\n(\n    defaultPrim = "Asset"\n    metersPerUnit = 1\n    upAxis = "Y"\n)\n\n'
_ALIGNMENT = 64  # of each file's data in the archive, so that readers can map it
_LOCAL_HEADER_SIZE = 30
_EXTRA_FIELD = struct.Struct("<HH")  # its kind, and the length of what follows
_PADDING_KIND = 0x1986  # which no reader knows, so that all skip it


def write(path: Path, mesh: Mesh, up: TensorLike | None, two_sided: bool) -> None:
    origin, numbers = far_origin(mesh), face_materials_of(mesh)
    mesh = with_plain_textures(mesh, list(_WRAPS))
    mesh = mesh.replace(vertices=mesh.vertices.double() - origin)
    materials, parts, textures = [], [], {}
    for number in numbers.unique().tolist():
        material, name = mesh.materials[number], f"material_{number}"
        materials.append(_material(name, material, mesh.colors is not None))
        parts.append(_part(number, mesh, numbers == number, two_sided))
        if material.texture:
            textures[f"{name}.png"] = encode_png(material.texture.image)
    placed = _xform("Origin", torch.eye(3), origin, parts)
    if up is not None:
        turn = onto_y(up)
        placed = _xform("Upright", turn, -turn @ origin, [placed])
    asset = _prim(
        'Xform "Asset" (kind = "component")', _prim('Scope "Materials"', *materials), placed
    )
    write_atomically(path, _archive({"asset.usda": f"{_HEADER}{asset}\n".encode()} | textures))


def _part(number: int, mesh: Mesh, chosen: Tensor, two_sided: bool) -> str:
    rows, faces = mesh.faces[chosen].long().unique(return_inverse=True)
    points, by_vertex = mesh.vertices[rows], '(interpolation = "vertex")'
    lines = [
        'uniform token subdivisionScheme = "none"',
        f"uniform bool doubleSided = {int(two_sided)}",
        f"rel material:binding = </Asset/Materials/material_{number}>",
        f"float3[] extent = {_tuples(torch.stack(points.aminmax(dim=0)), 9)}",
        f"int[] faceVertexCounts = {_integers(torch.full((len(faces),), 3))}",
        f"int[] faceVertexIndices = {_integers(faces)}",
        f"point3f[] points = {_tuples(points, 9)}",
        f"normal3f[] normals = {_tuples(normalize(mesh.vertex_normals()[rows]), 4)} {by_vertex}",
    ]
    if mesh.colors is not None:
        tinted = to_linear(mesh.colors[rows] * plain_values(mesh.materials[number])[0])
        lines.append(f"color3f[] primvars:displayColor = {_tuples(tinted, 4)} {by_vertex}")
    if mesh.uvs is not None:
        rows, corners = uv_faces_of(mesh)[chosen].long().unique(return_inverse=True)
        uvs = _tuples(mesh.uvs[rows], 6)
        lines.append(f'texCoord2f[] primvars:st = {uvs} (interpolation = "faceVarying")')
        lines.append(f"int[] primvars:st:indices = {_integers(corners)}")
    return _prim(f'Mesh "part_{number}" (prepend apiSchemas = ["MaterialBindingAPI"])', *lines)


def _material(name: str, material: Material, has_colors: bool) -> str:
    """A matt preview surface, coloured by the texture or else by any vertex colours."""
    own, sources = f"/Asset/Materials/{name}", []
    red, green, blue = to_linear(plain_values(material)[0]).tolist()
    color = f" = ({red}, {green}, {blue})"
    if texture := material.texture:
        color = f".connect = <{own}/Texture.outputs:rgb>"
        lookup = _shader(
            "Texture",
            "UsdUVTexture",
            f"asset inputs:file = @{name}.png@",
            'token inputs:sourceColorSpace = "sRGB"',
            f"float4 inputs:scale = ({red}, {green}, {blue}, 1)",
            f"float2 inputs:st.connect = <{own}/Reader.outputs:result>",
            *(f'token inputs:wrap{axis} = "{_WRAPS[texture.wrap]}"' for axis in "ST"),
            "float3 outputs:rgb",
        )
        sources = [_reader("st", "float2"), lookup]
    elif has_colors:
        color = f".connect = <{own}/Reader.outputs:result>"
        sources = [_reader("displayColor", "float3")]
    surface = _shader(
        "Surface",
        "UsdPreviewSurface",
        f"color3f inputs:diffuseColor{color}",
        "float inputs:roughness = 1",
        "token outputs:surface",
    )
    output = f"token outputs:surface.connect = <{own}/Surface.outputs:surface>"
    return _prim(f'Material "{name}"', output, surface, *sources)


def _reader(primvar: str, kind: str) -> str:
    lines = f'string inputs:varname = "{primvar}"', f"{kind} outputs:result"
    return _shader("Reader", f"UsdPrimvarReader_{kind}", *lines)


def _shader(name: str, kind: str, *lines: str) -> str:
    return _prim(f'Shader "{name}"', f'uniform token info:id = "{kind}"', *lines)


def _xform(name: str, rotation: Tensor, translation: Tensor, children: Iterable[str]) -> str:
    matrix = torch.eye(4, dtype=torch.float64)  # It multiplies row vectors.
    matrix[:3, :3], matrix[3, :3] = rotation.T, translation
    return _prim(
        f'Xform "{name}"',
        f"matrix4d xformOp:transform = ({_tuples(matrix, 17)[1:-1]})",
        'uniform token[] xformOpOrder = ["xformOp:transform"]',
        *children,
    )


def _prim(title: str, *members: str) -> str:
    return "\n".join([f"def {title}", "{", *(indent(member, "    ") for member in members), "}"])


def _tuples(rows: Tensor, n_digits: int) -> str:
    row = f"({','.join([f'%.{n_digits}g'] * rows.shape[1])})"
    return f"[{','.join([row] * len(rows))}]" % tuple(rows.flatten().tolist())


def _integers(values: Tensor) -> str:
    return f"[{','.join(map(str, values.flatten().tolist()))}]"


def _archive(files: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_STORED) as archive:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)
            gap = -(buffer.tell() + _LOCAL_HEADER_SIZE + len(name) + _EXTRA_FIELD.size) % _ALIGNMENT
            entry.extra = _EXTRA_FIELD.pack(_PADDING_KIND, gap) + bytes(gap)
            archive.writestr(entry, data)
    return buffer.getvalue()
