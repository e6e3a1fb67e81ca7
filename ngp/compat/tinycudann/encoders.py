"""Encodings that take their weights from the tail of a flat vector, and pad their outputs.

What fills the padding, and where it goes, is part of the checkpoint format: the first layer of a
network has weights for it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from ngp.native.grid_encoding import GridShape
from ngp.nn.grid_encoding import roundings_of
from ngp.ops.network.grid_encoding import grid_encoding
from ngp.ops.network.spherical_harmonics import spherical_harmonics


@dataclass(frozen=True)
class Encoder:
    """As it is, this one is `Empty`."""

    n_outputs: int

    @property
    def n_params(self) -> int:
        return 0

    @property
    def alignment(self) -> int:
        """In a concatenation, its first column is a multiple of this."""
        return 1

    def roundings(self) -> Iterator["Encoder"]:
        """What the same settings may have become on another machine."""
        yield self

    def encode(self, x: Tensor, params: Tensor, n_padding: int) -> tuple[Tensor, Tensor]:
        """Features [N, n_outputs + n_padding], and the `params` that precede its own."""
        features = self._features(x)
        return pad(features, (0, n_padding), value=1.0) if n_padding else features, params

    def _features(self, x: Tensor) -> Tensor:
        return x[:, :0]


@dataclass(frozen=True)
class Identity(Encoder):
    scale: float
    offset: float

    def _features(self, x: Tensor) -> Tensor:
        return x if (self.scale, self.offset) == (1, 0) else x * self.scale + self.offset


@dataclass(frozen=True)
class Fixed(Encoder):
    module: nn.Module

    def _features(self, x: Tensor) -> Tensor:
        return self.module(x)


@dataclass(frozen=True)
class Harmonics(Encoder):
    degree: int

    def encode(self, x: Tensor, params: Tensor, n_padding: int) -> tuple[Tensor, Tensor]:
        features = spherical_harmonics(self.degree, 2 * x - 1)
        return pad(features, (n_padding, 0), value=1.0) if n_padding else features, params


@dataclass(frozen=True)
class Grid(Encoder):
    shape: GridShape

    @property
    def n_params(self) -> int:
        return self.shape.n_values

    @property
    def alignment(self) -> int:
        return self.shape.n_features

    def roundings(self) -> Iterator[Encoder]:
        return (replace(self, shape=shape) for shape in roundings_of(self.shape))

    def encode(self, x: Tensor, params: Tensor, n_padding: int) -> tuple[Tensor, Tensor]:
        features, params = grid_encoding(self.shape, x, params)
        return pad(features, (0, n_padding)) if n_padding else features, params


class Child(NamedTuple):
    encoder: Encoder
    first_input: int
    n_inputs: int
    n_padding: int  # which aligns the next child


@dataclass(frozen=True)
class Composite(Encoder):
    children: tuple[Child, ...]
    reduction: str

    @property
    def n_params(self) -> int:
        return sum(child.encoder.n_params for child in self.children)

    @property
    def alignment(self) -> int:
        return max(child.encoder.alignment for child in self.children)

    def roundings(self) -> Iterator[Encoder]:
        options = [[c._replace(encoder=e) for e in c.encoder.roundings()] for c in self.children]
        return (replace(self, children=children) for children in product(*options))

    def encode(self, x: Tensor, params: Tensor, n_padding: int) -> tuple[Tensor, Tensor]:
        parts: list[Tensor] = []
        for encoder, first, n_inputs, n_own in reversed(self.children):
            n_shared = 0 if parts and self.reduction == "Concatenation" else n_padding
            part, params = encoder.encode(x[:, first : first + n_inputs], params, n_own + n_shared)
            parts.insert(0, part)
        if self.reduction == "Concatenation":
            return torch.cat(parts, dim=1), params
        result = parts[0]
        for part in parts[1:]:
            result = result + part if self.reduction == "Sum" else result * part
        return result, params
