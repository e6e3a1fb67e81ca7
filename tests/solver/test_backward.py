import gc
import os
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from ngp import InputError, StaleGraphError, TrainingError
from ngp.solver import (
    SE2,
    SE3,
    Between,
    Cauchy,
    Dogleg,
    GaussNewton,
    LevenbergMarquardt,
    Prior,
    Residual,
    Variables,
    Vector,
    solve,
)

pytestmark = pytest.mark.filterwarnings("error", "ignore:The solve failed", "ignore:The problem")

NEVER_STOP = {"abs_tolerance": 0, "rel_tolerance": 0}
MODES = [
    {"backward": "implicit"},
    {"backward": "unroll"},
    {"backward": "truncated", "backward_iterations": 3},
]


def gradcheck(function, *inputs):
    inputs = [x.clone().requires_grad_() for x in inputs]
    return torch.autograd.gradcheck(function, inputs, fast_mode=True, atol=1e-7, rtol=1e-5)


def relative_error(found, expected):
    return (found - expected).norm() / expected.norm()


@pytest.mark.parametrize(("name", "group"), [("se2_ring_12", SE2), ("se3_loops_20_batch2", SE3)])
@pytest.mark.parametrize("method", ["dense", "sparse"])
def test_theseus_recorded_solutions_and_the_exact_gradients(name, group, method):
    file = Path(os.environ.get("NGP_TEST_DATA", "")) / "oracle" / "solve" / f"{name}.npz"
    if not file.is_file():
        pytest.skip("needs recorded answers: set NGP_TEST_DATA to the folder that holds oracle/")
    data = {key: torch.from_numpy(x) for key, x in np.load(file).items() if key != "settings"}
    leaves = {
        "measurements_tangent": torch.zeros_like(data["edge_weights"]).requires_grad_(),
        "edge_weights": data["edge_weights"].requires_grad_(),
        "prior_tangent": torch.zeros_like(data["prior_weight"]).requires_grad_(),
    }
    poses, (i, j) = Variables("poses", group, data["initial_poses"]), data["edges"].T
    measured = group.retract(data["measurements"], leaves["measurements_tangent"])
    prior = group.retract(data["prior_pose"], leaves["prior_tangent"])
    costs = [
        Between(poses[i], poses[j], measured, weight=leaves["edge_weights"]),
        Prior(poses[data["prior_index"]], prior[:, None], weight=data["prior_weight"][:, None]),
    ]

    one_step = solve(costs, GaussNewton(max_iterations=1, linear_solver=method))
    solution = solve(costs, GaussNewton(max_iterations=40, linear_solver=method, **NEVER_STOP))
    assert_close(one_step[poses], data["poses_after_one_step"], atol=1e-6, rtol=0)
    assert_close(solution[poses], data["solution"], atol=1e-6, rtol=0)
    assert_close(solution.history[:, 0], data["initial_objective"])
    assert_close(solution.cost, data["final_objective"])
    (solution[poses] * data["loss_weights"]).sum().backward()
    for key, leaf in leaves.items():
        assert relative_error(leaf.grad, data[f"exact_grad_{key}"]) < 1e-4


@pytest.mark.parametrize(
    ("backward", "optimizer"),
    [
        ("implicit", GaussNewton(max_iterations=25, **NEVER_STOP)),
        ("unroll", GaussNewton(max_iterations=3, step_size=0.3, linear_solver="sparse")),
        ("unroll", LevenbergMarquardt(max_iterations=3, damping=0.5)),
        ("unroll", Dogleg(max_iterations=3, radius=0.1)),
    ],
)
def test_gradients_match_finite_differences(ring, backward, optimizer):
    graph = ring(SE2)

    def solved(offsets, weight, radius, moves):
        poses = Variables("poses", SE2, SE2.retract(graph.poses.start, moves), fixed=[3])
        measured = SE2.retract(graph.measured, offsets)
        costs = graph.costs(measured, poses, weight=weight, loss=Cauchy(radius))
        return solve(costs, optimizer, backward=backward, detach_start=False)[poses]

    weight = torch.eye(3) + 0.2 * torch.randn(1, 6, 3, 3)
    inputs = torch.zeros(2, 6, 3), weight, torch.tensor(0.6), torch.zeros(2, 5, 3)
    assert gradcheck(solved, *(x.double() for x in inputs))


