"""Wavefront OBJ and MTL files.

They are read here, and not by trimesh, which renumbers vertices and counts negative indices from
the end of the file instead of from the line that has them.
"""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ngp.errors import InputError
from ngp.io.paths import PathResolver, normalize_path
from ngp.io.repairs import Repairs

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

# Options of a texture, such as "-s 1 1 1" and "-clamp on", which come before its file's name.
_TEXTURE_OPTIONS = re.compile(r"(-[a-z]+(\s+([-+.\d]+|on|off|[rgbmlz])(?=\s))+\s+)*")


@dataclass
class ObjMaterial:
    """Its numbers by their keys in lower case, such as "kd", and the file of its texture."""

    values: dict[str, list[float]] = field(default_factory=dict)
    texture: Path | None = None
    clamped: bool = False


@dataclass
class Obj:
    """A file's contents in its own order, with polygons cut into fans of triangles.

    Attributes:
        corners: [F, 3, 3], each corner's vertex, UV and normal from 0, or -1 where it has none.
        face_materials: [F] places in `materials`, or -1.
    """

    vertices: Floats
    colors: Floats | None
    uvs: Floats
    normals: Floats
    corners: Integers
    face_materials: Integers
    materials: dict[str, ObjMaterial]


def parse_obj(text: str, path: Path, repairs: Repairs | None) -> Obj:
    """The materials' files are looked for beside `path`. Without `repairs` they are not read."""
    rows: dict[str, list[list[float]]] = {"v": [], "vt": [], "vn": []}
    tables, corners, face_materials = list(rows.values()), [], []
    used: dict[str, int] = {}
    library: dict[str, ObjMaterial] = {}
    material = -1
    for number, key, rest in _statements(text):
        try:
            if key in rows:
                rows[key].append(list(map(float, rest.split())))
                if len(rows[key][-1]) < (1 if key == "vt" else 3):
                    raise ValueError("too few numbers")
            elif key == "f":
                polygon = [_corner(word, tables) for word in rest.split()]
                for k in range(2, len(polygon)):
                    corners += [*polygon[0], *polygon[k - 1], *polygon[k]]
                    face_materials.append(material)
        except ValueError as error:
            raise InputError(
                f"{path}, line {number}: cannot read '{key} {rest[:60]}': {error}."
            ) from None
        if key == "usemtl":
            material = used.setdefault(rest, len(used))
        elif key == "mtllib" and repairs:
            library |= _read_libraries(rest, path.parent, repairs)

    indices = np.array(corners, dtype=np.int64).reshape(-1, 3, 3)
    for column, (key, table) in enumerate(rows.items()):
        if column and not table:  # Some writers number UVs and normals that they then leave out.
            indices[..., column] = -1
        if len(indices) and (highest := indices[..., column].max()) >= len(table):
            raise InputError(
                f"{path} uses '{key}' number {highest + 1}, but has only {len(table)}."
            )
    if repairs and library:
        for name in used.keys() - library.keys():
            repairs.note("used white for materials that are not defined", name)
    colored = rows["v"] and all(len(row) >= 6 for row in rows["v"])
    return Obj(
        _table(rows["v"], 0, 3),
        _table(rows["v"], 3, 3) if colored else None,
        _table(rows["vt"], 0, 2),
        _table(rows["vn"], 0, 3),
        indices,
        np.array(face_materials, dtype=np.int64),
        {name: library.get(name, ObjMaterial()) for name in used or library},
    )


def format_obj(obj: Obj, library: str | None, number_format: str) -> str:
    text = io.StringIO()
    if library:
        text.write(f"mtllib {library}\n")
    vertices = obj.vertices if obj.colors is None else np.hstack([obj.vertices, obj.colors])
    for key, table in (("v", vertices), ("vt", obj.uvs), ("vn", obj.normals)):
        np.savetxt(text, table, key + f" {number_format}" * table.shape[1])
    columns = [0] + [1] * bool(len(obj.uvs)) + [2] * bool(len(obj.normals))
    corner = " %d//%d" if columns == [0, 2] else " " + "/".join(["%d"] * len(columns))
    starts = np.flatnonzero(np.diff(obj.face_materials, prepend=-2))
    for start, run in zip(
        starts, np.split(obj.corners[..., columns] + 1, starts[1:]), strict=False
    ):
        if library:
            text.write(f"usemtl {list(obj.materials)[obj.face_materials[start]]}\n")
        np.savetxt(text, run.reshape(len(run), -1), "f" + corner * 3)
    return text.getvalue()


