"""The accuracy of an exported surface, on a capture whose shapes are known."""

import json

import pytest
import torch
import trimesh
from PIL import Image

import ngp
from ngp.mesh import sample_surface
from ngp.mesh.extraction.cleaning import opposite_sides
from tests.captures import ball, box, ring, shoot

RADIUS, FLOOR, EDGE = 0.6, -0.5, 1.7
PIXEL = 0.026  # at the ball
BLANK, BLANK_RADIUS = torch.tensor([0.95, 0.3, FLOOR]), 0.3


@pytest.fixture(scope="module")
def mesh(tmp_path_factory):
    """Of a ball on a table with a blank spot, under a sky, from a field that is still rough."""
    cameras = ring(24, 3.0, 1.6).resized(192, 128)
    shapes = ball([0, 0, 0], RADIUS), box([-EDGE, -EDGE, -1], [EDGE, EDGE, FLOOR])
    shot = shoot(shapes, cameras, lambda directions: torch.tensor([0.6, 0.75, 0.95]), 0.07)
    origins, directions = cameras.rays()
    points = origins + directions * shot.distances[..., None]
    shot.colors[(points - BLANK).norm(dim=-1) < BLANK_RADIUS] = 0.5

    folder, frames = tmp_path_factory.mktemp("table"), []
    for k, (colors, pose) in enumerate(zip(shot.colors, cameras.world_from_camera, strict=True)):
        Image.fromarray((255 * colors).round().byte().numpy()).save(folder / f"{k}.png")
        matrix = pose * torch.tensor([1, -1, -1, 1])
        frames.append({"file_path": f"{k}.png", "transform_matrix": matrix.tolist()})
    listing = {"fl_x": float(cameras.intrinsics[0, 0]), "frames": frames}
    (folder / "transforms.json").write_text(json.dumps(listing))
    scene = ngp.train(folder, steps=200, config=ngp.TrainConfig(batch_size=12_000), progress=False)
    return scene.extract_mesh(8000, resolution=110, texture_size=64, progress=False)


def test_the_ball_is_round_to_a_part_of_a_pixel(mesh):
    points, faces = sample_surface(mesh, 20_000, generator=torch.Generator().manual_seed(0))
    points, faces = (x[points[:, 2] > FLOOR + 0.3] for x in (points, faces))
    first, second, third = mesh.vertices[mesh.faces[faces]].unbind(1)
    cosines = torch.cosine_similarity(points, torch.linalg.cross(second - first, third - first))
    errors = (points.norm(dim=1) - RADIUS).abs()
    assert errors.mean() < 0.3 * PIXEL and errors.max() < 3 * PIXEL  # So none is on the sky.
    assert cosines.clamp_max(1).acos().rad2deg().mean() < 5


# Without the table's plane, the blank spot sags by 0.6 pixels.
@pytest.mark.parametrize(
    ("center", "radius", "pixels"),
    [(BLANK, BLANK_RADIUS, 0.45), (BLANK * torch.tensor([-1, 1, 1]), 0.4, 0.1)],
)
def test_the_table_is_whole_and_flat_also_where_it_is_blank(mesh, center, radius, pixels):
    above = ngp.Cameras.look_at(
        center + torch.tensor([0, 0, 10 * radius]),
        center,
        [0, 1, 0],
        width=24,
        height=24,
        fov_y_degrees=8,
    )
    seen = ngp.mesh.rasterize(mesh, above)
    errors = (seen.interpolate(mesh.vertices, mesh.faces)[:, 2] - FLOOR).abs()
    assert len(errors) == 24 * 24 and errors.mean() < pixels * PIXEL


def test_it_is_manifold_and_in_one_piece(mesh):
    assert (opposite_sides(mesh.faces) != -2).all()
    merged = trimesh.Trimesh(mesh.vertices, mesh.faces)
    assert len(merged.vertices) == len(mesh.vertices) and merged.body_count == 1
