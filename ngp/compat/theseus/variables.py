"""Named tensors [B, ...], and those among them that can be solved for."""

import copy
import itertools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn, Self

import torch
from torch import Tensor

from ngp.compat.missing import Partial
from ngp.errors import InputError, NgpWarning
from ngp.geometry import lie

Jacobians = list[Tensor] | None  # An empty list to be filled, one [B, R, dof] for each operand.

_serial_numbers = itertools.count()


def default_name(thing: object) -> str:
    return f"{type(thing).__name__}__{next(_serial_numbers)}"


class Variable(Partial):
    # The solution that a solve left here, and the detached tensor that the next one starts from.
    _solved: tuple[Tensor, Tensor] | None = None

    def __init__(self, tensor: Tensor, name: str | None = None) -> None:
        self.tensor, self.name = tensor, name or default_name(self)

    @property
    def shape(self) -> torch.Size:
        return self.tensor.shape

    @property
    def ndim(self) -> int:
        return self.tensor.ndim

    @property
    def dtype(self) -> torch.dtype:
        return self.tensor.dtype

    @property
    def device(self) -> torch.device:
        return self.tensor.device

    def update(self, data: "Tensor | Variable", batch_ignore_mask: Tensor | None = None) -> None:
        """Hold `data` from now on. Only its batch size may differ."""
        tensor = tensor_of(data)
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{self.name} takes a tensor or a Variable, got {type(data).__name__}")
        if tensor.shape[1:] != self.tensor.shape[1:]:
            self._refuse_shape(tensor)
        if batch_ignore_mask is not None:
            tensor = self.tensor.where(batch_ignore_mask.view(-1, *[1] * (self.ndim - 1)), tensor)
        self.tensor = tensor

    def copy(self, new_name: str | None = None) -> Self:
        return self._copy_impl(new_name=new_name or f"{self.name}_copy")

    def holding(self, tensor: Tensor, name: str | None = None) -> Self:
        """A variable of the same kind with another tensor, which is not checked."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), tensor=tensor, name=name or default_name(self), _solved=None)
        return other

    def hold_solution(self, solution: Tensor, next_start: Tensor) -> None:
        self.tensor, self._solved = solution, (solution, next_start)

    def restart(self) -> None:
        """If it still holds a solution, cut the graph, which belongs to the batch before."""
        if self._solved and self._solved[0] is self.tensor:
            self.tensor = self._solved[1]
        self._solved = None

    def to(self, *args: Any, **kwargs: Any) -> None:
        if self._solved and self._solved[0] is self.tensor:
            self.hold_solution(*(tensor.to(*args, **kwargs) for tensor in self._solved))
        else:
            self.tensor = self.tensor.to(*args, **kwargs)

    def __getitem__(self, index: Any) -> Tensor:
        return self.tensor[index]

    def __setitem__(self, index: Any, value: Tensor | float) -> None:
        self.restart()
        self.tensor[index] = value

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        for tensor in (self.tensor, *(self._solved or ())):
            if not tensor.is_leaf:  # Torch would refuse it.
                memo.setdefault(id(tensor), tensor.clone())
        other = memo[id(self)] = object.__new__(type(self))
        vars(other).update(copy.deepcopy(vars(self), memo))
        return other

    def __repr__(self) -> str:
        return f"{type(self).__name__}(tensor={self.tensor}, name={self.name})"

    def _copy_impl(self, new_name: str | None = None) -> Self:
        return self.holding(self.tensor.clone(), new_name)

    def _refuse_shape(self, tensor: Tensor) -> None:
        expected = ", ".join(map(str, ("B", *self.shape[1:])))
        raise InputError(f"{self.name} must have shape [{expected}], got {list(tensor.shape)}")


class Manifold(Variable):
    """A subclass gives `_init_tensor`, `dof`, `_retract_impl` and `_local_impl`."""

    def __init__(
        self,
        *args: Any,
        tensor: Tensor | None = None,
        name: str | None = None,
        dtype: torch.dtype | None = None,
        strict_checks: bool = False,
        disable_checks: bool = False,
    ) -> None:
        super().__init__(self._init_tensor(*args), name)
        if tensor is not None:
            self.update(tensor)
        if dtype is not None:
            self.to(dtype)
        if tensor is not None and not disable_checks and not self._check_tensor_impl(self.tensor):
            fault = f"The tensor of {self.name} is not valid for {type(self).__name__}"
            if strict_checks:
                raise InputError(f"{fault}.")
            warnings.warn(f"{fault}, and has been normalized.", NgpWarning, stacklevel=3)
            self.tensor = self.normalize(self.tensor)

    def dof(self) -> int:
        lacks(self, "dof")

    def numel(self) -> int:
        return self.shape[1:].numel()

    def local(self, variable2: "Manifold", jacobians: Jacobians = None) -> Tensor:
        return self._local_impl(variable2, jacobians)

    def retract(self, delta: Tensor) -> Self:
        return self._retract_impl(delta)

    def project(self, euclidean_grad: Tensor, is_sparse: bool = False) -> Tensor:
        """Derivatives by the tensor, [B, ..., *shape] or else [..., B, *shape], by the tangent."""
        return self._project_impl(euclidean_grad, is_sparse)

    def as_group(self) -> lie.Group:
        """What the solver moves it by."""
        return _Retraction(type(self), tuple(self.shape[1:]), self.dof(), id(self), self)

    @classmethod
    def normalize(cls, tensor: Tensor) -> Tensor:
        return tensor

    @classmethod
    def _check_tensor_impl(cls, tensor: Tensor) -> bool:
        return True

    def _init_tensor(self, *args: Any) -> Tensor:
        lacks(self, "_init_tensor")

    def _local_impl(self, variable2: Any, jacobians: Jacobians = None) -> Tensor:
        lacks(self, "_local_impl")

    def _retract_impl(self, delta: Tensor) -> Self:
        lacks(self, "_retract_impl")

    def _project_impl(self, euclidean_grad: Tensor, is_sparse: bool = False) -> Tensor:
        (basis,) = differentiate(lambda x: x.tensor.flatten(1), self)
        rows = euclidean_grad.flatten(1 - self.ndim)
        return torch.einsum("b...n,bnd->b...d" if is_sparse else "...bn,bnd->...bd", rows, basis)


@dataclass(frozen=True, repr=False)
class _Retraction(lie.Group):
    """A program's own manifold. Retracting is all that the solver asks of a variable's group."""

    kind: type
    shape: tuple[int, ...]
    dof: int
    owner: int  # Each variable may have settings of its own, such as bounds.
    variable: Manifold = field(compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.kind.__name__)

    def retract(self, x: Tensor, tangent: Tensor) -> Tensor:
        leading, dtype = x.shape[: -len(self.shape)], self.variable.dtype
        rows = self.variable.holding(x.reshape(-1, *self.shape).to(dtype))
        moved = rows.retract(tangent.expand(*leading, -1).reshape(-1, self.dof).to(dtype))
        return moved.tensor.reshape(x.shape).to(x.dtype)

    def _refuse(self, *_: Tensor) -> NoReturn:
        raise NotImplementedError(f"{self.name} is no group")

    exp = log = compose = inverse = _refuse  # type: ignore[assignment]


def differentiate(function: Callable[..., Any], *operands: Manifold) -> list[Tensor]:
    """The Jacobians [B, R, dof] of `function`, whose result is [B, R] or a manifold's element."""
    center = function(*operands)
    batch = max(x.shape[0] for x in (center, *operands))
    keep_graph = torch.is_grad_enabled() and tensor_of(center).requires_grad
    with torch.enable_grad():
        steps = [x.tensor.new_zeros(batch, x.dof()).requires_grad_() for x in operands]
        moved = function(*(x.retract(step) for x, step in zip(operands, steps, strict=True)))
        change = center.local(moved) if isinstance(center, Manifold) else moved
        if not change.requires_grad:
            raise InputError(
                "An error has no gradient. Compute it from its variables' tensors with torch "
                "operations, without .detach(), NumPy or torch.inference_mode()."
            )
        rows = [
            torch.autograd.grad(row, steps, None, True, keep_graph, materialize_grads=True)
            for row in change.sum(dim=0)
        ]
    return [torch.stack(column, dim=1) for column in zip(*rows, strict=True)]


def as_variable(
    value: float | Sequence[Any] | Tensor | Variable,
    device: torch.device | str | None = None,
    dtype: torch.dtype | None = None,
    name: str | None = None,
) -> Variable:
    if isinstance(value, Variable):
        return value
    tensor = _joined(value, dtype).to(device=device)
    return Variable(tensor.view(1, 1) if isinstance(value, int | float) else tensor, name)


def tensor_of(value: Any) -> Tensor:
    return value.tensor if isinstance(value, Variable) else value


def lacks(thing: object, method: str) -> NoReturn:
    raise NotImplementedError(f"{type(thing).__name__} must define {method}")


def _joined(value: Any, dtype: torch.dtype | None) -> Tensor:
    """Like `torch.as_tensor`, but tensors in a list keep their gradients."""
    if not isinstance(value, list | tuple) or all(isinstance(x, int | float) for x in value):
        return torch.as_tensor(value, dtype=dtype)
    parts = [_joined(part, dtype) for part in value]
    return torch.stack([part.squeeze() if part.numel() == 1 else part for part in parts])