def format_mtl(materials: dict[str, ObjMaterial]) -> str:
    lines = []
    for name, material in materials.items():
        lines.append(f"newmtl {name}")
        lines += [
            " ".join([key.title(), *(f"{x:.6g}" for x in row)])
            for key, row in material.values.items()
        ]
        if material.texture:
            lines.append(f"map_Kd {'-clamp on ' * material.clamped}{material.texture.name}")
    return "\n".join(lines) + "\n"


def decode(data: bytes) -> str:
    if data[:2] in (b"\xff\xfe", b"\xfe\xff"):
        return data.decode("utf-16", errors="replace")
    return data.decode("utf-8-sig", errors="surrogateescape")


def _statements(text: str) -> Iterator[tuple[int, str, str]]:
    """Each one's line number, its key, and the rest without a comment."""
    pending = ""
    for number, line in enumerate(
        re.split(r"\r\n?|\n", text) if "\r" in text else text.split("\n"), 1
    ):
        if "#" in line:
            line = re.split(r"(?:^|\s)#", line)[0]
        if line.endswith("\\"):
            pending += line[:-1] + " "
        elif words := (pending + line).split(None, 1):
            pending = ""
            yield number, words[0].lower(), words[1].strip() if len(words) > 1 else ""


def _corner(word: str, tables: list[list[list[float]]]) -> list[int]:
    indices = [-1, -1, -1]
    for k, part in enumerate(word.split("/", 2)):
        if part or k == 0:
            given = int(part)
            indices[k] = given - 1 if given > 0 else len(tables[k]) + given
            if given == 0 or not 0 <= indices[k] < 2**31:
                raise ValueError(f"there is no number {given}")
    return indices


def _table(rows: list[list[float]], first: int, width: int) -> Floats:
    cut = [row[first : first + width] if len(row) > 1 else [*row, 0.0] for row in rows]
    return np.array(cut, dtype=np.float64).reshape(-1, width)


def _read_libraries(listed: str, folder: Path, repairs: Repairs) -> dict[str, ObjMaterial]:
    resolver = PathResolver(folder, repairs)
    found: dict[str, ObjMaterial] = {}
    for name in [listed] if resolver.find(listed) else listed.split():
        if (path := resolver.find(name)) and path.suffix.lower() == Path(name).suffix.lower():
            found |= _parse_mtl(
                decode(path.read_bytes()), PathResolver(path.parent, repairs), repairs
            )
        else:
            repairs.note("did without material files that are missing", name)
    return found


def _parse_mtl(text: str, resolver: PathResolver, repairs: Repairs) -> dict[str, ObjMaterial]:
    materials: dict[str, ObjMaterial] = {}
    material = ObjMaterial()
    for _, key, rest in _statements(text):
        if key == "newmtl":
            material = materials[rest] = ObjMaterial()
        elif key == "map_kd":
            name = normalize_path(_TEXTURE_OPTIONS.sub("", rest, count=1).strip('"'))
            material.texture = resolver.find(name) or resolver.find(name.rpartition("/")[2])
            material.clamped = "-clamp on" in rest
            if material.texture is None:
                repairs.note("did without textures that are missing", name)
        elif key in ("ka", "kd", "ks", "ns"):
            try:
                numbers = [float(word) for word in rest.split()]
            except ValueError:
                numbers = []
            if len(numbers) in (1, 3) and np.isfinite(numbers).all():
                material.values[key] = numbers[:1] if key == "ns" else (numbers * 3)[:3]
            else:
                repairs.note(
                    "left out colours that are not one or three numbers", f"{key} {rest[:40]}"
                )
    return materials