def test_truncated_gradients_approach_the_implicit_ones(ring):
    graph = ring(SE3)

    def gradient(**mode):
        offsets = torch.zeros(2, 6, 6, dtype=torch.float64, requires_grad=True)
        costs = graph.costs(SE3.retract(graph.measured, offsets))
        return torch.autograd.grad(solve(costs, **mode)[graph.poses].sum(), offsets)[0]

    exact = gradient()
    one, many = (gradient(backward="truncated", backward_iterations=n) for n in (1, 8))
    assert relative_error(many, exact) < 1e-5 < relative_error(one, exact) < 0.2


def test_implicit_backward_saves_the_same_for_any_number_of_iterations(ring):
    graph = ring(SE2)

    def n_saved(n_steps, backward):
        sizes = []
        optimizer = GaussNewton(max_iterations=n_steps, **NEVER_STOP)
        with torch.autograd.graph.saved_tensors_hooks(
            lambda x: sizes.append(x.numel()) or x, lambda x: x
        ):
            solve(graph.costs(graph.measured.requires_grad_()), optimizer, backward=backward)
        return sum(sizes)

    assert n_saved(3, "implicit") == n_saved(12, "implicit") > 0
    assert n_saved(12, "unroll") > 3 * n_saved(3, "unroll")


@pytest.mark.parametrize("mode", MODES, ids=lambda mode: mode["backward"])
def test_a_solution_can_start_the_next_solve_and_no_graph_outlives_it(ring, mode):
    graph = ring(SE2)
    leaf, start = graph.measured.requires_grad_(), graph.poses.start
    for _ in range(2):
        poses, measured = Variables("poses", SE2, start), leaf * torch.ones_like(leaf)
        start = solve(graph.costs(measured, poses), **mode)[poses]
        assert torch.autograd.grad(start.sum(), leaf)[0].abs().sum() > 0
    with pytest.raises(RuntimeError, match="a second time|an earlier backward"):
        start.sum().backward()

    gc.disable()
    try:
        solution = solve(graph.costs(measured), **mode)
        alive = weakref.ref(measured)
        del measured, solution, start, poses
        assert alive() is None
    finally:
        gc.enable()


def test_a_second_backward_and_a_second_derivative_are_refused_by_name():
    x, target = Variables("x", Vector(1), torch.zeros(1, 1, 1).double()), torch.ones(1, 1, 1)
    target.requires_grad_()
    with pytest.raises(InputError, match="least-squares solve.*no second derivative"):
        torch.autograd.grad(solve([Prior(x[:], target)])[x], target, create_graph=True)
    node = solve([Prior(x[:], target)])[x].grad_fn
    while "TrackRoot" not in node.name():
        node = next(child for child, _ in node.next_functions if child is not None)
    edge = torch.autograd.graph.GradientEdge(node, 0)
    torch.autograd.backward([edge], [torch.ones(1, 1).double()])
    with pytest.raises(StaleGraphError, match="least-squares solve run at .*test_backward.py"):
        torch.autograd.backward([edge], [torch.ones(1, 1).double()])


def scalars(*starts):
    return Variables("x", Vector(1), torch.tensor(starts).double().view(-1, 1, 1))


@pytest.mark.parametrize(
    ("function", "starts", "optimizer"),
    [
        (lambda x, a: (a * x).exp() - 2, [80.0, 1.0], LevenbergMarquardt(max_iterations=12)),
        (lambda x, a: (a * x).exp() - 2, [3.0], GaussNewton(rel_tolerance=0.9)),
        (lambda x, a: 1e-9 * ((a * x).exp() - 2), [3.0], GaussNewton()),
        (lambda x, a: x - a, [0.0], GaussNewton(max_iterations=5, step_size=0.1)),
        (lambda x, a: torch.cat([x + 1 - a, x * x - 2], -1), [0.0], GaussNewton(max_iterations=1)),
    ],
    ids=["far", "loose tolerance", "tiny cost", "short steps", "maximum"],
)
def test_a_search_that_ends_at_no_minimum_gets_the_gradient_of_its_result(
    function, starts, optimizer
):
    x = scalars(*starts)

    def solved(a):
        return solve([Residual(lambda x: function(x, a), x[:])], optimizer)[x]

    assert gradcheck(solved, torch.tensor(1.0).double())


