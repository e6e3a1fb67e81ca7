"""pytorch3d.io."""

from ngp.compat.pytorch3d.io import experimental_gltf_io
from ngp.compat.pytorch3d.io.obj_io import load_obj, load_objs_as_meshes, save_obj
from ngp.compat.pytorch3d.io.pluggable import IO
from ngp.compat.pytorch3d.io.ply_io import load_ply, save_ply

__all__ = [
    "IO",
    "experimental_gltf_io",
    "load_obj",
    "load_objs_as_meshes",
    "load_ply",
    "save_obj",
    "save_ply",
]
