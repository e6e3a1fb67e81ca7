"""A floating island with a lighthouse, modelled as a union of solids. Up is +z; the lawn is z = 0.

Every builder yields parts: a material's name and a solid. Parts that touch overlap a little, so
that the union is robust.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
from manifold3d import CrossSection, Manifold, Mesh, OpType
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray
from trimesh import Trimesh

__all__ = ["build_island"]

Parts = Iterator[tuple[str, Manifold]]
Points = NDArray[np.float64]

LIGHTHOUSE = (-0.3, 0.24)
BUNTING = ("red", "yellow", "blue", "white")


def build_island(rng: Generator) -> tuple[Trimesh, NDArray[np.str_]]:
    """Return the island's outer surface, closed, and the name of each face's material, [F]."""
    parts = [
        *ground(rng),
        *place(lighthouse(), (*LIGHTHOUSE, 0.12), heading=-20),
        *place(cottage(rng), (0.33, 0.36, 0), heading=-20),
        *place(footbridge(), (0.24, -0.62, 0), heading=24),
        *place(jetty(), (0.76, -0.2, 0), heading=-15),
        *place(balloon(), (0.95, -0.251, 0.2)),
        *vegetation(rng),
        *fence(start=188, stop=272),
        *bunting(np.array([-0.19, 0.17, 0.76]), np.array([0.58, -0.02, 0.33])),
    ]
    by_material = defaultdict(list)
    for material, solid in parts:
        by_material[material].append(solid)
    solids = {name: union(group).as_original() for name, group in by_material.items()}
    names = {solid.original_id(): name for name, solid in solids.items()}

    # The other shells are air pockets sealed between parts, and crumbs that touch nothing.
    outer_shell = max(union(solids.values()).decompose(), key=Manifold.volume)
    mesh = outer_shell.simplify(6e-4).to_mesh()
    materials = np.repeat([names[i] for i in mesh.run_original_id], np.diff(mesh.run_index) // 3)
    return Trimesh(mesh.vert_properties, mesh.tri_verts, process=False), materials


def union(solids: Iterable[Manifold]) -> Manifold:
    return Manifold.batch_boolean(list(solids), OpType.Add)


def place(parts: Parts, position: ArrayLike, heading: float = 0) -> Parts:
    for material, solid in parts:
        yield material, solid.rotate((0, 0, heading)).translate(position)


def polar(radius: ArrayLike, degrees: ArrayLike, z: ArrayLike = 0) -> Points:
    angle = np.radians(degrees)
    return np.stack(np.broadcast_arrays(radius * np.cos(angle), radius * np.sin(angle), z), -1)


def box(center: ArrayLike, size: ArrayLike) -> Manifold:
    return Manifold.cube(size, center=True).translate(center)


def lathe(profile: list[tuple[float, float]], n_sides: int = 48) -> Manifold:
    """Revolve (radius, z) points, listed from the bottom up, around the z axis."""
    outline = [(0, profile[0][1]), *profile, (0, profile[-1][1])]
    return CrossSection([outline]).revolve(n_sides)


def rod(start: ArrayLike, end: ArrayLike, radius: float, tip: float | None = None) -> Manifold:
    x, y, z = axis = np.subtract(end, start)
    solid = Manifold.cylinder(np.linalg.norm(axis), radius, radius if tip is None else tip, 6)
    tilt, heading = np.degrees([np.arctan2(np.hypot(x, y), z), np.arctan2(y, x)])
    return solid.rotate((0, tilt, heading)).translate(start)


def rope(points: Points, radius: float) -> Manifold:
    return union(rod(a, b + 0.1 * (b - a), radius) for a, b in pairwise(points))


def boulder(rng: Generator, center: ArrayLike, radii: ArrayLike, n_points: int = 22) -> Manifold:
    points = rng.normal(size=(n_points, 3))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    return Manifold.hull_points(points * radii + center)


def coast(degrees: ArrayLike) -> Points:
    """The lawn's radius in a direction."""
    angle = np.radians(degrees)
    return np.asarray(0.86 + 0.035 * np.sin(3 * angle + 1) + 0.025 * np.sin(7 * angle))


