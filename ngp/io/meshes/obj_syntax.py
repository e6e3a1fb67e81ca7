"""The statements of Wavefront OBJ and MTL files, parsed and formatted.

They are read here, and not by trimesh, which renumbers vertices and counts negative indices from
the end of the file instead of from the line that has them.
"""

import io
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ngp.errors import InputError
from ngp.io.files.text import decode_text
from ngp.io.meshes.polygons import Floats, Integers, triangulate
from ngp.io.meshes.source import Source, read_bytes

MISSING_LIBRARIES = "did without material files that are missing"

# One option of a texture, such as "-s 1 1 1" or "-clamp on".
_OPTION = re.compile(
    r"(?i)(?<!\S)-(blend[uv]|bm|boost|cc|clamp|colorspace|halo|imfchan|mm|[ost]|texres|type)"
    r"((?:\s+[-+]?[.\d][-+.,\de]*(?!\S)){1,3}|\s+\w+(?!\S))"
)
# Some readers take any option for a part of the file's name, so a comment stands for "-clamp on".
_CLAMPED = "# The texture is not made to repeat."
# These programs store the colour of their editor's view in Kd, which a texture replaces.
_TEXTURE_REPLACES_KD = re.compile(r"(?i)3ds ?max|blender|meshlab|cinema 4d|sketchup")
_MAX_DEFAULT_KD = 150 / 255
_GARBLED = re.compile(r"\W*(v[tn]?|f)([^a-z_].*)?")


@dataclass
class ObjMaterial:
    """What an MTL file says of one material.

    Attributes:
        values: Its numbers by their keys in lower case, such as "kd".
        options: Those of its texture by their names, such as "s".
        tinted: Kd multiplies the texture, as the format specifies, and is not replaced by it.
    """

    values: dict[str, list[float]] = field(default_factory=dict)
    texture: Path | None = None
    clamped: bool = False
    options: dict[str, list[float]] = field(default_factory=dict)
    tinted: bool = True

    @property
    def uv_move(self) -> list[float]:
        """The scales of u and v, and then their shifts."""
        return [*self.options.get("s", []), 1, 1][:2] + [*self.options.get("o", []), 0, 0][:2]


@dataclass
class Obj:
    """A file's contents in its own order, with polygons cut into triangles.

    Attributes:
        corners: [F, 3, 3], each corner's vertex, UV and normal from 0, or -1 where it has none.
            They may lie past the ends of their tables.
        face_materials: [F] places in `materials`, or -1.
        libraries: The names of its MTL files.
    """

    vertices: Floats
    colors: Floats | None
    uvs: Floats
    normals: Floats
    corners: Integers
    face_materials: Integers
    materials: dict[str, ObjMaterial]
    libraries: list[str] = field(default_factory=list)


def parse_obj(text: str, source: Source, *, strict: bool = False) -> Obj:
    """The materials are blank: see `read_materials`.

    Args:
        strict: Refuse a UV of one number, and a face whose corners are not all written alike.
    """
    rows: dict[str, list[list[float]]] = {"v": [], "vt": [], "vn": []}
    tables = list(rows.values())
    corners: list[int] = []
    sizes, polygon_materials, libraries, material = [], [], [], -1
    used: dict[str, int] = {}
    for number, key, rest in _statements(text):
        try:
            if key in rows:
                rows[key].append(row := _numbers(rest))
                if len(row) < (n := 1 + strict if key == "vt" else 3):
                    raise ValueError(f"it does not have {n} values")
            elif key == "f":
                polygon = [_corner(word, tables) for word in rest.partition("#")[0].split()]
                if strict and len({(uv < 0, normal < 0) for _, uv, normal in polygon}) > 1:
                    raise ValueError("Vertex properties are inconsistent")
                corners += [index for corner in polygon for index in corner]
                sizes.append(len(polygon))
                polygon_materials.append(material)
            elif key == "usemtl":
                material = used.setdefault(_name(rest), len(used))
            elif key == "mtllib":
                libraries.append(_name(rest))
            elif key == "surf":
                source.repairs.note("left out free-form surfaces", f"line {number}")
            elif _GARBLED.fullmatch(key):
                raise ValueError("only spaces may stand around the keyword and its numbers")
        except ValueError as error:
            raise InputError(
                f"{source.path}, line {number}: cannot read '{key[:60]} {rest[:60]}': {error}."
            ) from None

    if sizes and sizes[-1] < 3 and not text[-1].isspace():
        raise InputError(f"{source.path} is cut off within a face. Copy or export it again.")
    vertices, indices = _table(rows["v"], 0, 3, 0), np.array(corners, np.int64).reshape(-1, 3)
    triangles, owners = triangulate(vertices, indices[:, 0], np.array(sizes, np.int64))
    return Obj(
        vertices,
        _colors(rows["v"], text),
        _table(rows["vt"], 0, 2, 0),
        _table(rows["vn"], 0, 3, 0),
        indices[triangles],
        np.array(polygon_materials, np.int64)[owners],
        {name: ObjMaterial() for name in used},
        list(dict.fromkeys(libraries)),
    )


