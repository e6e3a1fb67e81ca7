import math

import pytest
import torch
import trimesh

from ngp.geometry.floor import Plane
from ngp.mesh.extraction.cleaning import with_faces
from ngp.mesh.extraction.closing import Solid
from ngp.mesh.extraction.marching_cubes import marching_cubes

POINTS = torch.ones(40, 40, 40).nonzero().view(40, 40, 40, 3) - 19.3
FLOOR = Plane(torch.tensor([0.0, 0, 1]), -14.0)


def surface(distances):
    mesh = marching_cubes(distances)
    return mesh.replace(vertices=mesh.vertices - 19.3)


def nothing(points):
    return torch.zeros(len(points), dtype=torch.bool)


def checked(mesh):
    solid = trimesh.Trimesh(mesh.vertices, mesh.faces)
    assert solid.is_volume and solid.body_count == 1 and solid.euler_number == 2
    return solid


def test_a_cylinder_is_carried_round_its_unseen_side_and_down_to_its_floor():
    whole = surface((POINTS[..., :2].norm(dim=-1) - 12).maximum(POINTS[..., 2] - 14))
    x, y, z = whole.vertices.unbind(1)
    is_seen = ((y.atan2(x).abs() > math.radians(45)) | (z > 13.5)) & (z > -10)
    mesh = Solid(with_faces(whole, is_seen[whole.faces].all(1)), nothing, FLOOR).above([FLOOR])
    bottom, top = checked(mesh).bounds[:, 2]
    assert bottom == pytest.approx(-14, abs=0.1) and top < 14.5  # The gap's corner bulges.
    assert mesh.vertices[mesh.vertices[:, 0] < -3, 2].max() == pytest.approx(14, abs=0.25)
    side = mesh.vertices[mesh.vertices[:, 2].abs() < 9]
    errors = (side[:, :2].norm(dim=1) - 12).abs()
    # A flat lid on the gap would be 3.5 off, and its tangents would meet 5 off.
    assert errors[side[:, 0] < 6].max() < 0.1 and errors.max() < 1.5


def test_a_tube_ends_where_space_is_known_to_be_empty():
    tube = surface(POINTS[..., :2].norm(dim=-1) - 8)
    tube = with_faces(tube, (tube.vertices[:, 2] < 5)[tube.faces].all(1))
    mesh = Solid(tube, lambda points: points[:, 2] > 6, FLOOR).above([FLOOR])
    assert checked(mesh).bounds[1, 2] == pytest.approx(6.5, abs=1.5)


def test_a_thin_part_stays():
    rod = (POINTS[..., 1:].norm(dim=-1) - 1.2).maximum(POINTS[..., 0].abs() - 18)
    mesh = Solid(surface(rod.minimum(POINTS.norm(dim=-1) - 8)), nothing).above([])
    assert checked(mesh).bounds[:, 0] == pytest.approx([-18, 18], abs=0.7)
