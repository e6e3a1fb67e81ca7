"""What depends on a mesh's faces alone. It is worked out once for each tensor of faces."""

from functools import cached_property

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from ngp.errors import InputError
from ngp.maths.packing import runs

_KNOWN = WeakIdKeyDictionary()


class Topology:
    """Side k of a face lies opposite its corner k, and runs from corner k + 1 to corner k + 2.

    Attributes:
        corners: An int32 copy of the indices, which kernels can trust whatever becomes of those.
    """

    def __init__(self, indices: Tensor) -> None:
        self.lowest, self.highest = map(int, indices.aminmax()) if indices.numel() else (0, -1)
        self.corners = indices.to(torch.int32, copy=True, memory_format=torch.contiguous_format)

    @staticmethod
    def of(indices: Tensor, n_rows: int, name: str = "faces") -> "Topology":
        """That of `indices`, which must all name one of `n_rows` rows."""
        # What is made in inference mode cannot be saved for a backward pass outside it.
        state = indices.is_inference() or indices._version, torch.is_inference_mode_enabled()
        known_state, topology = _KNOWN.get(indices, (None, None))
        if known_state != state:
            _KNOWN[indices] = state, (topology := Topology(indices))
        if topology.lowest < 0 or topology.highest >= n_rows:
            worst = topology.lowest if topology.lowest < 0 else topology.highest
            raise InputError(
                f"{name} must be indices from 0 to {n_rows - 1}, but row "
                f"{int((indices == worst).nonzero()[0, 0])} holds {worst}"
            )
        return topology

    @property
    def edges(self) -> Tensor:
        """[E, 2] sorted pairs of vertices, the lower number first."""
        return self._edges_and_sides[0]

    @property
    def sides(self) -> Tensor:
        """[F, 3], the edge that each side of each face is."""
        return self._edges_and_sides[1]

    @cached_property
    def side_directions(self) -> Tensor:
        """[F, 3], 1 where a side runs as its edge does, -1 where against it, 0 where nowhere."""
        return (self.corners.roll(1, 1) - self.corners.roll(-1, 1)).sign()

    @cached_property
    def hinges(self) -> Tensor:
        """[4, H]: for each two faces that share an edge, its ends, and their third vertices."""
        proper = (self.side_directions != 0).all(1)
        edges, order = self.sides[proper].flatten().sort(stable=True)
        thirds = self.corners[proper].flatten()[order].long()
        n_later = torch.searchsorted(edges, edges, right=True) - 1
        first, gap = runs(n_later - torch.arange(len(edges), device=edges.device))
        return torch.stack([*self.edges[edges[first]].T, thirds[first], thirds[first + 1 + gap]])

    @cached_property
    def _edges_and_sides(self) -> tuple[Tensor, Tensor]:
        a, b, n = self.corners.roll(-1, 1).long(), self.corners.roll(1, 1).long(), self.highest + 2
        keys, sides = (a.minimum(b) * n + a.maximum(b)).unique(return_inverse=True)
        return torch.stack([keys // n, keys % n], dim=1), sides


def take(values: Tensor, rows: Tensor) -> Tensor:
    """`values[rows]`, with a backward pass that is faster and on a CPU repeats its bits."""
    return values.index_select(0, rows.flatten()).view(*rows.shape, *values.shape[1:])
