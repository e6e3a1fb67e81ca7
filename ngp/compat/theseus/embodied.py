"""The costs that compare elements of a group. Programs know this module as `theseus.eb`."""

from collections.abc import Hashable, Sequence
from typing import Any

from torch import Tensor

from ngp import solver
from ngp.compat.theseus.costs import CostFunction, Select, stack
from ngp.compat.theseus.geometry import LieGroup
from ngp.compat.theseus.variables import Manifold
from ngp.compat.theseus.weights import CostWeight
from ngp.errors import InputError


class _Offset(CostFunction):
    """Both kinds stack as edges. As a kind of its own, one prior would take as long as 500."""

    def __init__(self, cost_weight: CostWeight, name: str | None, **elements: Manifold) -> None:
        values = list(elements.values())
        kinds = {(getattr(x, "group", None), getattr(x, "shape", ())[1:]) for x in values}
        if len(kinds) > 1 or not all(isinstance(x, Manifold) for x in values):
            found = ", ".join(type(element).__name__ for element in values)
            raise InputError(f"A cost compares elements of one group and size, got {found}")
        super().__init__(cost_weight, name)
        vars(self).update(elements)
        *unknowns, given = elements
        self.register_optim_vars(unknowns)
        self.register_aux_var(given)

    def dim(self) -> int:
        return self.optim_var_at(0).dof()

    def _plain_kind(self) -> Hashable:
        names = *self._optim_vars_attr_names, self._aux_vars_attr_names[0]
        groups = [getattr(self, name).as_group() for name in names]
        return groups[0] if groups.count(groups[0]) == len(groups) else None

    def _stack_plain(self, members: Sequence[Any], select: Select, **options: Any) -> solver.Cost:
        ends = [member.optim_vars for member in members]
        a = select(ends[0][0], [pair[0] if len(pair) == 2 else None for pair in ends])
        b = select(ends[0][0], [pair[-1] for pair in ends])
        given = stack([getattr(member, member._aux_vars_attr_names[0]) for member in members])
        return solver.Between(a, b, a.group.normalize(given.double()), **options)


class Between(_Offset):
    v0: LieGroup
    v1: LieGroup
    measurement: LieGroup

    def __init__(
        self,
        v0: LieGroup,
        v1: LieGroup,
        measurement: LieGroup,
        cost_weight: CostWeight,
        name: str | None = None,
    ) -> None:
        super().__init__(cost_weight, name, v0=v0, v1=v1, measurement=measurement)

    def error(self) -> Tensor:
        return self.measurement.local(self.v0.between(self.v1))


class Local(_Offset):
    var: Manifold
    target: Manifold

    def __init__(
        self, var: Manifold, target: Manifold, cost_weight: CostWeight, name: str | None = None
    ) -> None:
        super().__init__(cost_weight, name, var=var, target=target)

    def error(self) -> Tensor:
        return self.target.local(self.var)
