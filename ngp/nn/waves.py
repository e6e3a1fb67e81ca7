"""Encodings that learn nothing. They are plain torch, with derivatives of every order."""

import math

import torch
from torch import Tensor, nn

from ngp.errors import InputError
from ngp.ops.checks import as_rows, check_integer


class _PerCoordinate(nn.Module):
    """Maps [..., n_inputs] to `n_each` values of each coordinate, coordinate after coordinate."""

    def __init__(self, n_inputs: int, n_each: int) -> None:
        super().__init__()
        self.n_inputs, self._n_each = check_integer("n_inputs", n_inputs, 1, 2**20), n_each

    @property
    def n_outputs(self) -> int:
        return self.n_inputs * self._n_each

    def forward(self, inputs: Tensor) -> Tensor:
        x = as_rows("inputs", inputs, self.n_inputs, inputs)[..., None]
        k = torch.arange(self._n_each, dtype=x.dtype, device=x.device)
        return self._values(x, k).view(*inputs.shape[:-1], self.n_outputs)

    def _values(self, x: Tensor, k: Tensor) -> Tensor:
        """The values numbered `k` [n_each] of coordinates `x` [N, n_inputs, 1]."""
        raise NotImplementedError

    def extra_repr(self) -> str:
        return f"n_inputs={self.n_inputs}, n_outputs={self.n_outputs}"


class Frequency(_PerCoordinate):
    """NeRF's encoding: the sine and the cosine of 2^k pi x, for each k < `n_frequencies`."""

    def __init__(self, n_inputs: int, n_frequencies: int = 12) -> None:
        super().__init__(n_inputs, 2 * check_integer("n_frequencies", n_frequencies, 1, 64))

    def _values(self, x: Tensor, k: Tensor) -> Tensor:
        # Whole turns are dropped while that is exact, so high octaves keep their digits.
        turns = (x * torch.exp2(k // 2 - 1)).frac() + k % 2 / 4
        return torch.sin(2 * math.pi * turns)


class TriangleWave(_PerCoordinate):
    """Triangle waves from -1 to 1 with the periods 2^(1 - k), each shifted by k quarters."""

    def __init__(self, n_inputs: int, n_frequencies: int = 12) -> None:
        super().__init__(n_inputs, check_integer("n_frequencies", n_frequencies, 1, 64))

    def _values(self, x: Tensor, k: Tensor) -> Tensor:
        turns = (x * torch.exp2(k - 1) + k / 4) % 1
        return 4 * (turns - 0.5).abs() - 1


class OneBlob(_PerCoordinate):
    """How much of a quartic blob at x lies in each of `n_bins` bins round the circle [0, 1]."""

    def __init__(self, n_inputs: int, n_bins: int = 16) -> None:
        if check_integer("n_bins", n_bins, 1, 2**20) & (n_bins - 1):
            raise InputError(f"n_bins must be a power of two, got {n_bins}")
        super().__init__(n_inputs, int(n_bins))

    def _values(self, x: Tensor, k: Tensor) -> Tensor:
        n = self._n_each
        edges = torch.cat([k, k[-1:] + 1]) - n * x
        mass = _blob_below(edges - n) + _blob_below(edges) + _blob_below(edges + n)
        return mass.diff(dim=-1)


def _blob_below(u: Tensor) -> Tensor:
    u = u.clamp(-1, 1)
    return 0.5 + u * (15 / 16 + u * u * (-5 / 8 + u * u * (3 / 16)))
