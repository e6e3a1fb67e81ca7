"""OFF files, with colours on their vertices or faces."""

import io
import re
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ngp.compat.pytorch3d.io.pluggable_formats import (
    File,
    MeshFormatInterpreter,
    as_table,
    check_indices,
    endswith,
    read_file,
    warn,
    write_file,
)
from ngp.compat.pytorch3d.renderer.mesh.textures import TexturesAtlas, TexturesVertex
from ngp.compat.pytorch3d.structures import Meshes
from ngp.errors import InputError
from ngp.io.files.text import decode_text
from ngp.io.meshes.conversions import as_tensor
from ngp.io.meshes.polygons import triangulate

__all__ = ["MeshOffFormat"]


class MeshOffFormat(MeshFormatInterpreter):
    known_suffixes = (".off",)

    def read(
        self,
        path: File,
        include_textures: bool,
        device: torch.device | str,
        path_manager: Any,
        **kwargs: Any,
    ) -> Meshes | None:
        if not endswith(path, self.known_suffixes):
            return None
        data, source = read_file(path, path_manager)
        try:
            mesh = _parse(decode_text(data, source.path))
        except (ValueError, IndexError, OverflowError) as error:
            raise InputError(f"{source.path} cannot be read as an OFF file: {error}.") from None
        mesh.textures = mesh.textures if include_textures else None
        return mesh.to(device)

    def save(
        self,
        data: Meshes,
        path: File,
        path_manager: Any,
        binary: bool | None,
        decimal_places: int | None = None,
        **kwargs: Any,
    ) -> bool:
        if not endswith(path, self.known_suffixes):
            return False
        verts = as_table("verts", data.verts_list()[0])
        faces, textures = as_table("faces", data.faces_list()[0]), data.textures
        if isinstance(textures, TexturesVertex):
            verts = np.hstack([verts, as_table("colors", textures.verts_features_list()[0])])
        elif isinstance(textures, TexturesAtlas) and textures.atlas_list()[0].shape[1] == 1:
            faces = np.hstack([faces, as_table("colors", textures.atlas_list()[0][:, 0, 0])])
        elif textures is not None:
            warn("An OFF file keeps only one colour for each vertex or face.")
        digits, file = "%#.9g" if decimal_places is None else f"%.{decimal_places}f", io.BytesIO()
        file.write(f"{'C' * (verts.shape[1] > 3)}OFF\n{len(verts)} {len(faces)} 0\n".encode())
        np.savetxt(file, verts, digits)
        np.savetxt(file, faces, "3 %d %d %d" + f" {digits}" * (faces.shape[1] - 3))
        write_file(path, file.getvalue(), path_manager)
        return True


def _parse(text: str) -> Meshes:
    # ModelNet's files have their counts right behind the keyword.
    text = re.sub(r"(?i)\A\s*C?OFF", "", re.sub(r"#[^\r\n]*", "", text))
    counts, *rows = (list(map(float, line.split())) for line in text.splitlines() if line.strip())
    n_verts, n_faces = int(counts[0]), int(counts[1])
    points, polygons = rows[:n_verts], rows[n_verts:]
    sizes = [int(row[0]) for row in polygons]
    if len(rows) != n_verts + n_faces or any(not 0 <= row[0] < len(row) for row in polygons):
        raise ValueError("its lines are not those that its counts declare")
    vertices = np.array([row[:3] for row in points]).reshape(n_verts, 3)
    corners = np.array([x for row in polygons for x in row[1 : int(row[0]) + 1]], dtype=np.int64)
    check_indices(corners, n_verts)
    triangles, owners = triangulate(vertices, corners, np.array(sizes, dtype=np.int64))
    textures: Any = None
    if (colors := _colors([row[3:] for row in points])) is not None:
        textures = TexturesVertex([colors])
    elif (colors := _colors([row[int(row[0]) + 1 :] for row in polygons])) is not None:
        textures = TexturesAtlas([colors[owners, None, None]])
    return Meshes([as_tensor(vertices)], [as_tensor(corners[triangles], torch.int64)], textures)


def _colors(rows: list[list[float]]) -> Tensor | None:
    if not rows or any(len(row) < 3 for row in rows):
        return None
    colors = as_tensor([row[:3] for row in rows])
    return colors / (255 if colors.max() > 1 else 1)
