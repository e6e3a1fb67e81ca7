"""From many named variables and single costs to the solver's few arrays, and back."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence

import torch
from torch import Tensor

from ngp import solver
from ngp.compat.theseus.costs import CostFunction, stack
from ngp.compat.theseus.variables import Manifold
from ngp.geometry.lie import Group


class Stacked:
    """The present tensors of `cost_functions`, as one array a group and one cost a kind."""

    def __init__(
        self,
        optim_vars: Iterable[Manifold],
        cost_functions: Iterable[CostFunction],
        batch: int,
        vectorize: bool = True,
    ) -> None:
        by_group: dict[Group, list[Manifold]] = defaultdict(list)
        for variable in optim_vars:
            by_group[variable.as_group()].append(variable)
        self.members = {_array(*item, batch): item[1] for item in by_group.items()}
        self._places = {v: (a, i) for a, some in self.members.items() for i, v in enumerate(some)}

        by_kind: dict[Hashable, list[CostFunction]] = defaultdict(list)
        for cost in cost_functions:
            by_kind[cost.kind() if vectorize else cost].append(cost)
        self.kinds = list(by_kind.values())
        self.costs = [members[0].stacked(members, self._select) for members in self.kinds]

    def by_name(self, values: Mapping[solver.Variables, Tensor]) -> dict[str, Tensor]:
        return {
            variable.name: tensor
            for array, members in self.members.items()
            for variable, tensor in zip(members, values[array].unbind(1)[:-1], strict=True)
        }

    def start(self) -> dict[solver.Variables, Tensor]:
        return {array: array.start.double() for array in self.members}

    def _select(self, like: Manifold, variables: Sequence[Manifold | None]) -> solver.Selection:
        array, _ = self._places[like]
        return array[[-1 if v is None else self._places[v][1] for v in variables]]


def _array(group: Group, members: list[Manifold], batch: int) -> solver.Variables:
    """`members`, and then a fixed origin."""
    start = group.normalize(stack(members))
    is_ours = group is getattr(members[0], "group", None)
    origin = group.identity(len(start), 1).to(start) if is_ours else start[:, :1].detach()
    start = torch.cat([start, origin], dim=1).expand(batch, -1, *group.shape)
    labels = [*(member.name for member in members), "the origin"]
    return solver.Variables(str(group), group, start, fixed=-1, labels=labels)
