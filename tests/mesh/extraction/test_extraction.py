"""The steps from depth maps to a textured mesh, each on a shape that is known."""

import math
from dataclasses import replace

import pytest
import torch
import trimesh
from hypothesis import given
from hypothesis import strategies as st

from ngp import Box, Cameras, InputError
from ngp.mesh import (
    Material,
    Mesh,
    RasterSettings,
    Texture,
    fuse_depths,
    icosphere,
    marching_cubes,
    normal_consistency_loss,
    rasterize,
    render,
)
from ngp.mesh.extraction.baking import Target, bake, unwrapped
from ngp.mesh.extraction.cleaning import (
    manifold,
    with_faces,
    with_holes_closed,
    without_floaters,
    without_hidden_faces,
)
from ngp.mesh.extraction.decimation import decimated
from ngp.mesh.extraction.marching_cubes import BLOCK, isosurface
from ngp.mesh.extraction.refinement import Refiner
from ngp.mesh.topology import Topology

RED, BLUE = torch.tensor([1.0, 0, 0]), torch.tensor([0, 0, 1.0])


def ball(center, radius, level=3):
    unit = icosphere(level)
    return Mesh(unit.vertices * radius + torch.tensor(center), unit.faces)


def together(*meshes):
    firsts = torch.tensor([0, *(len(mesh.vertices) for mesh in meshes)]).cumsum(0)
    faces = [mesh.faces + first for mesh, first in zip(meshes, firsts, strict=False)]
    return Mesh(torch.cat([mesh.vertices for mesh in meshes]), torch.cat(faces))


def around(center, distance, side=48):
    eyes = torch.tensor(center) + distance * icosphere(0).vertices
    return Cameras.look_at(eyes, center, [0.1, 0.2, 1], width=side, height=side, fov_y_degrees=40)


def is_closed(mesh):
    """Each edge is run once in each direction."""
    topology = Topology(mesh.faces)
    sides, directions = topology.sides.flatten(), topology.side_directions.flatten()
    return (sides.bincount() == 2).all() and not sides.bincount(directions.double()).any()


def volume(mesh):
    return float(mesh.vertices[mesh.faces].double().det().sum() / 6)


def distances_from(center, side=24):
    return (torch.ones([side] * 3).nonzero() - torch.tensor(center)).norm(dim=1).view([side] * 3)


def noise_in_a_closed_box(seed, side=7):
    values = torch.randn([side] * 3, generator=torch.Generator().manual_seed(seed))
    return torch.nn.functional.pad(values, [1] * 6, value=1)


@given(st.floats(9, 14), st.sampled_from([4.0, 5.3, 7.0]))
def test_marching_cubes_gives_a_closed_surface_that_faces_outwards(x, radius):
    center = torch.tensor([x, 12, 11])
    mesh = marching_cubes(distances_from([x, 12, 11]), radius)
    assert is_closed(mesh)
    # Chords of a cell's length lie about 1 / (8 radius) inside.
    assert ((mesh.vertices - center).norm(dim=1) - radius).abs().max() < 0.05
    assert volume(mesh) == pytest.approx(4 / 3 * math.pi * radius**3, rel=0.05)

    blocks = (mesh.vertices / BLOCK).long().unique(dim=0)
    sparse = isosurface(lambda points: (points - center).norm(dim=1) - radius, blocks, [24] * 3)
    assert is_closed(sparse) and torch.allclose(sparse.vertices, mesh.vertices, atol=1e-4)


