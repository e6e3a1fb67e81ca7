import copy
import math
import pickle
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from ngp import InputError, NgpWarning
from ngp.compat import theseus as th

EXAMPLE = Path(__file__).parents[2] / "scripts" / "examples" / "learn_odometry.py"
Status = th.NonlinearOptimizerStatus

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def example(installed):
    return runpy.run_path(EXAMPLE)


def objective_of(*costs):
    objective = th.Objective()
    for cost in costs:
        objective.add(cost)
    return objective


def test_a_network_learns_odometry_through_the_solve(example):
    losses = example["fit"](n_epochs=20, batch=8, n_poses=5)
    assert losses[-1] < losses[0] / 10


@pytest.mark.parametrize("mode", ["unroll", "IMPLICIT", th.BackwardMode.TRUNCATED])
@pytest.mark.parametrize("passed_back", [False, True])
def test_gradients_arrive_every_epoch_and_no_variable_keeps_a_graph(example, mode, passed_back):
    layer, solution = example["chain"](3, th.CholmodSparseSolver), {}
    motion = torch.tensor([[1.0, 0, 0.3]] * 2, requires_grad=True)
    for _ in range(2):
        inputs = {"odometry_0": th.SE2(motion), "odometry_1": th.SE2(motion).tensor}
        options = {"backward_mode": mode, "backward_num_iterations": 2}
        solution, _ = layer(inputs | solution if passed_back else inputs, options)
        assert all(not v.tensor.requires_grad for v in layer.objective.variables())
        assert torch.autograd.grad(solution["pose_2"].sum(), motion)[0].abs().min() > 0
        assert torch.equal(layer.objective.get_optim_var("pose_2").tensor, solution["pose_2"])


def test_ten_steps_of_a_tenth_go_65_percent_of_the_way_and_are_unrolled_by_default():
    x, target = th.Vector(1, name="x"), torch.ones(1, 1, requires_grad=True)
    objective = objective_of(th.Difference(x, th.Vector(tensor=target), th.ScaleCostWeight(2.0)))
    assert objective.error_metric().tolist() == [2]
    layer = th.TheseusLayer(th.GaussNewton(objective, max_iterations=10, step_size=0.1))
    start = torch.zeros(1, 1, requires_grad=True)
    tracking = {f"track_{key}": True for key in ("best_solution", "err_history", "state_history")}
    solution, info = layer({"x": start}, tracking)
    solution["x"].backward()
    left = 0.9 ** torch.arange(11.0)[None]
    assert_close((start.grad, target.grad), (left[:, 10:], 1 - left[:, 10:]))
    assert_close(info.err_history, 2 * left**2)
    assert_close(info.state_history["x"], 1 - left[None])
    assert_close(info.best_solution, solution)
    assert_close((info.best_err, info.last_err), (objective.error_metric(),) * 2)
    assert list(info.status) == [Status.MAX_ITERATIONS]
    assert (info.best_iter.item(), info.converged_iter.item()) == (9, -1)


def test_errors_come_in_the_order_of_the_costs_across_groups_and_weights():
    pose = th.SE3(torch.tensor([[1.0, 2, 3, 1, 0, 0, 0]]), name="pose")
    turn = th.SO3(torch.tensor([[math.cos(0.25), 0, 0, math.sin(0.25)]]))
    objective = objective_of(
        th.Difference(pose, th.SE3(), th.ScaleCostWeight(torch.tensor([[1.0], [2.0]]))),
        th.Local(turn, th.SO3(), th.DiagonalCostWeight([1.0, 1.0, 4.0])),
        th.Between(pose, th.SE3(), th.SE3(), th.ScaleCostWeight(torch.ones(1, 1))),
    )
    expected = torch.tensor([2.0, 4, 6, 0, 0, 0, 0, 0, 2, -1, -2, -3, 0, 0, 0])
    assert_close(objective.error()[1], expected)
    assert objective.error_metric({"pose": th.SE3()}).tolist() == pytest.approx([2, 2])
    assert_close(objective.error()[1], expected)


@pytest.mark.parametrize("loss", [th.HuberLoss, th.WelschLoss])
@pytest.mark.parametrize("vectorize", [True, False])
def test_a_robust_line_is_fitted_through_a_function_of_the_users(loss, vectorize):
    def miss(optim_vars, aux_vars):
        (line,), (x, y) = optim_vars, aux_vars
        return line[:, :1] * x.tensor + line[:, 1:] - y.tensor

    line, objective = th.Vector(2, name="line"), th.Objective()
    log_radius = th.Variable(torch.tensor([[math.log(4.0)]]))
    slopes = torch.tensor([[0.5], [-0.5]], requires_grad=True)
    for k, x in enumerate(torch.linspace(-1, 1, 5).view(5, 1, 1)):
        aux_vars = th.Variable(x), th.Variable(slopes * x + 1 + 50 * (k == 2))
        cost = th.AutoDiffCostFunction([line], miss, 1, aux_vars=aux_vars)
        objective.add(th.RobustCostFunction(cost, loss, log_radius))
    layer = th.TheseusLayer(th.LevenbergMarquardt(objective), vectorize=vectorize)
    solution, info = layer(optimizer_kwargs={"adaptive_damping": True, "backward_mode": "implicit"})
    intercept = 1.5 if loss is th.HuberLoss else 1  # Huber's outlier pulls with its radius, 2.
    assert_close(
        solution["line"], torch.tensor([[0.5, intercept], [-0.5, intercept]]), atol=1e-3, rtol=0
    )
    assert_close(torch.autograd.grad(solution["line"].sum(), slopes)[0], torch.ones(2, 1))
    assert_close(info.last_err, objective.error_metric())
    assert list(info.status) == [Status.CONVERGED] * 2