def read_materials(obj: Obj, source: Source) -> dict[str, ObjMaterial]:
    """Those that its MTL files define and it uses, in its order. Without any `usemtl`, all."""
    library: dict[str, ObjMaterial] = {}
    for listed in obj.libraries:
        several = [quoted or plain for quoted, plain in re.findall(r'"(.+?)"|(\S+)', _bare(listed))]
        found = {name: source.find(name) for name in ([listed] if source.find(listed) else several)}
        if not any(found.values()):  # Both files may have been renamed.
            found = {listed: source.find(f"{source.path.stem}.mtl")}
        for name, path in found.items():
            if path and path.suffix.lower() in (".mtl", Path(name).suffix.lower()):
                library |= parse_mtl(decode_text(read_bytes(path), path), path, source)
            else:
                source.repairs.note(MISSING_LIBRARIES, name)
    similar = {_bare(name).casefold(): material for name, material in library.items()}
    materials = {}
    for name in obj.materials or library:
        if given := library.get(name) or similar.get(_bare(name).casefold()):
            materials[name] = given
        elif library:
            source.repairs.note("used white for materials that are not defined", name)
    return materials


def parse_mtl(text: str, path: Path, source: Source) -> dict[str, ObjMaterial]:
    """Textures are looked for beside `path`."""
    materials: dict[str, ObjMaterial] = {}
    material, replaced = ObjMaterial(), False
    for number, key, rest in _statements(text):
        try:
            if key == "newmtl":
                material = materials[_name(rest)] = ObjMaterial()
            elif rest == _CLAMPED:
                material.clamped = True
            elif key == "#":
                replaced |= bool(_TEXTURE_REPLACES_KD.search(rest))
            elif key == "map_kd":
                name = _OPTION.sub("", _name(rest)).strip()
                found = source.find(name, path.parent)
                material.texture = found or source.find_texture(_bare(name), path.parent)
                options = {name.lower(): given for name, given in _OPTION.findall(_name(rest))}
                material.clamped = options.get("clamp", "").strip().lower() == "on"
                material.options = {
                    x: _finite(options[x]) for x in ("s", "o", "mm") if x in options
                }
            elif key in ("ka", "kd", "ks", "ns"):
                if len(numbers := _finite(rest)) not in (1, 3, 4):  # A fourth is the opacity.
                    raise ValueError("write one or three numbers")
                material.values[key] = numbers[:1] if key == "ns" else (numbers * 3)[:3]
            elif re.match(r"\W*(newmtl|map_kd|k[ds])\b", key):
                raise ValueError("only spaces may stand around the keyword")
        except ValueError as error:
            source.repairs.note(
                "left out material values that are not one or three numbers",
                f"{path.name}, line {number}, '{key[:40]} {rest[:40]}' ({error})",
            )
    if not materials:
        source.repairs.note("did without material files that define no material", path.name)
    for material in materials.values():
        material.tinted = not replaced and kd_tints(material.values.get("kd", [1.0]))
    return materials


