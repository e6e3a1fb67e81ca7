"""What every group offers, and the simplest one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from ngp.errors import InputError


class Group(ABC):
    """A Lie group whose elements are tensors [..., *shape] and whose tangents are [..., dof].

    Attributes:
        name: What messages call it.
        shape: Of one element.
        dof: Its degrees of freedom.

    Internal: `check_shape`, `layout`.
    """

    name: str
    shape: tuple[int, ...]
    dof: int
    layout: str = "its coordinates"

    @abstractmethod
    def exp(self, tangent: Tensor) -> Tensor:
        """The element that `tangent` leads to from the identity."""

    @abstractmethod
    def log(self, x: Tensor) -> Tensor:
        """The shortest tangent whose `exp` is `x`."""

    @abstractmethod
    def compose(self, a: Tensor, b: Tensor) -> Tensor:
        """a b, which applies `b` first."""

    @abstractmethod
    def inverse(self, x: Tensor) -> Tensor: ...

    def adjoint(self, x: Tensor) -> Tensor:
        """The matrix A [..., dof, dof] for which x exp(d) = exp(A d) x."""
        return self._unit_matrices(x)

    def log_with_jacobian(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """`log(x)`, and the derivative [..., dof, dof] of log(x exp(d)) by d at d = 0."""
        return self.log(x), self._unit_matrices(x)

    def normalize(self, x: Tensor) -> Tensor:
        """The element nearest to `x`, which rounding has moved off the group."""
        return x

    def identity(self, *leading: int, dtype: torch.dtype | None = None) -> Tensor:
        """[*leading, *shape] copies of it."""
        return self.exp(torch.zeros(*leading, self.dof, dtype=dtype))

    def between(self, a: Tensor, b: Tensor) -> Tensor:
        """`b` as seen from `a`: inverse(a) b."""
        return self.compose(self.inverse(a), b)

    def retract(self, x: Tensor, tangent: Tensor) -> Tensor:
        """x exp(tangent)."""
        return self.compose(x, self.exp(tangent))

    def local(self, a: Tensor, b: Tensor) -> Tensor:
        """The tangent that retracts `a` to `b`."""
        return self.log(self.between(a, b))

    def check_shape(self, name: str, x: Tensor, leading: tuple[str, ...] = ("...",)) -> None:
        """Raise unless `x` holds elements behind the `leading` dimensions, given by their names."""
        rank = max(0, x.ndim - len(self.shape)) if leading == ("...",) else len(leading)
        if x.shape[rank:] == self.shape:
            return
        expected = ", ".join(map(str, (*leading, *self.shape)))
        raise InputError(
            f"{name} must have shape [{expected}], got {list(x.shape)}. "
            f"{self.name} is stored as {self.layout}. {self._advice(x.shape)}".strip()
        )

    def __repr__(self) -> str:
        return self.name

    def _advice(self, shape: tuple[int, ...]) -> str:
        """What a tensor of the wrong `shape` probably holds, and how to convert it."""
        return ""

    def _unit_matrices(self, x: Tensor) -> Tensor:
        """What both derivatives are in a group whose elements commute."""
        unit = torch.eye(self.dof, dtype=x.dtype, device=x.device)
        return unit.expand(*x.shape[: -len(self.shape)], -1, -1)


class Singleton:
    """A group with one instance, which its module holds under its name. Copies are that one too."""

    name: str

    def __reduce__(self) -> str:
        return self.name


class RigidGroup(Group):
    """Rotations followed by translations, of a space with `n_dims` dimensions."""

    n_dims: int

    @abstractmethod
    def matrix(self, x: Tensor) -> Tensor:
        """The homogeneous matrices [..., n_dims + 1, n_dims + 1]."""

    @abstractmethod
    def from_matrix(self, matrix: Tensor) -> Tensor:
        """The elements of homogeneous matrices, whose last row may be left out."""

    @abstractmethod
    def hat(self, tangent: Tensor) -> Tensor:
        """The matrix whose exponential is `matrix(exp(tangent))`."""

    def transform(self, x: Tensor, points: Tensor) -> Tensor:
        """`points` [..., n_dims], rotated and translated by `x`."""
        matrix = self.matrix(x)[..., :-1, :]
        return (matrix[..., :-1] * points[..., None, :]).sum(dim=-1) + matrix[..., -1]


@dataclass(frozen=True, repr=False)
class Vector(Group):
    """Vectors of `dof` numbers, under addition."""

    dof: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", f"Vector({self.dof})")
        object.__setattr__(self, "shape", (self.dof,))

    def exp(self, tangent: Tensor) -> Tensor:
        return tangent

    def log(self, x: Tensor) -> Tensor:
        return x

    def compose(self, a: Tensor, b: Tensor) -> Tensor:
        return a + b

    def inverse(self, x: Tensor) -> Tensor:
        return -x


def stack_matrix(*rows: tuple[Tensor, ...]) -> Tensor:
    """Matrices [..., n_rows, n_columns] from entries [...]."""
    return torch.stack([entry for row in rows for entry in row], -1).unflatten(-1, (len(rows), -1))