def test_one_minimum_of_many_gets_the_gradient_of_the_one_returned():
    x = Variables("x", Vector(2), torch.tensor([[[1.0, 3.0]]]).double())

    def solved(area):
        return solve([Residual(lambda x: x[..., :1] * x[..., 1:] ** 2 - area, x[:])])[x]

    area = torch.tensor(1.0, dtype=torch.float64, requires_grad=True)
    numeric = (solved(area + 1e-3) - solved(area - 1e-3))[0, 0, 0] / 2e-3
    assert_close(torch.autograd.grad(solved(area)[0, 0, 0], area)[0], numeric, rtol=1e-3, atol=0)


def test_a_last_full_step_that_falls_short_is_differentiated_alone():
    x, square = scalars(1.0), torch.tensor(4.0, dtype=torch.float64, requires_grad=True)
    optimizer = GaussNewton(max_iterations=2, finish_with_full_step=True)
    solve([Residual(lambda x: x * x - square, x[:])], optimizer)[x].backward()
    assert square.grad.item() == pytest.approx(1 / (2 * 2.5))  # Newton's step from 2.5


@pytest.mark.parametrize("mode", MODES, ids=lambda mode: mode["backward"])
@pytest.mark.parametrize("fault", ["nan", "inf", "start", "closure", "root of zero"])
def test_a_failed_item_leaves_shared_gradients_to_the_others(mode, fault):
    torch.manual_seed(0)
    network = torch.nn.Linear(2, 3).double()
    readings, gains = torch.rand(3, 2, 2).double(), torch.ones(3, 1, 1).double()
    start = torch.zeros(3, 2, 3).double()
    where, what = {
        "nan": (readings, np.nan),
        "inf": (readings, np.inf),
        "start": (start, np.nan),
        "closure": (gains, np.nan),
        "root of zero": (gains, 0),
    }[fault]
    where[2] = what
    weight, radius, scale, anchor = (torch.ones(n).double().requires_grad_() for n in (3, (), 1, 3))

    def gradients(n):
        angles = torch.cat([anchor.expand(n, 1, 3), start[:n]], dim=1)
        poses = Variables("poses", SE2, SE2.from_xy_angle(angles), fixed=[0])
        odometry = SE2.from_xy_angle(network(readings[:n]))
        costs = [
            Between(poses[:-1], poses[1:], odometry, weight=weight, loss=Cauchy(radius)),
            Residual(lambda p: 0.1 * (scale * gains[:n] * (1 + p * p)).sqrt(), poses[2]),
        ]
        solution = solve(costs, LevenbergMarquardt(rel_tolerance=1e-13), **mode)
        assert solution[poses][2:].isnan().all()
        shared = [weight, radius, scale, anchor, *network.parameters()]
        return torch.autograd.grad(solution[poses].square()[:2].sum(), shared)

    assert_close(gradients(3), gradients(2))


def test_a_nan_that_cannot_be_kept_out_stops_backward():
    x, shared = scalars(0.0, 0.0), torch.tensor(1.0, requires_grad=True)
    divisors = torch.tensor([1.0, 0.0]).view(2, 1, 1)
    solution = solve([Residual(lambda x: x - shared / divisors, x[:])])
    with pytest.raises(TrainingError, match="has failed, and makes a gradient NaN"):
        solution[x][0].backward()


@pytest.mark.parametrize("axis", [0, 1])
def test_a_function_that_mixes_terms_or_items_is_refused(axis):
    x = Variables("x", Vector(1), torch.rand(2, 2, 1))
    with pytest.raises(InputError, match="mixes terms or batch items"):
        solve([Residual(lambda x: 2 * x - x.roll(1, axis), x[:])])
