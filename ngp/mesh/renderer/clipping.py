"""Cuts faces at the near plane, and refers the fragments of the pieces back to whole faces."""

from typing import NamedTuple

import torch
from torch import Tensor

from ngp.maths.packing import nearest_layers, runs
from ngp.native.inputs import Hits

# The pieces of a cut face, by the number of its corners behind the plane. The corner that is alone
# on its side is 0, the next are 1 and 2, and the cuts between it and those are 3 and 4.
_PIECES = (((0, 1, 2), (0, 1, 2)), ((3, 1, 4), (4, 1, 2)), ((3, 4, 0), (3, 4, 0)))
_N_PIECES = (1, 2, 1, 0)


class Pieces(NamedTuple):
    """Triangles that are all in front of the plane, in the order of the faces that they come from.

    Attributes:
        points: The vertices, followed by the cuts.
        corners: [T, 3] int32 rows of `points`.
        faces: [T], the face of each.
        conversions: [T], the row of `weights` of each, or -1 for a face that is whole.
        weights: [C, 3, 3], the barycentrics of a piece's corners in its face.
    """

    points: Tensor
    corners: Tensor
    faces: Tensor
    conversions: Tensor
    weights: Tensor


def cut_point(front: Tensor, behind: Tensor, near: float) -> tuple[Tensor, Tensor]:
    """Where a segment meets the plane, and how far along that is.

    It starts from the front end, so that the faces on both sides of an edge get the same point.
    """
    along = (front[..., 2:] - near) / (front[..., 2:] - behind[..., 2:])
    xy = front[..., :2] + (behind[..., :2] - front[..., :2]) * along
    return torch.cat([xy, torch.full_like(along, near)], dim=-1), along


def clip(points: Tensor, corners: Tensor, near: float) -> Pieces:
    behind = (points[:, 2] < near)[corners]
    n_behind = behind.sum(1)
    faces, halves = runs(n_behind.new_tensor(_N_PIECES)[n_behind])
    cut = (n_behind[faces] > 0).nonzero()[:, 0]
    kinds, whole = n_behind[faces[cut]], corners[faces[cut]]

    lone_is_behind = (kinds == 1)[:, None]
    lone = (behind[faces[cut]] == lone_is_behind).int().argmax(1, keepdim=True)
    order = (lone + torch.arange(3, device=lone.device)) % 3
    # The lone corner with each other one: the end in front, and the end behind.
    ends = order[:, :1].expand(-1, 2), order[:, 1:]
    inner, outer = torch.where(lone_is_behind, *ends[::-1]), torch.where(lone_is_behind, *ends)
    cuts, along = cut_point(points[whole.gather(1, inner)], points[whole.gather(1, outer)], near)

    cut_rows = len(points) + torch.arange(2 * len(cut), device=cut.device).view(-1, 2)
    rows = torch.cat([whole.gather(1, order), cut_rows.int()], dim=1)
    identity = torch.eye(3, dtype=points.dtype, device=points.device)
    weights = torch.cat([identity[order], identity[inner].lerp(identity[outer], along)], dim=1)
    chosen = kinds.new_tensor(_PIECES)[kinds, halves[cut]]
    return Pieces(
        torch.cat([points, cuts.flatten(0, 1)]),
        corners[faces].index_put((cut,), rows.gather(1, chosen)),
        faces,
        torch.full_like(faces, -1).index_put((cut,), torch.arange(len(cut), device=cut.device)),
        weights.gather(1, chosen[..., None].expand(-1, -1, 3)),
    )


def whole_barycentrics(pieces: Pieces, hits: Hits, barycentrics: Tensor) -> Tensor:
    rows = pieces.conversions[hits.faces]
    cut = (rows >= 0).nonzero()[:, 0]
    converted = (barycentrics[cut, :, None] * pieces.weights[rows[cut]]).sum(1)
    return barycentrics.index_put((cut,), converted)


def one_piece_each(pieces: Pieces, hits: Hits, distances: Tensor, n_layers: int) -> Tensor:
    """The fragments to keep, if blur has let pixels see both pieces of a face: the nearer one's."""
    cut = (pieces.conversions[hits.faces] >= 0).nonzero()[:, 0]
    keys, order = (hits.pixels[cut].long() * len(pieces.faces) + hits.faces[cut]).sort()
    cut, faces = cut[order], pieces.faces[hits.faces[cut[order]]]
    pairs = ((keys.diff() == 1) & (faces.diff() == 0)).nonzero()[:, 0]
    first, second = cut[pairs], cut[pairs + 1]
    kept = torch.ones_like(distances, dtype=torch.bool)
    kept[torch.where(distances[second] < distances[first], first, second)] = False
    numbers = kept.nonzero()[:, 0]
    return numbers[nearest_layers(hits.pixels[numbers], n_layers)]