def terrace(rng: Generator, rings: list[tuple[float, float]], jitter: float) -> Manifold:
    """Join rough copies of the coastline, given as (scale, z) from the top down."""
    n = 44
    degrees = np.arange(n) * 360 / n
    grid = np.stack([polar(scale * coast(degrees), degrees, z) for scale, z in rings])
    grid[1:, :, :2] *= 1 + rng.uniform(-jitter, jitter, (len(rings) - 1, n, 1))
    grid[1:, :, 2] += rng.uniform(-jitter, jitter, (len(rings) - 1, n)) / 2
    vertices = np.vstack([*grid, (0, 0, rings[0][1]), (0, 0, rings[-1][1] - 2 * jitter)])
    here = np.arange(len(rings) * n).reshape(-1, n)
    ahead = np.roll(here, -1, axis=1)
    strips = [
        (here[:-1], here[1:], ahead[1:]),
        (here[:-1], ahead[1:], ahead[:-1]),
        (here[0], ahead[0], np.full(n, here.size)),
        (ahead[-1], here[-1], np.full(n, here.size + 1)),
    ]
    faces = np.vstack([np.stack(strip, -1).reshape(-1, 3) for strip in strips])
    return Manifold(Mesh(vertices.astype(np.float32), faces.astype(np.uint32)))


def ground(rng: Generator) -> Parts:
    pond = Manifold.cylinder(1, 0.2, 0.2, 20).scale((1.15, 0.85, 1)).translate((0.08, -0.3, 0))
    stream = box((0.62, 0, 0.5), (0.4, 0.11, 1)).scale((2, 1, 1)).translate((-0.84, 0, 0))
    basin = pond + stream.rotate((0, 0, -66)).translate((0.1, -0.3, 0))
    lawn = terrace(rng, [(0.97, 0), (1.01, -0.025), (1, -0.07)], jitter=0.02)
    yield "grass", lawn - basin.translate((0, 0, -0.03))
    yield "water", (basin.translate((0, 0, -0.04)) ^ lawn).trim_by_plane((0, 0, -1), 0.018)
    yield from place(waterfall(rng), (0.312, -0.775, -0.03), heading=-66)
    for degrees in range(-35, 275, 17):
        shore = polar(0.205, degrees) * (1.15, 0.85, 1) + (0.08, -0.3, 0)
        yield "stone", boulder(rng, shore, rng.uniform(0.02, 0.04, 3), 14)
    for x, y, radius in [(0.02, -0.3, 0.03), (0.09, -0.23, 0.024), (0.16, -0.32, 0.027)]:
        yield "leaves", lathe([(radius, -0.03), (radius, -0.013)], 9).translate((x, y, 0))
        yield "blossom", boulder(rng, (x, y, -0.008), 0.013, 10)

    rings = [(0.93, -0.05), (0.92, -0.16), (0.8, -0.27), (0.64, -0.38), (0.45, -0.5), (0.2, -0.68)]
    yield "cliff", terrace(rng, rings, jitter=0.06)
    for i, degrees in enumerate(range(0, 360, 24)):
        radius, depth = (0.58, 0.54) if i % 2 else (0.33, 0.74)
        root = polar(radius, degrees, -0.22)
        tip = polar(0.92 * radius, degrees + 4, -depth + rng.uniform(-0.06, 0.06))
        crag = boulder(rng, root, (0.22, 0.22, 0.14)) + boulder(rng, tip, 0.05, 10)
        yield "cliff", crag.hull()
    for degrees, material in zip(range(10, 360, 60), ("amethyst", "aquamarine") * 3, strict=True):
        root = polar(0.6, degrees, -0.29)
        for _ in range(5):
            growth = polar(0.15, degrees, -0.1) + rng.uniform(-0.08, 0.08, 3)
            prism = rod(root, root + growth, 0.022, 0.03)
            yield material, (prism + rod(root, root + 1.3 * growth, 0.002)).hull()
    for degrees in (35, 42, 95, 140, 148, 200, 228, 236, 262, 325):
        drop = np.linspace(0.04, rng.uniform(0.25, 0.45), 8)
        vine = polar(coast(degrees) - 0.005, degrees + np.sin(25 * drop + degrees), -drop)
        yield "needles", rope(vine, 0.006)
        for knot in vine[1:]:
            yield "leaves", boulder(rng, knot, 0.024, 9)

    knoll = terrace(rng, [(0.29, 0.125), (0.33, 0.07), (0.38, -0.02)], jitter=0.05)
    yield "stone", knoll.translate((*LIGHTHOUSE, 0))
    stairs = (box((0, -0.2 - 0.04 * i, 0.05 - 0.024 * i), (0.11, 0.1, 0.16)) for i in range(5))
    yield from place((("sand", step) for step in stairs), (*LIGHTHOUSE, 0), heading=-20)
    for t in np.linspace(0, 1, 15):
        center = (-0.42 + 1.13 * t, -0.2 + 0.27 * np.sin(np.pi * t) ** 0.8, -0.002)
        yield "sand", boulder(rng, center, (0.04, 0.04, 0.013))
    for x, y, radius in [(-0.66, 0.02, 0.08), (-0.6, -0.08, 0.05), (0.68, 0.1, 0.05)]:
        yield "stone", boulder(rng, (x, y, 0.01), radius)


