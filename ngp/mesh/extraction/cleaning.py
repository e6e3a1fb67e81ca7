"""Makes a bare mesh on the CPU manifold, and takes out floaters, holes and hidden faces.

Lengths are in the cells of a voxel grid.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ngp.geometry.cameras import Cameras
from ngp.maths.packing import runs
from ngp.mesh.mesh import Mesh
from ngp.mesh.renderer.rasterizer import RasterSettings, rasterize

# As parts of the diagonal: a piece below this size floats, unless it is this near to a larger one.
_SMALL, _NEAR = 0.05, 0.04
_LARGEST_OPENING = 0.1  # that is closed
_SPECK = 4.0  # cells, below which a piece always goes
_FEWEST_FACES = 8  # of a piece
_FLATTEST_RIM = 0.3  # How far a hole's own normal must agree with the mean of those around it.
# The copies of a vertex move so far towards their faces, or readers would merge them.
_NUDGE = 0.02
# Faces between pixel centres show in no picture, and nor do those in the depth of a crease.
_MARGIN_RINGS = 2
_SMALLEST_HOLE = 200  # faces


def with_faces(mesh: Mesh, chosen: Tensor | slice) -> Mesh:
    """The `chosen` faces, and only the vertices that they use."""
    faces = mesh.faces[chosen]
    used = torch.zeros(len(mesh.vertices), dtype=torch.bool).index_fill_(0, faces.flatten(), True)
    return Mesh(mesh.vertices[used], (used.cumsum(0) - 1)[faces])


def opposite_sides(faces: Tensor) -> Tensor:
    """[3 F]: for the side from each corner to the next, the corner at which the reverse one starts.

    It is -1 on a border, and -2 where an edge has more than two faces or two that disagree.
    """
    starts, ends = faces.flatten(), faces.roll(-1, 1).flatten()
    keys, order = (starts.minimum(ends) << 32 | starts.maximum(ends)).sort(stable=True)
    counts = keys.unique_consecutive(return_counts=True)[1]
    firsts = (counts.cumsum(0) - counts)[counts == 2]
    a, b = order[firsts], order[firsts + 1]
    opposite = torch.empty_like(order)
    opposite[order] = -counts.clamp_max(2).repeat_interleave(counts)
    agree = starts[a] != starts[b]
    opposite[a[agree]], opposite[b[agree]] = b[agree], a[agree]
    return opposite


def manifold(mesh: Mesh) -> Mesh:
    """Each edge has one face or two that agree, and each vertex has one fan of faces.

    The faces at other edges are cut out, and the holes that this leaves are closed. Vertices with
    several fans are split.
    """
    faces = mesh.faces[(mesh.faces != mesh.faces.roll(1, 1)).all(1)]
    opposite = opposite_sides(faces)
    is_cut = (opposite == -2).view(-1, 3).any(1)
    was_open = (opposite == -1).view(-1, 3)[~is_cut].flatten()
    if is_cut.any():
        faces = faces[~is_cut]
        opposite = opposite_sides(faces)
    if not len(faces):
        return Mesh(mesh.vertices[:0], faces)

    corners = (opposite >= 0).nonzero()[:, 0]
    across = opposite[corners] - opposite[corners] % 3 + (opposite[corners] + 1) % 3
    fans = connected_pieces(torch.stack([corners, across], dim=1), faces.numel())
    owners = faces.new_empty(int(fans.max()) + 1).index_put_((fans,), faces.flatten())
    vertices, is_copy = mesh.vertices[owners], owners.bincount()[owners] > 1
    if is_copy.any():
        corners = is_copy[fans].nonzero()[:, 0]
        middles = mesh.vertices[faces[corners // 3]].mean(1)
        rows = fans[corners, None].expand(-1, 3)
        vertices.lerp_(
            vertices.scatter_reduce(0, rows, middles, "mean", include_self=False), _NUDGE
        )
    split = Mesh(vertices, fans.view(-1, 3))
    if not is_cut.any():
        return split
    rims, holes = _rims(split.faces, opposite)
    is_old = holes.bincount(was_open[opposite == -1].double()) > 0
    return _with_patches(split, rims, holes, (~is_old).long())


def without_crumbs(mesh: Mesh) -> Mesh:
    """Drops the pieces that have only a few faces, unless none has more."""
    if not len(mesh.faces):
        return mesh
    pieces = connected_pieces(mesh.faces, len(mesh.vertices))[mesh.faces[:, 0]]
    counts = pieces.bincount()
    return with_faces(mesh, counts[pieces] >= min(_FEWEST_FACES, int(counts.max())))


def rings_from_rim(mesh: Mesh, most: int) -> Tensor:
    """[V]: how many edges each vertex is from an open side, counted up to `most`."""
    is_near = torch.zeros(len(mesh.vertices), dtype=torch.bool)
    is_near[mesh.faces.flatten()[opposite_sides(mesh.faces) == -1]] = True
    rings = torch.zeros(len(mesh.vertices), dtype=torch.int64)
    for _ in range(most):
        rings += ~is_near
        is_near[mesh.faces[is_near[mesh.faces].any(dim=1)]] = True
    return rings


def largest_piece(mesh: Mesh) -> Mesh:
    """The piece of a closed mesh that has the most volume, which a cavity's never does."""
    if not len(mesh.faces):
        return mesh
    pieces = connected_pieces(mesh.faces, len(mesh.vertices))[mesh.faces[:, 0]]
    a, b, c = mesh.vertices.double()[mesh.faces].unbind(1)
    volumes = pieces.bincount((a * torch.linalg.cross(b, c)).sum(1))
    return with_faces(mesh, pieces == volumes.argmax())


