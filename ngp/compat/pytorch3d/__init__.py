"""PyTorch3D's interface to `ngp.mesh`.

Its conventions hold here: points are rows, X_view = X_world @ R + T; +x is left and +y is up; the
shorter side of a picture spans [-1, 1]; and distances on it are squared, in those units.
"""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from typing import Any

from ngp.compat.missing import refusing
from ngp.compat.pytorch3d import common, io, loss, ops, renderer, structures, transforms, utils, vis

__version__ = "0.7.9"

__all__ = ["common", "io", "loss", "ops", "renderer", "structures", "transforms", "utils", "vis"]

# The original has many modules of a function or two. Each is made from ours that hold them.
_ORIGINAL_MODULES = {
    "common": ["common.datatypes"],
    "loss": [
        "loss.chamfer",
        "loss.mesh_edge_loss",
        "loss.mesh_laplacian_smoothing",
        "loss.mesh_normal_consistency",
    ],
    "ops": [
        "ops.interp_face_attrs",
        "ops.knn",
        "ops.laplacian_matrices",
        "ops.mesh_face_areas_normals",
        "ops.sample_points_from_meshes",
        "ops.subdivide_meshes",
    ],
    "renderer.cameras": ["renderer.camera_utils"],
    "renderer.lighting": ["renderer.materials"],
    "renderer.poses": ["renderer.camera_utils"],
    "renderer.properties": ["renderer.utils"],
    "structures.layouts": ["structures.utils"],
    "transforms.so3": ["transforms.math", "transforms.se3"],
    "utils": ["utils.camera_conversions", "utils.ico_sphere", "utils.torus"],
}
# Parts of the original's own machinery, which we have no use for. Importing them is no error.
_REFUSED_ON_USE = {
    "io.mtl_io": [
        "_bilinear_interpolation_grid_sample",
        "_bilinear_interpolation_vectorized",
        "_parse_mtl",
    ],
    "renderer.mesh.textures": ["_list_to_padded_wrapper", "_padded_to_list_wrapper"],
    "renderer.mesh.utils": ["Rectangle", "pack_rectangles", "pack_unique_rectangles"],
}


def _add_names(name: str, names: dict[str, Any]) -> None:
    module = sys.modules.setdefault(name, module_from_spec(ModuleSpec(name, None)))
    vars(module).update(names)
    parent, _, last = name.rpartition(".")
    # As in the original, a function hides the module of its name.
    vars(sys.modules[parent]).setdefault(last, module)
    vars(sys.modules[parent]).setdefault("__path__", [])


for _source, _names in _ORIGINAL_MODULES.items():
    _members = vars(sys.modules[f"{__name__}.{_source}"])
    for _name in _names:
        _add_names(f"{__name__}.{_name}", {k: x for k, x in _members.items() if k[0] != "_"})
for _name, _names in _REFUSED_ON_USE.items():
    _add_names(f"{__name__}.{_name}", {x: refusing(f"{__name__}.{_name}.{x}") for x in _names})
