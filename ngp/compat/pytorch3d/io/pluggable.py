"""pytorch3d.io.IO, which asks one format after another."""

from collections import deque
from collections.abc import Iterable
from typing import Any

import torch

from ngp.compat.pytorch3d.io.obj_io import MeshObjFormat
from ngp.compat.pytorch3d.io.off_io import MeshOffFormat
from ngp.compat.pytorch3d.io.pluggable_formats import (
    File,
    MeshFormatInterpreter,
    PointcloudFormatInterpreter,
)
from ngp.compat.pytorch3d.io.ply_io import MeshPlyFormat, PointcloudPlyFormat
from ngp.compat.pytorch3d.structures import Meshes, Pointclouds
from ngp.errors import InputError

__all__ = ["IO"]


class IO:
    """Loads and saves OBJ, OFF and PLY files. The format registered last is asked first."""

    def __init__(self, include_default_formats: bool = True, path_manager: Any = None) -> None:
        self.path_manager = path_manager
        self.mesh_interpreters: deque[MeshFormatInterpreter] = deque()
        self.pointcloud_interpreters: deque[PointcloudFormatInterpreter] = deque()
        if include_default_formats:
            self.register_default_formats()

    def register_default_formats(self) -> None:
        self.register_meshes_format(MeshObjFormat())
        self.register_meshes_format(MeshOffFormat())
        self.register_meshes_format(MeshPlyFormat())
        self.register_pointcloud_format(PointcloudPlyFormat())

    def register_meshes_format(self, interpreter: MeshFormatInterpreter) -> None:
        self.mesh_interpreters.appendleft(interpreter)

    def register_pointcloud_format(self, interpreter: PointcloudFormatInterpreter) -> None:
        self.pointcloud_interpreters.appendleft(interpreter)

    def load_mesh(
        self,
        path: File,
        include_textures: bool = True,
        device: torch.device | str = "cpu",
        **kwargs: Any,
    ) -> Meshes:
        kwargs |= {"include_textures": include_textures, "device": device}
        return self._load(self.mesh_interpreters, "mesh", path, kwargs)

    def save_mesh(
        self,
        data: Meshes,
        path: File,
        binary: bool | None = None,
        include_textures: bool = True,
        **kwargs: Any,
    ) -> None:
        if isinstance(data, Meshes) and not include_textures:
            data = data.clone()
            data.textures = None
        self._save(self.mesh_interpreters, Meshes, data, path, kwargs | {"binary": binary})

    def load_pointcloud(
        self, path: File, device: torch.device | str = "cpu", **kwargs: Any
    ) -> Pointclouds:
        kwargs |= {"device": device}
        return self._load(self.pointcloud_interpreters, "point cloud", path, kwargs)

    def save_pointcloud(
        self, data: Pointclouds, path: File, binary: bool | None = None, **kwargs: Any
    ) -> None:
        kwargs |= {"binary": binary}
        self._save(self.pointcloud_interpreters, Pointclouds, data, path, kwargs)

    def _load(self, formats: Iterable[Any], what: str, path: File, options: dict[str, Any]) -> Any:
        for one in formats:
            if (found := one.read(path, path_manager=self.path_manager, **options)) is not None:
                return found
        raise InputError(f"No {what} interpreter found to read {path}. {_FORMATS}")

    def _save(
        self, formats: Iterable[Any], kind: type, data: Any, path: File, options: dict[str, Any]
    ) -> None:
        what = "mesh" if kind is Meshes else "point cloud"
        if not isinstance(data, kind):
            raise InputError(f"{kind.__name__} object expected, got {type(data).__name__}.")
        if len(data) != 1:  # type: ignore[arg-type]
            raise InputError(f"Can only save a single {what}. Index the batch first.")
        if not any(x.save(data, path, path_manager=self.path_manager, **options) for x in formats):
            raise InputError(f"No {what} interpreter found to write to {path}. {_FORMATS}")


_FORMATS = "There are .obj, .off and .ply, and .glb once MeshGlbFormat is registered."
