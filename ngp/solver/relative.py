"""Costs that compare an element with a target, or two elements with their measured offset."""

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.geometry.lie import RigidGroup
from ngp.solver.checks import check_elements
from ngp.solver.cost import Cost, Weight
from ngp.solver.losses import Loss
from ngp.solver.variables import Selection


class Prior(Cost):
    """r = log(inverse(target) x), for `target` [B, M, *shape]. See `Cost` for the rest."""

    def __init__(
        self, x: Selection, target: Tensor, *, weight: Weight = None, loss: Loss | None = None
    ) -> None:
        check_elements("target", x.group, target, ("B", "M"))
        super().__init__([x], {"target": target}, weight=weight, loss=loss)
        self.group, self.target = x.group, target

    def residual(self, *elements: Tensor) -> Tensor:
        return self.group.local(self.target.double(), *elements)

    def linearize(self, *elements: Tensor) -> tuple[Tensor, Tensor]:
        return self.group.log_with_jacobian(self.group.between(self.target.double(), *elements))


class _Edge(Cost):
    def __init__(
        self,
        a: Selection,
        b: Selection,
        measurement: Tensor,
        *,
        weight: Weight = None,
        loss: Loss | None = None,
    ) -> None:
        if a.group != b.group:
            raise InputError(f"{self} joins elements of one group, got {a.group} and {b.group}")
        check_elements("measurement", a.group, measurement, ("B", "M"))
        super().__init__([a, b], {"measurement": measurement}, weight=weight, loss=loss)
        self.group, self.measurement = a.group, measurement


class Between(_Edge):
    """r = log(inverse(measurement) inverse(a) b), for `measurement` [B, M, *shape]."""

    def residual(self, *elements: Tensor) -> Tensor:
        return self.group.local(self.measurement.double(), self.group.between(*elements))

    def linearize(self, *elements: Tensor) -> tuple[Tensor, Tensor]:
        offset = self.group.between(*elements)
        error = self.group.between(self.measurement.double(), offset)
        residual, by_b = self.group.log_with_jacobian(error)
        by_a = -by_b @ self.group.adjoint(self.group.inverse(offset))
        return residual, torch.cat([by_a, by_b], dim=-1)


class Chordal(_Edge):
    """r = inverse(a) b - measurement for SE2 or SE3, as the entries of [R | t], row by row.

    It is as long as the usual b - a measurement, but does not turn with the whole graph, so
    Gauss-Newton needs a quarter of the steps.
    """

    def residual(self, *elements: Tensor) -> Tensor:
        return self.linearize(*elements)[0]

    def linearize(self, *elements: Tensor) -> tuple[Tensor, Tensor]:
        if not isinstance(group := self.group, RigidGroup):
            raise InputError(f"{self} takes SE2 or SE3, got {group}")
        offset = group.matrix(group.between(*elements))
        generators = group.hat(torch.eye(group.dof).to(offset))
        by_a = -torch.einsum("dij,bmjk->bmikd", generators, offset)
        by_b = torch.einsum("bmij,djk->bmikd", offset, generators)
        residual = offset - group.matrix(self.measurement.double())
        jacobian = torch.cat([by_a, by_b], dim=-1)
        return residual[:, :, :-1].flatten(2, 3), jacobian[:, :, :-1].flatten(2, 3)