@given(st.integers(0, 1000))
def test_noise_is_closed_and_stays_so_when_decimated(seed):
    mesh = marching_cubes(noise_in_a_closed_box(seed))
    assert is_closed(mesh) and len(manifold(mesh).vertices) == len(mesh.vertices)
    fewer = decimated(mesh, len(mesh.faces) // 2)
    assert is_closed(fewer) and len(fewer.faces) <= len(mesh.faces) // 2


def test_marching_cubes_fills_its_box_and_has_gradients():
    radius = torch.tensor(8.0, requires_grad=True)
    mesh = marching_cubes(distances_from([10.0] * 3, 21) - radius, box=Box([5, 0, 0], [2, 2, 4]))
    assert torch.allclose(mesh.vertices.amax(0), torch.tensor([5.8, 0.8, 1.6]), atol=1e-3)
    (mesh.vertices[mesh.faces].det().sum() / 6).backward()
    assert float(radius.grad) == pytest.approx(4 * math.pi * 8**2 * 0.1 * 0.1 * 0.2, rel=0.1)
    assert not len(marching_cubes(torch.ones(3, 3, 3)).faces)
    with pytest.raises(InputError, match="2 or more points"):
        marching_cubes(torch.ones(3, 1, 3))


def test_a_fin_is_cut_off_and_pieces_that_touch_are_parted():
    whole = ball([0.0, 0, 0], 10, level=1)
    fin = torch.tensor([[*whole.faces[0, :2], len(whole.vertices)]])
    finned = Mesh(
        torch.cat([whole.vertices, torch.full((1, 3), 20.0)]), torch.cat([whole.faces, fin])
    )
    assert is_closed(manifold(finned)) and manifold(finned).vertices.max() <= 10
    pair = together(whole, ball((2 * whole.vertices[0]).tolist(), 10, level=1))
    twin = 1 + int((pair.vertices[1:] - pair.vertices[0]).norm(dim=1).argmin())
    parted = manifold(pair.replace(faces=pair.faces.where(pair.faces != twin, 0)))
    assert is_closed(parted) and len(parted.vertices.unique(dim=0)) == len(pair.vertices)


def test_a_voxel_grid_of_2048_is_only_looked_at_near_its_blocks():
    center, asked = torch.tensor([2040.0, 2040, 2040]), []

    def values_at(points):
        asked.append(len(points))
        return (points - center).norm(dim=1) - 10

    blocks = (ball(center.tolist(), 10).vertices.clamp_max(2047) / BLOCK).long()
    mesh = isosurface(values_at, blocks, [2048] * 3)
    assert sum(asked) < 20_000 and mesh.vertices.max() == 2047 and mesh.vertices.min() < 2030.1


@pytest.mark.parametrize("bend", [0.0, -0.5])
def test_fused_depth_maps_give_back_their_surface_despite_a_view_that_sees_through_it(bend):
    center = [16.0, 16, 16]
    cameras = replace(around(center, 50, side=128), distortion=[bend, 0, 0, 0, 0, 0])
    fragments = rasterize(ball(center, 10), cameras)
    depths = fragments.nearest(fragments.depths, torch.inf)
    depths[0, 56:72, 56:72] += 8
    mesh = fuse_depths(cameras, depths, Box(center, [32] * 3), resolution=32)
    seen = rasterize(mesh, cameras)
    errors = ((seen.interpolate(mesh.vertices, mesh.faces) - 16).norm(dim=1) - 10).abs()
    assert errors.mean() < 0.25 and errors.quantile(0.995) < 1
    assert len(seen.faces) == pytest.approx(len(fragments.faces), rel=0.03)


@pytest.mark.parametrize("budget", [20, 333, 5000])
def test_decimation_keeps_to_its_budget(budget):
    mesh = decimated(ball([0.0, 0, 0], 20), budget)
    assert min(budget, 1280) - 4 <= len(mesh.faces) <= budget and volume(mesh) > 15_000


def test_floaters_go_but_second_objects_and_small_parts_beside_large_ones_stay():
    kept = ball([0.0, 0, 0], 100), ball([300.0, 0, 0], 30, 1), ball([105.0, 0, 0], 3, 0)
    floater, speck = ball([0.0, 0, 150], 3, 0), ball([0, 101.0, 0], 0.5, 0)
    assert without_floaters(together(*kept, floater, speck)).vertices.equal(
        together(*kept).vertices
    )


def test_small_holes_are_closed_and_large_ones_are_not():
    whole = ball([0.0, 0, 0], 100, level=4)
    assert is_closed(with_holes_closed(with_faces(whole, torch.arange(len(whole.faces)) != 77)))
    dome = with_faces(whole, whole.vertices[whole.faces, 2].amin(1) > 0)
    assert len(with_holes_closed(dome).faces) == len(dome.faces)


def test_faces_that_no_camera_sees_go():
    mesh = together(ball([0.0, 0, 0], 10), ball([0.0, 0, 0], 3, level=0))
    above = Cameras.look_at([0, 0, 40], [0, 0, 0], [0, 1, 0], width=32, height=32, fov_y_degrees=40)
    kept = without_hidden_faces(mesh, above, torch.device("cpu"))
    assert kept.vertices.norm(dim=1).min() > 9.9 and kept.vertices[:, 2].min() > -2
    assert render(kept, above).equal(render(mesh, above))


def test_the_charts_of_all_parts_lie_apart():
    mesh = unwrapped(ball([0.0, 0, 0], 10, level=4), 256)
    assert mesh.uvs.min() >= 0 and mesh.uvs.max() <= 1
    flat = Mesh(torch.nn.functional.pad(mesh.uvs, (0, 1), value=1), mesh.uv_faces)
    camera = Cameras(torch.eye(4), [256, 256, 0, 0], [256, 256])
    layers = rasterize(flat, camera, RasterSettings(n_layers=2)).offsets.diff()
    assert layers.max() == 1 and layers.float().mean() > 0.4


def targets_of(mesh, cameras):
    pictures = render(mesh, cameras, background="black", antialias=True)
    return [
        Target.of(c, x, torch.ones(x.shape[:2], dtype=torch.bool))
        for c, x in zip(cameras, pictures, strict=True)
    ]


def test_texels_that_no_picture_shows_are_counted_and_asked_for(monkeypatch):
    monkeypatch.setattr("ngp.mesh.extraction.baking._TEXELS_AT_ONCE", 1500)
    box = trimesh.creation.box([10, 10, 10]).subdivide().subdivide()
    cube = unwrapped(Mesh(torch.tensor(box.vertices).float(), torch.tensor(box.faces)), 64)
    views = Cameras.look_at(
        [[0, 0, 40], [0, 0, -40]], [0, 0, 0], [0, 1, 0], width=64, height=64, fov_y_degrees=20
    )
    targets, asked = targets_of(cube.replace(materials=[Material(RED)]), views[0]), []

    def color_at(points, normals):
        asked.append(len(points))
        assert ((points * normals).sum(1) > 0).all()
        return BLUE.expand_as(points)

    image, n_unseen = bake(cube, 64, targets, 0.2, color_at)
    top, bottom = render(cube.replace(materials=[Material(texture=Texture(image))]), views)[
        :, 12:-12, 12:-12, :3
    ]
    assert torch.allclose(top, RED, atol=0.01) and torch.allclose(bottom, BLUE, atol=0.01)
    assert sum(asked) == n_unseen > 64 * 64 / 5
    assert torch.allclose(image.sum(-1), torch.ones(()), atol=0.01)  # No texel is left black.


def test_refinement_moves_the_outline_and_the_colour_to_the_pictures():
    true = ball([0.0, 0, 0], 10, level=2).replace(materials=[Material([0.8, 0.3, 0.2])])
    targets = targets_of(true, around([0.0, 0, 0], 40, side=32))
    refiner = Refiner(unwrapped(ball([0.0, 0, 0], 10.6, level=2), 32), torch.full((32, 32, 3), 0.5))

    def error():
        drawn = render(refiner.result(), targets[0].camera, background="black", antialias=True)[0]
        return (drawn.detach() - targets[0].layers / 255).square().mean((0, 1))

    before = error()
    for step in range(60):
        refiner.step(targets[step % 12], step / 60)
    assert (error() < before / 4).all()


def test_a_stiff_mesh_does_not_crumple_to_suit_noise():
    start, generator = unwrapped(ball([0.0, 0, 0], 10), 64), torch.Generator().manual_seed(0)
    targets = targets_of(start, around([0.0, 0, 0], 40, side=32))
    for target in targets:
        target.layers[..., :3] *= torch.rand(32, 32, 3, generator=generator) > 0.5

    def crumpling(stiffness):
        refiner = Refiner(start, torch.rand(64, 64, 3, generator=generator), stiffness)
        for target in targets:
            refiner.step(target, 0)
        return normal_consistency_loss(refiner.result()) - normal_consistency_loss(start)

    assert crumpling(0.5) < crumpling(0.0) / 3