def waterfall(rng: Generator) -> Parts:
    """Strands that leave the origin along +x and end in a cloud."""
    t = np.linspace(0, 1, 9)
    for i, y in enumerate(np.linspace(-0.04, 0.04, 5)):
        x = -0.04 + (0.17 + rng.uniform(0, 0.02)) * np.sqrt(t)
        strand = np.stack([x, y * (1 + 0.4 * t), -0.36 * t**2], -1)
        yield "foam" if i % 2 else "water", rope(strand, 0.016)
    for y, radius in [(-0.15, 0.045), (-0.08, 0.068), (0.01, 0.085), (0.1, 0.062), (0.16, 0.04)]:
        center = (0.13 + rng.uniform(-0.03, 0.03), y, -0.44 + 0.6 * radius)
        yield "cloud", Manifold.sphere(radius, 20).translate(center)


def lighthouse() -> Parts:
    """The door faces -y."""
    yield "masonry", lathe([(0.175, -0.02), (0.17, 0.06)], 12)
    for i, (low, high) in enumerate(pairwise(np.linspace(0.05, 0.58, 6))):
        band = [(0.155 - 0.1 * z, z) for z in (low - 0.001, high)]
        yield "white" if i % 2 else "red", lathe(band)
    yield "white", box((0, -0.15, 0.08), (0.085, 0.06, 0.16))
    yield "blue", box((0, -0.155, 0.07), (0.058, 0.06, 0.135))
    for heading, z in [(0, 0.315), (90, 0.21), (180, 0.42), (270, 0.21), (75, 0.42), (200, 0.11)]:
        yield from place(window(0.034, 0.05), polar(0.152 - 0.1 * z, heading - 90, z), heading)
    yield "white", lathe([(0.097, 0.56), (0.145, 0.605)])
    yield "iron", lathe([(0.165, 0.6), (0.165, 0.617)], 16)
    for z in (0.655, 0.69):
        yield "iron", rope(polar(0.155, np.linspace(0, 360, 17), z), 0.0045)
    for degrees in np.arange(16) * 22.5:
        yield "iron", rod(polar(0.155, degrees, 0.61), polar(0.155, degrees, 0.7), 0.0045)
    yield "red", lathe([(0.085, 0.61), (0.085, 0.67)], 8)
    yield "lamp", lathe([(0.072, 0.66), (0.072, 0.78)], 8)
    for degrees in range(0, 360, 45):
        yield "iron", rod(polar(0.075, degrees, 0.66), polar(0.075, degrees, 0.78), 0.006)
    dome = [(0.088 * np.cos(a), 0.787 + 0.08 * np.sin(a)) for a in np.linspace(0, 1.45, 8)]
    yield "copper", lathe([(0.105, 0.772), (0.105, 0.782), *dome], 32)
    yield "yellow", Manifold.sphere(0.018, 12).translate((0, 0, 0.878))
    yield "iron", rod((0, 0, 0.86), (0, 0, 0.97), 0.0045)
    yield "yellow", rod((-0.005, 0, 0.94), (0.09, 0, 0.94), 0.024, 0.002).scale((1, 0.25, 1))


def window(width: float, height: float) -> Parts:
    """Centred on the origin, facing -y."""
    yield "white", box((0, 0, 0), (width + 0.018, 0.016, height + 0.018))
    yield "pane", box((0, 0, 0), (width, 0.02, height))
    yield "white", box((0, 0, 0), (0.006, 0.024, height + 0.002))
    yield "white", box((0, 0, 0), (width + 0.002, 0.024, 0.006))


