"""The modules inside the rest of PyTorch."""

import copy
import math
import multiprocessing
import sys

import pytest
import torch
from torch import distributed, nn
from torch.testing import assert_close

import ngp
from ngp.compat import nerfacc, tinycudann
from ngp.nn import FusedMLP, HashGrid, SphericalHarmonics, bounded_exp, load_weights
from tests.ops.core.test_operator import Calls

GRID = {"otype": "HashGrid", "n_levels": 2, "log2_hashmap_size": 6, "base_resolution": 3}
SMALL = {"n_neurons": 16, "n_hidden_layers": 1}


class Model(nn.Module):
    """Every kind of differentiable kernel that a user's model may hold, on rays of four points."""

    def __init__(self):
        super().__init__()
        self.density = tinycudann.NetworkWithInputEncoding(3, 1, GRID, SMALL, dtype=torch.float16)
        self.grid = HashGrid(n_levels=2, log2_table_size=6, base_resolution=2, finest_resolution=4)
        self.harmonics, self.color = SphericalHarmonics(2), FusedMLP(12, 3, width=16)
        self.estimator = nerfacc.OccGridEstimator([0, 0, 0, 1, 1, 1], 4)
        self.occupancy = ngp.volume.OccupancyGrid(4)
        nn.init.normal_(self.density.params, std=0.3)

    def forward(self, x):
        n = x.shape[0]
        rays, starts = torch.arange(n) // 4, torch.arange(n) % 4 / 4
        colors = self.color(torch.cat([self.grid(x), self.harmonics(x)], dim=1))
        densities = bounded_exp(self.density(x)[:, 0])
        pixels = nerfacc.rendering(
            starts, starts + 0.25, rays, n // 4, lambda *_: (colors, densities)
        )[0]
        return (pixels - 0.5).square().mean()


def gradients(loss, model):
    return torch.autograd.grad(loss, list(model.parameters()))


def test_autocast_changes_nothing_and_a_scaler_skips_only_true_overflow():
    model, x = Model(), torch.rand(16, 3)
    with torch.autocast("cpu", torch.float16):
        loss = model(x)
    assert loss == model(x)
    optimizer, scaler = (
        torch.optim.SGD(model.parameters(), 0.1),
        torch.amp.GradScaler("cpu", 2.0**26),
    )
    expected, moved = gradients(loss, model), []
    while not any(moved):
        before = copy.deepcopy(model)
        optimizer.zero_grad()
        scaler.scale(model(x)).backward()
        scaler.step(optimizer)
        scaler.update()
        moved.append(not torch.equal(before.density.params, model.density.params))
    assert 1 < len(moved) < 10
    assert_close([p.grad for p in model.parameters()], expected, atol=1e-5, rtol=1e-2)


def test_forward_mode_agrees_with_backward():
    network = tinycudann.NetworkWithInputEncoding(3, 1, GRID, SMALL, dtype=torch.float32)
    nn.init.normal_(network.params, std=0.3)
    x, v = torch.rand(5, 3, requires_grad=True), torch.randn(5, 3)
    expected = (torch.autograd.grad(network(x).sum(), x)[0] * v).sum(1, keepdim=True)
    assert_close(torch.func.jvp(network, (x.detach(),), (v,))[1], expected)


def test_empty_params_get_a_gradient_as_distributed_training_expects():
    encoding = tinycudann.Encoding(3, {"otype": "SphericalHarmonics"})
    assert gradients(encoding(torch.rand(2, 3)).sum(), encoding)[0].shape == (0,)


def test_a_network_compiles_for_any_sizes():
    network, x = FusedMLP(3, 1, width=16), torch.rand(5, 3)
    compiled = torch.compile(network, fullgraph=True, dynamic=True, backend="eager")
    assert_close(compiled(x), network(x))


def test_the_bounded_exp_stays_finite_and_keeps_a_slope():
    x = torch.tensor([0, 12, 100, math.inf, -math.inf], dtype=torch.float16, requires_grad=True)
    y = bounded_exp(x)
    assert_close(y, torch.tensor([0, 12, 15, 15, -math.inf]).exp())
    assert (torch.autograd.grad(y.log()[:3].sum(), x)[0][:3] == 1).all()


