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
def test_gradients_arrive_every_epoch_from_a_warm_start(example, mode, passed_back):
    layer, solution = example["chain"](3, th.CholmodSparseSolver), {}
    motion = torch.tensor([[1.0, 0, 0.3]] * 2, requires_grad=True)
    for _ in range(2):
        inputs = {"odometry_0": th.SE2(motion), "odometry_1": th.SE2(motion).tensor}
        options = {"backward_mode": mode, "backward_num_iterations": 2}
        solution, _ = layer(inputs | solution if passed_back else inputs, options)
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


def two_pulls():
    """x between "a" and "b", whose minimum costs (a - b)^2 / 4."""
    x, weight = th.Vector(1, name="x"), th.ScaleCostWeight(1.0)
    return objective_of(*(th.Difference(x, th.Vector(1, name=name), weight) for name in "ab"))


@pytest.mark.parametrize("through_layer", [True, False])
def test_errors_and_variables_have_gradients_after_every_solve(through_layer):
    objective, p = two_pulls(), torch.ones(1, 1, requires_grad=True)
    optimizer, x = th.GaussNewton(objective), objective.get_optim_var("x")
    for _ in range(2):
        objective.update({"a": (2 * p).square()})
        th.TheseusLayer(optimizer)() if through_layer else optimizer.optimize()
        copied = copy.deepcopy(objective)
        loss = (
            objective.error_metric()
            + copied.error_metric()
            + x.tensor
            + next(iter(objective)).error()
        )
        assert torch.autograd.grad(loss, p)[0].item() == pytest.approx(32)  # of 8 p^4
        objective.to(torch.float32)


def test_an_input_that_is_not_passed_again_has_its_gradient_or_backward_raises():
    layer, p = th.TheseusLayer(th.GaussNewton(two_pulls())), torch.ones(1, 1, requires_grad=True)
    layer({"a": p.square()})
    assert torch.autograd.grad(layer({"x": torch.zeros(1, 1)})[0]["x"], p)[0].item() == 1
    with pytest.raises(RuntimeError, match="a second time|an earlier backward"):
        layer()[0]["x"].backward()


def test_the_implicit_gradient_of_one_step_is_that_steps():
    square, x = torch.tensor([[4.0]], requires_grad=True), th.Vector(tensor=torch.ones(1))
    cost = th.AutoDiffCostFunction([x], lambda optim_vars, **_: optim_vars[0][:] ** 2 - square, 1)
    th.GaussNewton(objective_of(cost), max_iterations=1).optimize(backward_mode="implicit")
    assert torch.autograd.grad(x.tensor, square)[0].item() == 0.5


@pytest.mark.parametrize("mode", ["unroll", "truncated"])
def test_tensors_as_settings_and_in_lists_get_gradients(mode):
    w, damping, share = (torch.tensor(value, requires_grad=True) for value in (2.0, 3.0, 0.5))
    x = th.Vector(2)
    cost = th.Local(x, th.Vector(tensor=torch.ones(2)), th.DiagonalCostWeight([w, 1.0]))
    optimizer = th.LevenbergMarquardt(objective_of(cost), max_iterations=1, step_size=share)
    optimizer.optimize(damping=damping, backward_mode=mode, backward_num_iterations=1)
    expected = share * w**2 / (w**2 + damping)
    assert_close(*(torch.autograd.grad(y, (w, damping, share)) for y in (x[0, 0], expected)))


class Range(th.CostFunction):
    """The distance of a pose from a beacon, less the one measured."""

    def __init__(self, pose, beacon, distance, weight):
        super().__init__(weight)
        self.pose, self.beacon, self.distance = pose, beacon, distance
        self.register_optim_vars(["pose"])
        self.register_aux_var("beacon")

    def dim(self):
        return 1

    def error(self):
        return (self.pose.xy() - self.beacon).norm(dim=1, keepdim=True) - self.distance

    def jacobians(self):
        by_pose = []
        offset = (self.pose.xy(by_pose) - self.beacon).tensor
        return [torch.nn.functional.normalize(offset)[:, None] @ by_pose[0]], self.error()


@pytest.mark.parametrize("mode", ["unroll", "implicit"])
@pytest.mark.parametrize("optimizer", [th.GaussNewton, th.Dogleg])
def test_a_cost_with_its_own_jacobians_is_solved_like_one_with_autograds(mode, optimizer):
    def results(kind):
        beacons = torch.tensor([[0.0, 0], [4, 0], [0, 4]], dtype=torch.float64, requires_grad=True)
        pose, weight = th.SE2(torch.ones(2, 3).double()), th.ScaleCostWeight(2.0)
        costs = [
            kind(pose, th.Point2(b), d, weight) for b, d in zip(beacons, (2, 3, 3.1), strict=True)
        ]
        costs[2] = th.RobustCostFunction(costs[2], th.HuberLoss, th.as_variable(-6.0))
        prior = th.Local(pose, th.SE2(dtype=torch.float64), th.ScaleCostWeight(0.1))
        optimizer(objective_of(*costs, prior), max_iterations=6).optimize(backward_mode=mode)
        return pose.tensor, torch.autograd.grad(pose.tensor.sum(), beacons)[0]

    class Automatic(th.AutoDiffCostFunction):
        def __init__(self, pose, beacon, distance, weight):
            def miss(optim_vars, aux_vars):
                return Range(*optim_vars, *aux_vars, distance, weight).error()

            super().__init__([pose], miss, 1, weight, [beacon])

    assert_close(results(Range), results(Automatic))


