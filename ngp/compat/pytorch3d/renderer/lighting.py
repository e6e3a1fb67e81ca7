"""pytorch3d.renderer.lighting."""

from typing import Any

from ngp.compat.pytorch3d.renderer.properties import Device, Properties
from ngp.mesh import AmbientLight, DirectionalLight, PointLight

__all__ = ["AmbientLights", "DirectionalLights", "PointLights"]


class PointLights(Properties):
    def __init__(
        self,
        ambient_color: Any = ((0.5, 0.5, 0.5),),
        diffuse_color: Any = ((0.3, 0.3, 0.3),),
        specular_color: Any = ((0.2, 0.2, 0.2),),
        location: Any = ((0, 1, 0),),
        device: Device = "cpu",
    ) -> None:
        super().__init__(
            device,
            location=location,
            ambient_color=ambient_color,
            diffuse_color=diffuse_color,
            specular_color=specular_color,
        )

    def native(self) -> PointLight:
        return PointLight(*(getattr(self, name) for name in self._names))


class DirectionalLights(Properties):
    def __init__(
        self,
        ambient_color: Any = ((0.5, 0.5, 0.5),),
        diffuse_color: Any = ((0.3, 0.3, 0.3),),
        specular_color: Any = ((0.2, 0.2, 0.2),),
        direction: Any = ((0, 1, 0),),
        device: Device = "cpu",
    ) -> None:
        super().__init__(
            device,
            direction=direction,
            ambient_color=ambient_color,
            diffuse_color=diffuse_color,
            specular_color=specular_color,
        )

    def native(self) -> DirectionalLight:
        return DirectionalLight(*(getattr(self, name) for name in self._names))


class AmbientLights(Properties):
    def __init__(self, *, ambient_color: Any = None, device: Device = "cpu") -> None:
        super().__init__(
            device, ambient_color=((1, 1, 1),) if ambient_color is None else ambient_color
        )

    def native(self) -> AmbientLight:
        return AmbientLight(self.read("ambient_color", {}))
