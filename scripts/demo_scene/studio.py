"""Path tracing with Mitsuba 3, under a sun and sky that the cameras do not see."""

from typing import Any

import mitsuba as mi
import numpy as np
from numpy.typing import NDArray
from trimesh import Trimesh

from demo_scene.materials import make_materials

__all__ = ["Studio"]

# Direction, sharpness and RGB irradiance: the sun, then fills for the far side and the cliffs.
LIGHTS = [
    ((0.4, -0.62, 0.68), 300, (2.8, 2.45, 1.9)),
    ((-0.3, 0.9, 0.3), 12, (0.8, 0.85, 1.0)),
    ((0.75, -0.2, -0.6), 25, (1.5, 1.25, 1.0)),
]


class Studio:
    """A lit mesh and a square pinhole camera; `materials` [F] names each face's material."""

    def __init__(
        self,
        mesh: Trimesh,
        materials: NDArray[np.str_],
        rng: np.random.Generator,
        *,
        size: int,
        fov_degrees: float,
    ) -> None:
        film = {"width": size, "height": size, "pixel_format": "rgba", "rfilter": {"type": "box"}}
        shapes = {
            name: shape(name, mesh.submesh([materials == name], append=True), properties)
            for name, properties in make_materials(rng).items()
        }
        self.scene = mi.load_dict(
            {
                "type": "scene",
                "integrator": {"type": "path", "max_depth": 4, "hide_emitters": True},
                "sky": {"type": "envmap", "bitmap": sky(), "to_world": z_up()},
                "camera": {
                    "type": "perspective",
                    "fov": fov_degrees,
                    "film": {"type": "hdrfilm", **film},
                    "sampler": {"type": "multijitter"},
                },
                **shapes,
            }
        )

    def render(
        self, world_from_camera: NDArray[np.float64], n_samples: int, seed: int
    ) -> NDArray[np.float32]:
        """Return straight sRGB and alpha, [size, size, 4] in 0..1. The pose has OpenGL axes."""
        camera = mi.traverse(self.scene.sensors()[0])
        # Mitsuba's cameras look along +z, with +x to the left.
        camera["to_world"] = mi.Transform4f((world_from_camera * [-1, 1, -1, 1]).tolist())
        camera.update()
        image = np.array(mi.render(self.scene, spp=n_samples, seed=seed))
        alpha = image[..., 3:]
        color = np.clip(image[..., :3] / np.maximum(alpha, 1e-6), 0, 1)
        color = np.where(color < 0.0031308, 12.92 * color, 1.055 * color ** (1 / 2.4) - 0.055)
        return np.concatenate([color, alpha], axis=-1)


def shape(name: str, part: Trimesh, plugins: dict[str, Any]) -> Any:
    properties = mi.Properties()
    for key, plugin in plugins.items():
        properties[key] = mi.load_dict(plugin)
    mesh = mi.Mesh(name, len(part.vertices), len(part.faces), props=properties)
    buffers = mi.traverse(mesh)
    buffers["vertex_positions"] = part.vertices.astype(np.float32).ravel()
    buffers["faces"] = part.faces.astype(np.uint32).ravel()
    buffers.update()
    return mesh


def z_up() -> Any:
    """Turns Mitsuba's environment maps, whose pole is +y, upright."""
    return mi.ScalarTransform4f().rotate([1, 0, 0], 90)


def sky() -> Any:
    """A dome that is blue above and warm below, with the wide lights that cast soft shadows."""
    polar, azimuth = np.mgrid[0 : np.pi : 128j, 0 : 2 * np.pi : 256j]
    x, y, z = np.sin(polar) * np.sin(azimuth), np.sin(polar) * np.cos(azimuth), np.cos(polar)
    below, horizon, zenith = (0.55, 0.5, 0.5), (0.66, 0.66, 0.72), (0.36, 0.48, 0.72)
    dome = [np.interp(z, [-0.6, 0, 0.7], c) for c in zip(below, horizon, zenith, strict=True)]
    radiance = np.stack(dome, -1)
    for direction, sharpness, irradiance in LIGHTS:
        cosine = np.stack([x, y, z], -1) @ direction / np.linalg.norm(direction)
        lobe = sharpness / (2 * np.pi) * np.exp(sharpness * (cosine - 1))
        radiance += lobe[..., None] * irradiance
    return mi.Bitmap(radiance.astype(np.float32))