def kd_tints(kd: list[float]) -> bool:
    """Beside a texture, Maya writes black for Kd and 3ds Max its default grey. Neither is meant."""
    return any(kd) and any(abs(x - _MAX_DEFAULT_KD) > 5e-4 for x in kd)


def format_obj(obj: Obj, number_format: str) -> str:
    text = io.StringIO()
    text.writelines(f"mtllib {name}\n" for name in obj.libraries)
    vertices = obj.vertices if obj.colors is None else np.hstack([obj.vertices, obj.colors])
    for key, table in (("v", vertices), ("vn", obj.normals), ("vt", obj.uvs)):
        np.savetxt(text, table, key + f" {number_format}" * table.shape[1])
    columns = [0] + [1] * bool(len(obj.uvs)) + [2] * bool(len(obj.normals))
    corner = " %d//%d" if columns == [0, 2] else " " + "/".join(["%d"] * len(columns))
    starts = np.flatnonzero(np.diff(obj.face_materials, prepend=-2))
    for start, run in zip(
        starts, np.split(obj.corners[..., columns] + 1, starts[1:]), strict=False
    ):
        if obj.libraries:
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
            lines += [f"map_Kd {material.texture.name}"] + [_CLAMPED] * material.clamped
    return "\n".join(lines) + "\n"


def _statements(text: str) -> Iterator[tuple[int, str, str]]:
    """Each one's line number, its key in lower case, and the rest. A comment's key is "#"."""
    pending = ""
    for number, line in enumerate([*text.replace("\ufeff", "").splitlines(), ""], start=1):
        line = line.strip()
        if line.startswith("#"):
            yield number, "#", line
        elif line.endswith("\\") and "#" not in line:
            pending += line[:-1] + " "
        elif words := (pending + line).split(None, 1):
            pending = ""
            yield number, words[0].lower(), words[1] if len(words) > 1 else ""


def _name(rest: str) -> str:
    """Without a comment. The "#25" of 3ds Max's "Material #25" is none."""
    return re.split(r"\s+#(?:\s|$)", rest)[0]


def _bare(name: str) -> str:
    return re.split(r"\s+#\D", name)[0]


def _numbers(rest: str) -> list[float]:
    try:
        return list(map(float, rest.partition("#")[0].split()))
    except ValueError:
        comma = ", with a decimal point and no comma" * ("," in rest)
        raise ValueError(f"write numbers such as 1.5{comma}") from None


def _corner(word: str, tables: list[list[list[float]]]) -> list[int]:
    indices, parts = [-1, -1, -1], word.split("/")
    if len(parts) > 3:
        raise ValueError("Face vertices can only have 3 properties")
    for k, part in enumerate(parts):
        if k == 0 or part not in ("", "0"):
            given = int(part)
            indices[k] = given - 1 if given > 0 else len(tables[k]) + given
            if given == 0 or not 0 <= indices[k] < 2**31:
                raise ValueError(f"there is no number {given}")
    return indices


def _table(rows: list[list[float]], first: int, width: int, default: float) -> Floats:
    end = first + width
    cut = [(row if len(row) >= end else row + [default] * end)[first:end] for row in rows]
    return np.array(cut, dtype=np.float64).reshape(-1, width)


def _colors(vertices: list[list[float]], text: str) -> Floats | None:
    """From behind the positions, where some objects may lack them, or from ZBrush's comments."""
    if any(len(row) >= 6 for row in vertices):
        colors = _table([row if len(row) >= 6 else [] for row in vertices], 3, 3, math.nan)
        return np.nan_to_num(colors / (255 if (colors > 2).any() else 1), nan=1.0)
    painted = "".join(re.findall(r"#MRGB ((?:[0-9a-fA-F]{8})+)", text))
    if painted and len(painted) == 8 * len(vertices):
        return np.frombuffer(bytes.fromhex(painted), np.uint8).reshape(-1, 4)[:, 1:] / 255
    return None


def _finite(rest: str) -> list[float]:
    if not np.isfinite(numbers := _numbers(rest)).all():
        raise ValueError("write finite numbers")
    return numbers
