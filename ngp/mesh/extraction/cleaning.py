"""Takes floaters, holes and hidden faces out of a bare mesh on the CPU. Lengths are in cells."""

import torch
from torch import Tensor

from ngp.geometry.cameras import Cameras
from ngp.mesh.mesh import Mesh
from ngp.mesh.renderer.rasterizer import RasterSettings, rasterize
from ngp.mesh.topology import Topology

# As parts of the diagonal: a piece below this size floats, unless it is this near to a larger one.
_SMALL, _NEAR = 0.05, 0.04
_LARGEST_OPENING = 0.1  # that is closed
_SPECK = 4.0  # cells, below which a piece always goes
# Faces between pixel centres show in no picture, and nor do those in the depth of a crease.
_MARGIN_RINGS = 2
_SMALLEST_HOLE = 200  # faces


def with_faces(mesh: Mesh, chosen: Tensor | slice) -> Mesh:
    """The `chosen` faces, and only the vertices that they use."""
    faces = mesh.faces[chosen]
    used = torch.zeros(len(mesh.vertices), dtype=torch.bool).index_fill_(0, faces.flatten(), True)
    return Mesh(mesh.vertices[used], (used.cumsum(0) - 1)[faces])


def without_floaters(mesh: Mesh) -> Mesh:
    """Drops specks, and small pieces that are far from all the large ones."""
    from scipy.spatial import KDTree

    pieces = _pieces(mesh.faces, len(mesh.vertices))
    low, high = (_by_piece(mesh.vertices, pieces, how) for how in ("amin", "amax"))
    sizes, diagonal = (high - low).norm(dim=1), float((high.amax(0) - low.amin(0)).norm())
    kept = sizes >= min(_SMALL * diagonal, float(sizes.max()))
    doubtful = (~kept & (sizes >= _SPECK))[pieces]
    tree = KDTree(mesh.vertices[kept[pieces]].numpy(), balanced_tree=False, compact_nodes=False)
    gaps, _ = tree.query(mesh.vertices[doubtful].numpy(), distance_upper_bound=_NEAR * diagonal)
    kept[pieces[doubtful][torch.from_numpy(gaps).isfinite()]] = True
    return with_faces(mesh, kept[pieces[mesh.faces[:, 0]]])


def with_holes_closed(mesh: Mesh) -> Mesh:
    """Spans each small opening with a fan of faces."""
    topology = Topology(mesh.faces)
    is_open = (torch.bincount(topology.sides.flatten()) == 1)[topology.sides]
    # Backwards, as the face across each open side would run.
    rims = torch.stack([mesh.faces.roll(1, 1)[is_open], mesh.faces.roll(-1, 1)[is_open]], dim=1)
    if not len(rims):
        return mesh
    _, holes = _pieces(rims, len(mesh.vertices))[rims[:, 0]].unique(return_inverse=True)
    low, high, middles = (
        _by_piece(mesh.vertices[rims[:, 0]], holes, how) for how in ("amin", "amax", "mean")
    )
    diagonal = (mesh.vertices.amax(0) - mesh.vertices.amin(0)).norm()
    is_small = (high - low).norm(dim=1) < _LARGEST_OPENING * diagonal
    fans = torch.cat([rims, holes[:, None] + len(mesh.vertices)], dim=1)[is_small[holes]]
    closed = Mesh(torch.cat([mesh.vertices, middles]), torch.cat([mesh.faces, fans]))
    return with_faces(closed, slice(None))


def without_hidden_faces(mesh: Mesh, cameras: Cameras, device: torch.device) -> Mesh:
    """Drops the faces whose front no camera sees, unless they only close a small hole."""
    seen, drawn = torch.zeros(len(mesh.faces), dtype=torch.bool, device=device), mesh.to(device)
    for camera in cameras:
        seen[rasterize(drawn, camera, RasterSettings(cull_backfaces=True)).faces] = True
    kept, reached = seen.cpu(), torch.zeros(len(mesh.vertices), dtype=torch.bool)
    for _ in range(_MARGIN_RINGS):
        kept = reached.index_fill_(0, mesh.faces[kept].flatten(), True)[mesh.faces].any(1)

    hidden = mesh.faces[~kept]
    pieces = _pieces(hidden, len(mesh.vertices))
    is_hole = torch.bincount(pieces[hidden[:, 0]], minlength=len(pieces)) < _SMALLEST_HOLE
    has_rim = torch.zeros_like(is_hole).index_fill_(0, pieces[mesh.faces[kept].flatten()], True)
    return with_faces(mesh, kept | (is_hole & has_rim)[pieces[mesh.faces[:, 0]]])


def _pieces(faces: Tensor, n_vertices: int) -> Tensor:
    """[V], a number for each set of vertices that `faces`, or edges, connect."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    ends = faces[:, :-1].flatten().int().numpy(), faces[:, 1:].flatten().int().numpy()
    links = coo_array((torch.ones(len(ends[0]), dtype=torch.bool).numpy(), ends), (n_vertices,) * 2)
    return torch.from_numpy(connected_components(links, directed=False)[1]).long()


def _by_piece(vertices: Tensor, pieces: Tensor, how: str) -> Tensor:
    found = vertices.new_zeros(int(pieces.max()) + 1, 3)
    return found.scatter_reduce_(
        0, pieces[:, None].expand(-1, 3), vertices, how, include_self=False
    )
