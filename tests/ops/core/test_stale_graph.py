import gc
import inspect
import weakref

import pytest
import torch
from torch.testing import assert_close

import ngp
from ngp.nn import FusedMLP, HashGrid, SparseAdam, SphericalHarmonics
from ngp.volume import OccupancyGrid, composite, march


@pytest.fixture(
    params=["hash grid", "fused MLP", "spherical harmonics", "compositing", "radiance field"]
)
def operation(request, random_field, random_rays):
    """A title, and a function that gives an operation's own output and a leaf it depends on."""
    origins, directions, _ = random_rays(9)
    x = torch.rand(9, 3, requires_grad=True)
    samples = march(origins, directions, OccupancyGrid(4), step=0.5)
    colors = torch.rand(len(samples.arcs), 3, requires_grad=True)
    grid, mlp, field = HashGrid(log2_table_size=6), FusedMLP(3, 3), random_field()
    return request.param, {
        "hash grid": lambda: (grid(x), grid.table),
        "fused MLP": lambda: (mlp(x), mlp.weights),
        "spherical harmonics": lambda: (SphericalHarmonics()(x), x),
        "compositing": lambda: (composite(samples, samples.lengths, colors).color, colors),
        "radiance field": lambda: (field(origins, directions).color, field.ray_mlp.weights),
    }[request.param]


def test_a_second_backward_names_the_operation_the_line_and_the_fix(backend, operation):
    title, run = operation
    output, _ = run()
    output.sum().backward()
    with pytest.raises(ngp.StaleGraphError) as caught:
        output.sum().backward()
    message = str(caught.value)
    assert isinstance(caught.value, RuntimeError)
    assert title in message
    assert f"{__file__}:{inspect.getsourcelines(run)[1]}" in message
    assert "recompute" in message and ".detach()" in message
    assert "retain_graph" not in message


def test_an_explicit_retain_graph_is_honoured(backend, operation):
    output, leaf = operation[1]()
    first = torch.autograd.grad(output.sum(), leaf, retain_graph=True)
    slack = 1e-5 if output.is_cuda else 0  # Atomics add in any order.
    assert_close(torch.autograd.grad(output.sum(), leaf), first, atol=slack, rtol=slack)


def test_no_graph_survives_an_optimizer_step(backend, operation):
    output, leaf = operation[1]()
    output.sum().backward(retain_graph=True)
    SparseAdam([leaf]).step()
    with pytest.raises(ngp.StaleGraphError, match="optimizer step"):
        output.sum().backward()


def test_backward_frees_the_workspace(random_field, random_rays):
    color = random_field()(*random_rays(9)[:2]).color
    pages = weakref.ref(color.grad_fn.saved_tensors[-1])
    color.sum().backward()
    gc.collect()
    assert pages() is None
    assert not any(isinstance(value, torch.Tensor) for value in vars(color.grad_fn).values())


class CachedBox:
    """Two batches through a bounding box that was computed once from learned vertices."""

    def __init__(self):
        self.vertices = torch.randn(17, 3, requires_grad=True)
        self.low = self.vertices.min(dim=0).values
        self.grid = HashGrid(log2_table_size=6)
        self.loss().backward()

    def loss(self):
        return self.grid((torch.rand(5, 3) - self.low) / 8).square().mean()


def test_explaining_finds_the_kept_tensor_before_and_after_torch_raises():
    loss = CachedBox().loss()
    before = ngp.explain_stale_graph(loss)
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()
    assert ngp.explain_stale_graph(loss) == before
    culprits = [line for line in before.splitlines() if line.startswith("- ")]
    assert len(culprits) == 1
    assert "MinBackward" in culprits[0] and "shape [3] from leaves of shape [17, 3]" in culprits[0]


@pytest.mark.filterwarnings("ignore:Anomaly Detection")
def test_anomaly_mode_adds_the_line_of_torchs_own_operation():
    with torch.autograd.detect_anomaly():
        assert f'File "{__file__}"' in ngp.explain_stale_graph(CachedBox().loss())


def test_a_fresh_graph_is_not_stale_until_it_is_used():
    loss = FusedMLP(3, 1)(torch.rand(4, 3)).sum()
    assert ngp.explain_stale_graph(loss) == "Nothing in this graph is stale."
    assert ngp.explain_stale_graph(torch.ones(())) == "Nothing in this graph is stale."
    loss.backward()
    assert "fused MLP" in ngp.explain_stale_graph(loss)


def test_the_debug_mode_names_the_argument_in_the_forward_pass():
    model = CachedBox()
    with ngp.check_graphs():
        with pytest.raises(
            ngp.StaleGraphError, match=r"(?s)'points' of the hash grid.*MinBackward"
        ):
            model.loss()
        model.low = model.low.detach()
        model.loss().backward()
