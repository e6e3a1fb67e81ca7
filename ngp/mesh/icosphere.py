"""A sphere of nearly equal triangles."""

from itertools import combinations, product

import torch
from torch.nn.functional import normalize

from ngp.mesh.mesh import Mesh
from ngp.mesh.topology import Topology
from ngp.ops.checks import check_integer


def icosphere(level: int = 0) -> Mesh:
    """The unit sphere with 20 * 4^level faces, which wind outwards."""
    golden = (1 + 5**0.5) / 2
    rectangle = torch.tensor(
        [[x, y, 0] for y, x in product((golden, -golden), (-1, 1))], dtype=torch.float32
    )
    vertices = normalize(torch.cat([rectangle.roll(k, 1) for k in range(3)]), dim=1)
    # The icosahedron's faces are the triples of vertices that are all on one another's side.
    faces = torch.tensor(list(combinations(range(12), 3)))
    faces = faces[((vertices[faces] * vertices[faces.roll(1, 1)]).sum(2) > 0).all(1)]
    faces = torch.where(vertices[faces].det()[:, None] > 0, faces, faces.flip(1))

    for _ in range(check_integer("level", level, 0, 10)):
        topology = Topology(faces)
        (a, b, c), (bc, ca, ab) = faces.T, (len(vertices) + topology.sides).T
        faces = torch.stack([a, ab, ca, b, bc, ab, c, ca, bc, ab, bc, ca], dim=1).view(-1, 3)
        vertices = torch.cat([vertices, normalize(vertices[topology.edges].sum(1), dim=1)])
    return Mesh(vertices, faces)
