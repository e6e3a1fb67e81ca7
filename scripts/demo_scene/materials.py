"""The island's materials. Textures are functions of position, so the mesh needs no UVs."""

from collections.abc import Callable
from typing import Any

import drjit as dr
import mitsuba as mi
import numpy as np

__all__ = ["make_materials"]

# Mitsuba's classes, which this module derives from, exist only once a variant is chosen.
mi.set_variant("llvm_ad_rgb")

Plugin = dict[str, Any]


class SolidTexture(mi.Texture):  # type: ignore[misc]
    """Blends two colours by a pattern that maps a position to a weight."""

    def __init__(self, low: str, high: str, pattern: Callable[[Any], Any]) -> None:
        super().__init__(mi.Properties())
        self.low, self.high, self.pattern = linear(low), linear(high), pattern

    def eval(self, si: Any, active: Any = True) -> Any:
        weight = dr.clip(self.pattern(si.p), 0, 1)
        return dr.lerp(mi.Color3f(self.low), mi.Color3f(self.high), weight)

    def mean(self) -> float:
        return float(np.mean([self.low, self.high]))


def linear(color: str) -> list[float]:
    """Linear RGB of an sRGB colour in hexadecimal."""
    return [mi.math.srgb_to_linear(byte / 255) for byte in bytes.fromhex(color)]


def rgb(color: str) -> Plugin:
    return {"type": "rgb", "value": linear(color)}


def matte(albedo: Plugin | SolidTexture) -> Plugin:
    return {"bsdf": {"type": "diffuse", "reflectance": albedo}}


def glossy(albedo: Plugin, roughness: float = 0.2) -> Plugin:
    return {"bsdf": {"type": "roughplastic", "diffuse_reflectance": albedo, "alpha": roughness}}


def make_materials(rng: np.random.Generator) -> dict[str, Plugin]:
    """Return, for each material's name, the properties to give a Mitsuba mesh."""
    period = 32
    lattice = mi.TensorXf(rng.uniform(-1, 1, (period, period, period, 1)).astype(np.float32))
    volume = mi.Texture3f(lattice, wrap_mode=dr.WrapMode.Repeat)

    def noise(p: Any, frequency: float) -> Any:
        return volume.eval(p * (frequency / period))[0]

    def mottled(p: Any) -> Any:
        return 0.5 + 0.55 * noise(p, 9) + 0.4 * noise(p, 55)

    def strata(p: Any) -> Any:
        height = p.z + 0.03 * noise(p, 5)
        return 0.45 + 0.7 * noise(mi.Point3f(0, 0, height), 42) + 0.2 * noise(p, 45)

    def boards(p: Any) -> Any:
        return dr.select(p.z / 0.028 - dr.floor(p.z / 0.028) < 0.25, 0.0, 1.0)

    def blocks(p: Any) -> Any:
        course = dr.floor(p.z * 45)
        cell = mi.Point3f(dr.floor(p.x * 28 + course / 2), dr.floor(p.y * 28 + course / 2), course)
        return 0.5 + 0.5 * noise(cell + 0.5, 1)

    return {
        "grass": matte(SolidTexture("4a8f2e", "92bf42", mottled)),
        "cliff": matte(SolidTexture("7d4630", "dba56e", strata)),
        "stone": matte(SolidTexture("6c7078", "a9a7a2", mottled)),
        "sand": matte(SolidTexture("c2a878", "e3d2a8", mottled)),
        "masonry": matte(SolidTexture("5f5854", "c4b6a2", blocks)),
        "siding": matte(SolidTexture("27608f", "5fa6d6", boards)),
        "planks": matte(SolidTexture("96622f", "cf9f62", mottled)),
        "needles": matte(SolidTexture("17553a", "38864a", mottled)),
        "leaves": matte(SolidTexture("2f7a2a", "6bad35", mottled)),
        "blossom": matte(SolidTexture("e0679c", "f7bcd2", mottled)),
        "autumn": matte(SolidTexture("d9561a", "f2b02e", mottled)),
        "timber": matte(rgb("63402a")),
        "tile": matte(rgb("b5482c")),
        "pale_tile": matte(rgb("d4703f")),
        "cloud": matte(rgb("bfd0e6")),
        "foam": matte(rgb("b4e2ee")),
        "white": matte(rgb("e4e0d6")),
        "iron": matte(rgb("323a48")),
        "red": glossy(rgb("d62a26")),
        "orange": glossy(rgb("ea5420")),
        "yellow": glossy(rgb("f5c52e")),
        "blue": glossy(rgb("2462c4")),
        "copper": glossy(rgb("2aa08c")),
        "amethyst": glossy(rgb("a95ce8")),
        "aquamarine": glossy(rgb("3fdcd8")),
        "water": glossy(rgb("25a3d6")),
        "pane": glossy(rgb("1b3350")),
        "lamp": glossy(rgb("ffe070")),
    }