def cottage(rng: Generator) -> Parts:
    """The ridge runs along x and the door faces -y."""
    yield "masonry", box((0, 0, 0.015), (0.415, 0.295, 0.06))
    walls = box((0, 0, 0.1), (0.4, 0.28, 0.2)) + box((0, 0, 0.33), (0.4, 0.002, 0.002))
    yield "siding", walls.hull()
    yield "masonry", box((0.11, 0.05, 0.33), (0.06, 0.06, 0.17))
    yield "iron", box((0.11, 0.05, 0.42), (0.074, 0.074, 0.016))
    yield "timber", rod((-0.235, 0, 0.348), (0.235, 0, 0.348), 0.014)
    yield "red", box((0, -0.14, 0.085), (0.07, 0.02, 0.14))
    yield "sand", box((0, -0.17, 0.005), (0.11, 0.07, 0.03))
    for heading in (0, 180):
        yield from place(cottage_half(rng), (0, 0, 0), heading)


def cottage_half(rng: Generator) -> Parts:
    """What the front and the +x gable have in common with the back and the other gable."""
    slope = box((0, -0.115, -0.002), (0.44, 0.235, 0.016))
    yield "timber", slope.rotate((43, 0, 0)).translate((0, 0, 0.335))
    for row in range(6):
        for x in np.arange(-0.2, 0.21, 0.05) + 0.012 * (-1) ** row:
            tile = box((0, 0, 0), (0.046, 0.05, 0.016)).rotate((-10, 0, 0))
            tile = tile.translate((x, -0.025 - 0.039 * row, 0.009)).rotate((43, 0, 0))
            yield str(rng.choice(["tile", "tile", "pale_tile"])), tile.translate((0, 0, 0.335))
    for x in (-0.12, 0.12):
        yield from place(window(0.056, 0.056), (x, -0.14, 0.11))
        yield "white", box((x / 0.6, -0.14, 0.11), (0.02, 0.02, 0.15))
    yield from place(window(0.1, 0.06), (0.2, 0, 0.11), heading=90)
    yield from place(window(0.04, 0.04), (0.2, 0, 0.235), heading=90)


def footbridge() -> Parts:
    """An arch along x."""
    x = np.linspace(-0.12, 0.12, 9)
    arch = np.stack([x, 0 * x, 0.045 - 3.2 * x**2], -1)
    for point in arch:
        plank = box((0, 0, 0), (0.028, 0.11, 0.012)).rotate((0, 330 * point[0], 0))
        yield "planks", plank.translate(point)
    for y in (-0.05, 0.05):
        side = np.add(arch, (0, y, 0))
        yield "red", rope(side, 0.008) + rope(np.add(side, (0, 0, 0.065)), 0.006)
        for foot in side[::2]:
            yield "red", rod(foot, np.add(foot, (0, 0, 0.075)), 0.006)


def jetty() -> Parts:
    """It runs along +x, out over the edge, and moors the balloon."""
    for x in np.arange(0, 0.27, 0.037):
        yield "planks", box((x, 0, 0.014), (0.031, 0.16, 0.012))
    for y in (-0.06, 0.06):
        yield "timber", box((0.125, y, 0), (0.3, 0.018, 0.02))
        yield "timber", rod((0.22, y, 0), (-0.05, y, -0.2), 0.01)
        yield "timber", rod((0.26, y, -0.03), (0.26, y, 0.08), 0.011)
    yield "timber", rod((0.26, 0.06, 0.07), (0.2, 0, 0.21), 0.0045)


def balloon() -> Parts:
    """The basket stands on the origin."""
    yield "planks", lathe([(0.03, 0), (0.038, 0.045)], 8) - lathe([(0.024, 0.02), (0.03, 0.05)], 8)
    for degrees in range(45, 360, 90):
        yield "timber", rod(polar(0.033, degrees, 0.04), polar(0.04, degrees, 0.125), 0.004)
    crown = [(0.145 * np.cos(a), 0.29 + 0.145 * np.sin(a)) for a in np.linspace(-0.6, 1.5, 12)]
    envelope = lathe([(0.038, 0.11), *crown], 36)
    gores = union(
        Manifold.hull_points([polar(r, a + d, z) for r in (0, 1) for d in (0, 30) for z in (0, 1)])
        for a in range(5, 360, 60)
    )
    yield "yellow", envelope
    yield "orange", (envelope.scale((1.02, 1.02, 1)) ^ gores) - lathe([(0.02, 0), (0.02, 1)], 8)
    yield "blue", lathe([(0.041, 0.105), (0.058, 0.13)], 18)


