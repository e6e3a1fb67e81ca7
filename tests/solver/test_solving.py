import math

import pytest
import torch
from torch.testing import assert_close

from ngp import NgpWarning
from ngp.solver import (
    SE2,
    SE3,
    SO2,
    SO3,
    Between,
    Dogleg,
    GaussNewton,
    LevenbergMarquardt,
    Prior,
    Residual,
    Status,
    Variables,
    Vector,
    solve,
)
from ngp.solver.factorization import Banded, Dense, SuperLU, sparse

pytestmark = pytest.mark.filterwarnings("error")

OPTIMIZERS = [GaussNewton, LevenbergMarquardt]


@pytest.mark.parametrize("group", [SO2, SE2, SO3, SE3, Vector(2)], ids=str)
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("method", ["dense", "sparse"])
def test_exact_measurements_give_the_truth(ring, group, optimizer, method):
    graph = ring(group, noise=0)
    start = graph.poses.start.clone()
    solution = solve(graph.costs(), optimizer(linear_solver=method))
    assert solution.status == [Status.CONVERGED] * 2 and solution.free == [[], []]
    assert_close(solution[graph.poses], graph.truth, atol=1e-6, rtol=0)
    assert torch.equal(graph.poses.start, start)


def test_the_factorisations_agree_and_report_an_indefinite_item():
    torch.manual_seed(0)
    n, root = 7, torch.randn(3, 8, 8).double()
    matrices, rhs = root @ root.mT, torch.randn(3, n).double()
    matrices[1, 3, 3] = -1
    rows, columns = torch.cartesian_prod(torch.arange(8), torch.arange(8)).repeat(2, 1).T
    places = n, rows, columns
    for factorize in Dense(*places), SuperLU(*places), Banded(*places, torch.randperm(n)):
        factor = factorize(matrices.flatten(1).repeat(1, 2) / 2)
        assert factor.is_positive.tolist() == [True, False, True]
        assert_close(factor.solve(rhs)[::2], torch.linalg.solve(matrices[::2, :n, :n], rhs[::2]))


def test_a_ring_becomes_a_narrow_band_and_a_star_does_not():
    n = 2000
    i = torch.arange(n)
    assert sparse(n, torch.cat([i, i, i.roll(1)]), torch.cat([i, i.roll(1), i])).width == 3
    assert isinstance(sparse(n, torch.cat([i, i, 0 * i]), torch.cat([i, 0 * i, i])), SuperLU)


def test_levenberg_marquardt_only_descends_where_gauss_newton_runs_away():
    x = Variables("x", Vector(1), torch.tensor([3.0, 0.5]).double().view(2, 1, 1))
    costs = [Residual(torch.atan, x[:])]
    assert solve(costs, GaussNewton(max_iterations=3))[x][0].abs() > 100
    solution = solve(costs, LevenbergMarquardt())
    assert solution[x].abs().max() < 1e-6 and (solution.history.diff() <= 0).all()
    assert solution.iterations[0] > solution.iterations[1] and not solution[x].requires_grad


def test_dogleg_keeps_within_its_radius_and_finds_the_end_of_a_curved_valley():
    def rosenbrock(p):
        return torch.cat([10 * (p[..., 1:] - p[..., :1] ** 2), 1 - p[..., :1]], dim=-1)

    x, path = Variables("x", Vector(2), torch.tensor([[[-1.2, 1.0]], [[3, -2]]]).double()), []
    costs, optimizer = [Residual(rosenbrock, x[:])], Dogleg(radius=0.1)
    solution = solve(costs, optimizer, callback=lambda values, _: path.append(values[x]))
    assert (path[1] - path[0]).norm(dim=-1).flatten().tolist() == pytest.approx([0.1, 0.1])
    assert solution.status == [Status.CONVERGED] * 2 and (solution.history.diff() <= 0).all()
    assert_close(solution[x], torch.ones_like(x.start))


def test_a_search_that_is_cut_short_says_so(ring):
    solution = solve(ring(SE2).costs(), GaussNewton(max_iterations=2, step_size=0.1))
    assert solution.status == [Status.MAX_ITERATIONS] * 2 and solution.history.shape == (2, 3)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_ten_unknowns_and_one_residual_are_named_and_still_satisfied(optimizer, dtype):
    x = Variables("x", Vector(1), torch.zeros(1, 11, 1, dtype=dtype))
    costs = [
        Residual(lambda *x: sum(x) - 5, *(x[i] for i in range(10))),
        Prior(x[10], torch.ones(1, 1, 1)),
    ]
    with pytest.warns(NgpWarning, match=r"under-determined.*x\[0\], x\[1\].* and 4 more"):
        solution = solve(costs, optimizer())
    assert solution.status == [Status.UNDERDETERMINED]
    assert solution.free == [[f"x[{i}]" for i in range(10)]]
    assert solution[x].flatten().tolist() == pytest.approx([0.5] * 10 + [1], abs=1e-4)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("method", ["dense", "sparse"])
def test_an_item_without_an_anchor_and_one_with_nan_leave_the_others_alone(ring, optimizer, method):
    graph, optimizer = ring(SE3, batch=3), optimizer(linear_solver=method)
    expected = solve(graph.costs(), optimizer)
    measured = graph.measured.clone()
    measured[2, 1] = math.nan
    costs = graph.costs(measured.requires_grad_(), anchor=torch.tensor([1.0, 0, 1]).view(3, 1, 1))
    with pytest.warns(NgpWarning, match="under-determined in batch item 1|failed in batch item 2"):
        solution = solve(costs, optimizer)
    assert solution.status == [Status.CONVERGED, Status.UNDERDETERMINED, Status.FAILED]
    assert list(map(len, solution.free)) == [0, 5, 0]
    assert_close(solution[graph.poses][0], expected[graph.poses][0])
    assert_close(solution.cost[1], expected.cost[1])
    assert solution[graph.poses][2].isnan().all()
    solution[graph.poses][0].sum().backward()
    assert measured.grad[0].isfinite().all() and not measured.grad[1].any()


def test_a_float32_chain_of_ten_thousand_is_solved_with_an_anchor_and_named_without():
    torch.manual_seed(0)
    n = 10_000
    line = SE2.from_xy_angle(torch.arange(n)[None, :, None] * torch.tensor([1.0, 0, 0]))
    start = SE2.retract(line, 1e-3 * torch.randn(1, n, 3))

    def solve_chain(fixed):
        poses = Variables("poses", SE2, torch.cat([line[:, :1], start[:, 1:]], 1), fixed=fixed)
        solution = solve([Between(poses[:-1], poses[1:], line[:, 1:2])], GaussNewton())
        return solution[poses], solution.status

    poses, status = solve_chain(fixed=[0])
    assert status == [Status.CONVERGED]
    assert_close(poses, line, atol=1e-3, rtol=0)
    with pytest.warns(NgpWarning, match="under-determined"):
        assert solve_chain(fixed=[])[1] == [Status.UNDERDETERMINED]


def test_a_variable_that_no_cost_reads_is_free():
    x = Variables("x", Vector(2), torch.zeros(1, 2, 2), labels=["seen", "unseen"])
    with pytest.warns(NgpWarning, match=": unseen can move"):
        assert solve([Prior(x[0], torch.ones(1, 1, 2))]).free == [["unseen"]]