@pytest.mark.parametrize("shape", [(), (3,)], ids=["whole", "slice"])
def test_a_weight_that_is_a_parameter_learns_in_every_epoch(shape):
    x, trust = th.Vector(1, name="x"), torch.nn.Parameter(torch.ones(shape))
    weight = th.ScaleCostWeight(trust[1] if shape else trust)
    objective = objective_of(
        th.Difference(x, th.Vector(1), th.ScaleCostWeight(1.0)),
        th.Difference(x, th.Vector(tensor=torch.ones(1)), weight),
    )
    layer = th.TheseusLayer(th.GaussNewton(objective))
    for w in 1, 2:
        with torch.no_grad():
            trust.fill_(w)
        (gradient,) = torch.autograd.grad(layer()[0]["x"], trust)
        assert gradient.sum().item() == pytest.approx(2 * w / (1 + w * w) ** 2)


@pytest.mark.parametrize("kind", [th.SO2, th.SE2, th.SO3, th.SE3, th.Point2])
def test_a_layer_can_be_copied_and_pickled(kind):
    target = kind.exp_map(torch.full((1, kind().dof()), 0.3))
    cost = th.Difference(kind(name="x"), target, th.ScaleCostWeight(1.0))
    layer = th.TheseusLayer(th.GaussNewton(objective_of(cost)))
    for twin in copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        assert_close(twin()[0]["x"], target.tensor)


def test_a_chain_without_an_anchor_names_its_poses():
    a, b = th.SE2(name="a"), th.SE2(name="b")
    objective = objective_of(th.Between(a, b, th.SE2(torch.ones(1, 3)), th.ScaleCostWeight(1.0)))
    with pytest.warns(NgpWarning, match="a, b can move"):
        info = th.GaussNewton(objective).optimize()
    assert list(info.status) == [Status.FAIL] and objective.error_metric() < 1e-10


def test_nan_in_one_call_does_not_spoil_the_next(example):
    layer = example["chain"](2)
    with pytest.warns(NgpWarning, match="failed in batch item 0"):
        assert layer({"odometry_0": torch.full([1, 4], math.nan)})[0]["pose_1"].isnan().all()
    assert layer({"odometry_0": th.SE2()})[0]["pose_1"].isfinite().all()


def test_mistakes_are_explained(example):
    layer, both_layouts = example["chain"](2), r"(?=.*x, y, cos, sin)(?=.*x_y_theta)"
    for mistake, message in [
        (lambda: layer({"odometry_0": torch.zeros(5, 3)}), both_layouts + r"odometry_0.*\[5, 3\]"),
        (lambda: th.SE2(tensor=torch.zeros(5, 3)), both_layouts),
        (lambda: th.SE2(torch.zeros(5, 4)), both_layouts),
        (lambda: layer({}, {"backward_mode": "dlm"}), "unroll, implicit, truncated, got 'dlm'"),
        (lambda: layer({}, {"backward_mode": "truncated"}), "needs backward_num_iterations"),
        (lambda: th.Between(th.SE2(), th.SE3(), th.SE2(), None), "SE2, SE3, SE2"),
        (
            lambda: objective_of(
                th.Local(th.SE2(name="a"), th.SE2(name="a"), th.ScaleCostWeight(1.0))
            ),
            "Two variables are called 'a'",
        ),
        (
            lambda: layer({"pose_0": th.SE2(torch.ones(2, 3)), "origin": th.SE2(torch.ones(3, 3))}),
            "2 for 'pose_0' and 3 for 'origin'",
        ),
    ]:
        with pytest.raises(InputError, match=message):
            mistake()
    with pytest.warns(NgpWarning, match="No variable is called 'odometry_9'"):
        layer.objective.update({"odometry_9": th.SE2()})


def test_a_script_runs_unchanged_with_its_arguments_and_neighbours(tmp_path):
    (tmp_path / "neighbour.py").write_text("from theseus import SE2")
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, neighbour\n"
        "print(__name__, neighbour.SE2.__module__, sys.argv[1:], 'scipy' in sys.modules)"
    )
    command = [sys.executable, "-m", "ngp.compat", script, "--flag"]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert printed == "__main__ ngp.compat.theseus.variables ['--flag'] False\n"