def vegetation(rng: Generator) -> Parts:
    pines = [(-0.62, 0.42, 0.4), (-0.2, 0.68, 0.46), (0.03, 0.64, 0.33), (-0.42, 0.62, 0.28)]
    for x, y, height in pines:
        yield from place(pine(height), (x, y, 0), heading=rng.uniform(0, 360))
    yield from place(broadleaf(rng, "blossom", 0.36), (-0.42, -0.45, 0))
    yield from place(broadleaf(rng, "autumn", 0.26), (0.66, 0.4, 0))
    for x, y in [(0.5, -0.45), (0.56, -0.39), (0.3, 0.68), (0.38, 0.64), (-0.73, 0.2), (0.1, 0.2)]:
        yield "leaves", boulder(rng, (x, y, 0.02), rng.uniform(0.045, 0.07), 40)
    beds = [(-0.12, -0.62), (0.44, -0.24), (-0.62, -0.25), (0.4, 0.09), (-0.22, -0.2), (0.18, 0.7)]
    for x, y in beds:
        for _ in range(8):
            foot = polar(0.08 * np.sqrt(rng.random()), rng.uniform(0, 360)) + np.array(
                [x, y, -0.01]
            )
            head = np.add(foot, (0, 0, rng.uniform(0.035, 0.06)))
            yield "needles", rod(foot, head, 0.004)
            petals = str(rng.choice(["red", "yellow", "white", "amethyst"]))
            yield petals, Manifold.sphere(0.014, 4).translate(head)


def pine(height: float) -> Parts:
    yield "timber", rod((0, 0, -0.01), (0, 0, 0.3 * height), 0.05 * height)
    for tier in range(5):
        degrees = np.arange(16) * 22.5 + 17 * tier
        star = polar(height * (0.3 - 0.05 * tier) * np.tile([1, 0.75], 8), degrees)[:, :2]
        skirt = CrossSection([star]).extrude(0.3 * height, scale_top=(0, 0))
        yield "needles", skirt.translate((0, 0, height * (0.16 + 0.14 * tier)))


def broadleaf(rng: Generator, foliage: str, height: float) -> Parts:
    fork = height * np.array([0.04, 0.02, 0.42])
    yield "timber", rod((0, 0, -0.01), 1.1 * fork, 0.075 * height, 0.05 * height)
    for tip in height * np.vstack([polar(0.33, np.arange(5) * 72, 0.74), (0, 0, 0.98)]):
        yield "timber", rod(fork, tip, 0.04 * height, 0.02 * height)
        yield foliage, boulder(rng, tip, 0.21 * height, 30)
        for _ in range(6):
            yield foliage, boulder(rng, tip + height * rng.uniform(-0.13, 0.13, 3), 0.12 * height)


def fence(start: float, stop: float) -> Parts:
    """Pickets along the coast between two directions, in degrees."""
    degrees = np.linspace(start, stop, 23)
    feet = polar(0.92 * coast(degrees), degrees, -0.01)
    for foot in feet:
        yield "white", rod(foot, np.add(foot, (0, 0, 0.105)), 0.009, 0.007)
    for z in (0.04, 0.08):
        yield "white", rope(np.add(feet, (0, 0, z)), 0.005)


def bunting(start: Points, end: Points) -> Parts:
    """A sagging line of flags, with a pole under its end."""
    t = np.linspace(0, 1, 25)[:, None]
    line = start + t * (end - start) - t * (1 - t) * (0, 0, 0.35)
    yield "white", rope(line, 0.004)
    yield "timber", rod(end * (1, 1, -0.01), end * (1, 1, 1.06), 0.009)
    for i, (a, b) in enumerate(zip(line[2:-1:2], line[3::2], strict=True)):
        corners = np.array([a, b + 0.4 * (b - a), b - (0, 0, 0.055)])
        flag = Manifold.hull_points([*(corners - 0.002), *np.add(corners, (0.002, 0.004, 0))])
        yield BUNTING[i % len(BUNTING)], flag