def without_floaters(mesh: Mesh, keep_near: bool = True) -> Mesh:
    """Drops specks and small pieces, but with `keep_near` not those beside a large one."""
    from scipy.spatial import KDTree

    pieces = connected_pieces(mesh.faces, len(mesh.vertices))
    low, high = (_by_piece(mesh.vertices, pieces, how) for how in ("amin", "amax"))
    sizes, diagonal = (high - low).norm(dim=1), float((high.amax(0) - low.amin(0)).norm())
    kept = sizes >= min(_SMALL * diagonal, float(sizes.max()))
    if keep_near and (doubtful := (~kept & (sizes >= _SPECK))[pieces]).any():
        large = mesh.vertices[kept[pieces]].numpy()
        tree = KDTree(large, balanced_tree=False, compact_nodes=False)
        gaps, _ = tree.query(mesh.vertices[doubtful].numpy(), distance_upper_bound=_NEAR * diagonal)
        kept[pieces[doubtful][torch.from_numpy(gaps).isfinite()]] = True
    return with_faces(mesh, kept[pieces[mesh.faces[:, 0]]])


def with_holes_closed(mesh: Mesh) -> Mesh:
    """Spans each small opening of a manifold mesh with rings of faces. New vertices come last."""
    rims, holes = _rims(mesh.faces, opposite_sides(mesh.faces))
    if not len(rims):
        return mesh
    starts, ends = mesh.vertices[rims].unbind(1)
    low, high, middles = (_by_piece(starts, holes, how) for how in ("amin", "amax", "mean"))
    sizes = (high - low).norm(dim=1)
    is_small = sizes < _LARGEST_OPENING * (mesh.vertices.amax(0) - mesh.vertices.amin(0)).norm()
    # The outline of a patch runs the other way round than that of a hole.
    areas = torch.linalg.cross(starts - middles[holes], ends - middles[holes])
    around = _by_piece(mesh.vertex_normals()[rims[:, 0]], holes, "mean")
    is_hole = (normalize(_by_piece(areas, holes, "sum")) * around).sum(1) > -_FLATTEST_RIM
    return _with_patches(mesh, rims, holes, (sizes / 4).ceil().long() * (is_small & is_hole))


def without_hidden_faces(mesh: Mesh, cameras: Cameras, device: torch.device) -> Mesh:
    """Drops the faces whose front no camera sees, unless they only close a small hole."""
    seen, drawn = torch.zeros(len(mesh.faces), dtype=torch.bool, device=device), mesh.to(device)
    for camera in cameras:
        seen[rasterize(drawn, camera, RasterSettings(cull_backfaces=True)).faces] = True
    kept, reached = seen.cpu(), torch.zeros(len(mesh.vertices), dtype=torch.bool)
    for _ in range(_MARGIN_RINGS):
        kept = reached.index_fill_(0, mesh.faces[kept].flatten(), True)[mesh.faces].any(1)

    hidden = mesh.faces[~kept]
    pieces = connected_pieces(hidden, len(mesh.vertices))
    is_hole = torch.bincount(pieces[hidden[:, 0]], minlength=len(pieces)) < _SMALLEST_HOLE
    has_rim = torch.zeros_like(is_hole).index_fill_(0, pieces[mesh.faces[kept].flatten()], True)
    return with_faces(mesh, kept | (is_hole & has_rim)[pieces[mesh.faces[:, 0]]])


def _rims(faces: Tensor, opposite: Tensor) -> tuple[Tensor, Tensor]:
    """The open sides [R, 2], as faces across them would run, and the number of each one's loop."""
    rims = torch.stack([faces.roll(-1, 1).flatten(), faces.flatten()], dim=1)[opposite == -1]
    used, ends = rims.unique(return_inverse=True)
    return rims, connected_pieces(ends, len(used))[ends[:, 0]]


def _with_patches(mesh: Mesh, rims: Tensor, holes: Tensor, n_rings: Tensor) -> Mesh:
    """Each hole gets its number of rings, copies of its rim that shrink to a point."""
    rims, holes = rims[n_rings[holes] > 0], holes[n_rings[holes] > 0]
    if not len(rims):
        return mesh
    middles, counts = _by_piece(mesh.vertices[rims[:, 0]], holes, "mean"), n_rings[holes]
    sides, rings = runs(counts)
    # Vertex `firsts[s] + k` is copy k + 1 of the start of side s. The last is the hole's middle.
    firsts = len(mesh.vertices) + counts.cumsum(0) - counts
    by_start = mesh.faces.new_empty(len(mesh.vertices)).index_put_((rims[:, 0],), firsts)
    inner = by_start[rims[sides]] + rings[:, None]
    outer = torch.where(rings[:, None] > 0, inner - 1, rims[sides])
    is_last = rings == counts[sides] - 1
    inner[is_last] = (len(mesh.vertices) + len(sides) + holes[sides[is_last]])[:, None]
    shares = ((rings + 1) / counts[sides]).to(middles)[:, None]
    copies = mesh.vertices[rims[sides, 0]].lerp(middles[holes[sides]], shares)
    others = torch.cat([outer[:, :1], inner.flip(1)], dim=1)
    faces = [mesh.faces, torch.cat([outer, inner[:, 1:]], dim=1), others[~is_last]]
    return with_faces(
        Mesh(torch.cat([mesh.vertices, copies, middles]), torch.cat(faces)), slice(None)
    )


def connected_pieces(faces: Tensor, n_vertices: int) -> Tensor:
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
