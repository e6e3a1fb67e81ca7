"""The linear algebra of a problem, and the one derivative that all backward modes rest on."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.ops.core import stale_graph
from ngp.solver.factorization import Dense, Factor, sparse

Method = Literal["auto", "dense", "sparse"]

# The sparse methods take batch items one by one, and on the CPU.
_MAX_DENSE_UNKNOWNS_ON_CPU = 64
_MAX_DENSE_UNKNOWNS_ELSEWHERE = 2048


class Pattern:
    """Where the entries of a problem's Hessian go: a block for each term, then a diagonal.

    Args:
        n: The number of unknowns.
        cost_unknowns: [M, D] for each cost, the rows and columns of its terms' blocks.
    """

    def __init__(self, n: int, cost_unknowns: Sequence[Tensor], method: Method) -> None:
        diagonal = torch.arange(n, device=cost_unknowns[0].device)
        blocks = [u[:, :, None].expand(-1, -1, u.shape[1]) for u in cost_unknowns]
        rows = torch.cat([*(block.flatten() for block in blocks), diagonal])
        columns = torch.cat([*(block.mT.flatten() for block in blocks), diagonal])
        if method == "auto":
            limit = _MAX_DENSE_UNKNOWNS_ON_CPU if diagonal.is_cpu else _MAX_DENSE_UNKNOWNS_ELSEWHERE
            is_full = max(u.shape[1] for u in cost_unknowns) >= n / 2
            method = "dense" if n <= limit or is_full else "sparse"
        self._factorize = (Dense if method == "dense" else sparse)(n, rows, columns)

    def factorize(self, blocks: Sequence[Tensor], diagonal: Tensor) -> "Matrix":
        """The sum of `blocks` [B, M, D, D] and of a `diagonal` [B, n]. It has no graph."""
        entries = [*(block.detach().flatten(1) for block in blocks), diagonal.detach()]
        return Matrix(self._factorize, torch.cat(entries, dim=1))


class Matrix:
    """A batch of factorised matrices H. Those marked `is_positive` [B] can be solved with."""

    def __init__(self, factorize: Callable[[Tensor], Factor], entries: Tensor) -> None:
        self.factorize, self.entries = factorize, entries
        self._solve, is_positive = factorize(entries)
        self.is_positive = is_positive.to(entries.device)

    def solve(self, rhs: Tensor) -> Tensor:
        """inverse(H) rhs, [B, n] without a graph. It is zero where H is not positive."""
        return torch.where(self.is_positive[:, None], self._solve(rhs.detach()), 0)

    def track_root(self, root: Tensor, imbalance: Tensor) -> Tensor:
        """Give gradients to the `root` x of equations f(x) = 0 whose derivative by x is H.

        `imbalance` is f at that root, with a graph to everything but x. When it changes by df, the
        root moves by -inverse(H) df.
        """
        return _TrackRoot.apply(self, root, imbalance) if imbalance.requires_grad else root


class _TrackRoot(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Matrix, root: Tensor, imbalance: Tensor) -> Tensor:
        ctx.origin = stale_graph.Origin.of_caller("least-squares solve")
        ctx.matrix, ctx.factorize = matrix, matrix.factorize
        ctx.save_for_backward(matrix.entries)
        return root.clone()

    @staticmethod
    def backward(ctx: Any, d_root: Tensor) -> tuple[None, None, Tensor]:
        if torch.is_grad_enabled():
            raise InputError(
                f"create_graph=True reached {ctx.origin}, which has no second derivative"
            )
        (entries,) = stale_graph.saved_tensors(ctx)
        # A factor is no tensor, so it is freed here. A graph that was retained makes it again.
        matrix, ctx.matrix = ctx.matrix or Matrix(ctx.factorize, entries), None
        return None, None, matrix.solve(-d_root)