def test_a_model_compiles_whole_and_its_weights_load_either_way():
    model, x = Model(), torch.rand(16, 3, requires_grad=True)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert_close(gradients(compiled(x), model), gradients(model(x), model))
    bare = Model()
    load_weights(bare, compiled.state_dict())
    assert bare(x) == model(x)
    load_weights(compiled, (other := Model()).state_dict())
    assert other(x) == model(x)


def test_a_compiled_half_table_keeps_its_float_gradient():
    grid = HashGrid(log2_table_size=4, n_levels=1, dtype=torch.float16)
    (1e-9 * torch.compile(grid, backend="aot_eager")(torch.rand(4, 3))).sum().backward()
    assert grid.table.grad.sum().item() == pytest.approx(16e-9, rel=1e-4)


def test_the_operators_pass_all_of_opcheck():
    model, x = Model(), torch.rand(8, 3, requires_grad=True)
    with Calls() as calls:
        torch.autograd.grad(model(x), x, create_graph=True)[0].sum().backward()
    checked = "grid_encoding", "grid_encoding_d_values", "mlp_double_backward", "scan"
    by_name = {func.name().removeprefix("ngp::"): func for func in calls.arguments}
    for func in map(by_name.get, checked):
        assert set(torch.library.opcheck(func, calls.arguments[func]).values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "LBFGS"])
def test_stock_optimizers_lower_the_loss(name):
    model, x = Model(), torch.rand(16, 3)
    optimizer = getattr(torch.optim, name)(model.parameters(), lr={"SGD": 0.3}.get(name, 0.02))

    def closure():
        optimizer.zero_grad()
        (loss := model(x)).backward()
        return loss.detach()

    losses = [optimizer.step(closure) for _ in range(2 if name == "LBFGS" else 8)]
    assert losses[-1] < 0.8 * losses[0]


def test_deterministic_mode_repeats_every_bit(backend):
    model, x = Model(), 0.5 + 1e-3 * torch.rand(4096, 3)
    # The public switch would import torch's compiler.
    torch._C._set_deterministic_algorithms(True)
    try:
        first, second = (gradients(model(x), model) for _ in range(2))
    finally:
        torch._C._set_deterministic_algorithms(False)
    assert_close(first, second, rtol=0, atol=0)
    assert all(gradient.abs().sum() > 0 for gradient in first)


def train_as(rank, folder, model, batches):
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
    torch.manual_seed(rank)
    distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    wrapped = nn.parallel.DistributedDataParallel(model)
    for _ in range(2):
        model.estimator._update(0, lambda points: points[:, 0].square() / 50)
        model.occupancy.update(lambda points: 4 * points[:, 0].square())
        model.zero_grad()
        wrapped(batches[rank]).backward()
    torch.save((wrapped.state_dict(), [p.grad for p in model.parameters()]), folder / f"{rank}.pt")


@pytest.mark.skipif(sys.platform != "linux", reason="forks after torch has started")
def test_two_processes_share_gradients_and_occupancy(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    model, batches = Model(), torch.rand(2, 16, 3)
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=train_as, args=(k, tmp_path, model, batches)) for k in range(2)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(timeout=120)
        process.kill()
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert_close(first, second, rtol=0, atol=0)
    assert_close(first[1], gradients(model(batches.view(32, 3)), model), atol=1e-5, rtol=1e-2)
    load_weights(model, first[0])
    assert 0 < model.estimator.binaries.sum() < 64


def test_a_gpu_leaves_its_atomics_alone_in_deterministic_mode(gpu, monkeypatch):
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    monkeypatch.setattr(ngp.cuda.launch, "launch", pytest.fail)
    assert FusedMLP(12, 3).to(gpu)(torch.rand(4, 12, device=gpu)).shape == (4, 3)


def test_the_last_of_very_many_rows_is_right():
    mlp, x = FusedMLP(1, 1, width=16, n_hidden_layers=0), torch.rand(65536 * 128 + 1, 1)
    with torch.no_grad():
        assert mlp(x)[-1] == mlp(x[-1]) != 0
