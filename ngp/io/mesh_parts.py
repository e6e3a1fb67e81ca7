"""What the readers and writers of mesh formats share."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from ngp.errors import InputError
from ngp.io.images import read_image
from ngp.io.repairs import Repairs
from ngp.mesh.materials import Material
from ngp.mesh.mesh import Mesh
from ngp.mesh.per_image import numbers, triples


def read_bytes(path: Path) -> bytes:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if data.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer. Fetch the file with `git lfs pull`.")
    return data


def read_texture(path: Path | None, repairs: Repairs) -> Tensor | None:
    try:
        return None if path is None else read_image(path)[..., :3] / 255
    except InputError as error:
        repairs.note("did without textures that cannot be read", str(error))
        return None


def picture_as_tensor(picture: Image.Image) -> Tensor:
    return torch.from_numpy(np.array(picture.convert("RGB"))) / 255


def as_tensor(values: Any, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.from_numpy(np.array(values)).to(dtype)


def as_array(values: Tensor) -> NDArray[Any]:
    return (values.double() if values.is_floating_point() else values.long()).detach().numpy()


def plain_values(material: Material) -> tuple[Tensor, Tensor, float]:
    """Its colour, its specular colour and its shininess, which must not differ by image."""
    color, specular = (
        triples(f"a stored material's {name}", getattr(material, name), 1)[0].cpu()
        for name in ("color", "specular")
    )
    return color, specular, float(numbers("a stored material's shininess", material.shininess, 1))


def face_materials_of(mesh: Mesh) -> Tensor:
    return (
        torch.zeros_like(mesh.faces[:, 0]) if mesh.face_materials is None else mesh.face_materials
    )


@contextmanager
def naming_faults(path: Path) -> Iterator[None]:
    """A damaged file can make trimesh raise nearly anything."""
    try:
        yield
    except Exception as error:
        raise InputError(
            f"{path} cannot be read as a mesh: {error or type(error).__name__}. Export it again."
        ) from error


def load_scene(data: bytes, kind: str, **options: Any) -> Any:
    import trimesh

    return trimesh.load_scene(io.BytesIO(data), file_type=kind, process=False, **options)


def welded(mesh: Mesh) -> Mesh:
    """Joins vertices that were split only for their UVs, so that shading has no seams."""
    if mesh.uvs is None or mesh.colors is not None or mesh.normals is not None:
        return mesh
    _, firsts, places = np.unique(
        mesh.vertices.numpy(), axis=0, return_index=True, return_inverse=True
    )
    rows = torch.from_numpy(firsts.argsort().argsort()[places.ravel()])
    return mesh.replace(
        vertices=mesh.vertices[np.sort(firsts)], faces=rows[mesh.faces], uv_faces=mesh.faces
    )


def joined(parts: Sequence[Mesh]) -> Mesh:
    """One mesh of several, each with one material and a UV for each vertex, if any."""

    def member(name: str, default: Any) -> Tensor | None:
        given = [getattr(part, name) for part in parts]
        if all(values is None for values in given):
            return None
        return torch.cat(
            [
                default(part).float() if x is None else x
                for x, part in zip(given, parts, strict=True)
            ]
        )

    firsts = np.cumsum([0, *(len(part.vertices) for part in parts)])
    materials = list(dict.fromkeys(part.materials[0] for part in parts))
    return Mesh(
        torch.cat([part.vertices for part in parts]),
        torch.cat([part.faces + first for part, first in zip(parts, firsts, strict=False)]),
        member("colors", lambda part: torch.ones_like(part.vertices)),
        normals=member("normals", Mesh.vertex_normals),
        uvs=member("uvs", lambda part: torch.zeros_like(part.vertices[:, :2])),
        materials=materials,
        face_materials=torch.cat(
            [face_materials_of(x) + materials.index(x.materials[0]) for x in parts]
        ),
    )
