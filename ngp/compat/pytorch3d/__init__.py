"""PyTorch3D's interface to `ngp.mesh`.

Its conventions hold here: points are rows, X_view = X_world @ R + T; +x is left and +y is up; the
shorter side of a picture spans [-1, 1]; and distances on it are squared, in those units.
"""

from ngp.compat.pytorch3d import io, loss, ops, renderer, structures, transforms, utils

__version__ = "0.7.9"

__all__ = ["io", "loss", "ops", "renderer", "structures", "transforms", "utils"]
