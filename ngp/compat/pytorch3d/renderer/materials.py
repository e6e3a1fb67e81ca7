"""pytorch3d.renderer.materials."""

from typing import Any

from ngp.compat.pytorch3d.renderer.properties import Device, Properties
from ngp.mesh import Material

__all__ = ["Materials"]


class Materials(Properties):
    def __init__(
        self,
        ambient_color: Any = ((1, 1, 1),),
        diffuse_color: Any = ((1, 1, 1),),
        specular_color: Any = ((1, 1, 1),),
        shininess: Any = 64,
        device: Device = "cpu",
    ) -> None:
        super().__init__(
            device,
            ambient_color=ambient_color,
            diffuse_color=diffuse_color,
            specular_color=specular_color,
            shininess=shininess,
        )

    def native(self) -> Material:
        return Material(1.0, None, *(getattr(self, name) for name in self._names))