def test_what_a_program_overrides_or_sets_later_is_honoured():
    class Steep(th.Local):
        def jacobians(self):
            (jacobian,), error = super().jacobians()
            return [4 * jacobian], error

    class Shifted(th.Local):
        def error(self):
            return super().error() - 1

    class Squared(th.ScaleCostWeight):
        def weight_error(self, error):
            return super().weight_error(super().weight_error(error))

    class Flat(th.HuberLoss):
        @staticmethod
        def _linearize_impl(x, radius):
            return torch.full_like(x, 3)

    def solved(make, change=lambda cost, optimizer: None):
        """One step from 0, between the cost's target of 1 and a prior at 0."""
        x = th.Vector(1)
        cost = make(x, th.Vector(tensor=torch.ones(1)), th.ScaleCostWeight(1.0))
        objective = objective_of(cost, th.Local(x, th.Vector(1), th.ScaleCostWeight(1.0)))
        optimizer = th.GaussNewton(objective, max_iterations=1)
        change(cost, optimizer)
        return pytest.approx(th.TheseusLayer(optimizer)()[0][x.name].item())

    assert solved(Steep) == 4 / 17
    assert solved(Shifted) == 1
    assert solved(lambda *a: th.RobustCostFunction(th.Local(*a), Flat, th.Vector(1))) == 3 / 4
    assert solved(th.Local, lambda cost, _: setattr(cost, "weight", Squared(2.0))) == 16 / 17
    assert solved(th.Local, lambda cost, _: setattr(cost, "target", th.Vector(1))) == 0
    assert (
        solved(th.Local, lambda _, optimizer: setattr(optimizer.params, "step_size", 0.5)) == 1 / 4
    )


def test_what_cannot_be_honoured_is_refused_by_name():
    class Cautious(th.GaussNewton):
        def compute_delta(self): ...

    for mistake, message in [
        (lambda: Cautious(two_pulls()).optimize(), "Cautious overrides compute_delta"),
        (lambda: th.Dogleg(two_pulls()).optimize(end_iter_callback=print), "end_iter_callback"),
        (lambda: th.SO2(tensor=torch.ones(1, 2), strict_checks=True), "not valid for SO2"),
    ]:
        with pytest.raises(InputError, match=message):
            mistake()


def test_a_manifold_of_the_programs_is_solved_on():
    class Sphere(th.Manifold):
        @staticmethod
        def _init_tensor():
            return torch.tensor([[0.0, 0, 1]])

        def dof(self):
            return 2

        def _retract_impl(self, delta):
            first = torch.nn.functional.normalize(self.tensor.cross(torch.eye(3)[:1], dim=1))
            moved = self.tensor + delta[:, :1] * first + delta[:, 1:] * self.tensor.cross(first, 1)
            return Sphere(tensor=torch.nn.functional.normalize(moved))

    x, target = Sphere(), torch.tensor([[0.3, 0.6, 0.9]], requires_grad=True)
    cost = th.AutoDiffCostFunction([x], lambda optim_vars, **_: optim_vars[0].tensor - target, 3)
    th.GaussNewton(objective_of(cost)).optimize(backward_mode="implicit")
    nearest = target / target.norm()
    assert_close(x.tensor, nearest, atol=1e-4, rtol=0)
    gradients = (torch.autograd.grad(y[0, 0], target) for y in (x.tensor, nearest))
    assert_close(*gradients, atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", [th.SO2, th.SE2, th.SO3, th.SE3, th.Point3])
def test_random_elements_are_on_their_group_and_jacobians_are_the_closed_forms(kind):
    a, b, c = (draw(3, dtype=torch.float64) for draw in (kind.rand, kind.randn, kind.rand))
    assert_close(a.group.normalize(b.tensor), b.tensor)
    a.compose(b, found := [])
    assert_close(found, [b.inverse().adjoint(), torch.eye(a.dof()).double().expand(3, -1, -1)])
    jacobians, error = th.eb.Between(a, b, c, th.ScaleCostWeight(5.0)).jacobians()
    residual, by_b = a.group.log_with_jacobian(c.between(a.between(b)).tensor)
    assert_close((error, jacobians), (residual, [-by_b @ b.between(a).adjoint(), by_b]))


def test_a_tensor_off_its_group_becomes_the_nearest_element():
    rotation = th.SO3.rand(1, dtype=torch.float64).tensor
    with pytest.warns(NgpWarning, match="has been normalized"):
        assert_close(
            th.SE2(tensor=torch.tensor([[1.0, 2, 3, 4]]))[0], torch.tensor([1, 2, 0.6, 0.8])
        )
        assert_close(th.SO3(tensor=rotation * torch.tensor([3, 2, -1])).tensor, rotation)
    assert torch.autograd.gradcheck(th.SO3.normalize, (2 * rotation).requires_grad_())


def test_a_linear_problem_takes_one_step_and_its_samples_have_its_covariance():
    torch.manual_seed(0)
    layer = th.TheseusLayer(th.LinearOptimizer(two_pulls(), th.LUDenseSolver))
    values, info = layer({"a": torch.full((1, 1), 6.0)})
    assert values["x"].item() == pytest.approx(3) and list(info.status) == [Status.CONVERGED]
    samples = layer.compute_samples(layer.optimizer.linear_solver, n_samples=2000, temperature=4)
    assert_close(torch.var_mean(samples), (torch.tensor(2.0), torch.tensor(3.0)), rtol=0.1, atol=0)


def test_a_script_runs_unchanged_with_its_arguments_and_neighbours(tmp_path):
    (tmp_path / "neighbour.py").write_text("from theseus import SE2")
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, neighbour\n"
        "print(__name__, neighbour.SE2.__module__, sys.argv[1:], 'scipy' in sys.modules)"
    )
    command = [sys.executable, "-m", "ngp.compat", script, "--flag"]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert printed == "__main__ ngp.compat.theseus.geometry ['--flag'] False\n"
