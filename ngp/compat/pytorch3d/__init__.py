"""PyTorch3D's interface to `ngp.mesh`.

Its conventions hold here: points are rows, X_view = X_world @ R + T; +x is left and +y is up; the
shorter side of a picture spans [-1, 1]; and distances on it are squared, in those units.
"""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec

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


def _add_module(name: str, source: str) -> None:
    module = sys.modules.setdefault(name, module_from_spec(ModuleSpec(name, None)))
    vars(module).update({key: x for key, x in vars(sys.modules[source]).items() if key[0] != "_"})
    parent, _, last = name.rpartition(".")
    # As in the original, a function hides the module of its name.
    vars(sys.modules[parent]).setdefault(last, module)
    vars(sys.modules[parent]).setdefault("__path__", [])


for _source, _names in _ORIGINAL_MODULES.items():
    for _name in _names:
        _add_module(f"{__name__}.{_name}", f"{__name__}.{_source}")
