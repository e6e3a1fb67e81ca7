import copy

import pytest
import torch
from torch.testing import assert_close

from ngp.native.grid_encoding import GridShape
from ngp.nn import HashGrid, SparseAdam
from ngp.ops.network.factored_gradient import dense_table_gradient
from ngp.reference.network.grid_encoding import grid_encoding


@pytest.fixture
def grids():
    """The same grid twice: with a factored gradient, and with a dense one."""
    sparse = HashGrid(n_levels=3, log2_table_size=8, sparse_gradient=True)
    dense = copy.deepcopy(sparse)
    dense.sparse_gradient = False
    return sparse, dense


def backward(grids, n_calls=1):
    points, upstream = torch.rand(n_calls, 40, 3), torch.randn(40, 12)
    for grid in grids:
        sum((grid(x) * upstream).sum() for x in points).backward()


def test_accumulated_gradients_stay_factored_and_give_the_same_step(grids):
    optimizers = [SparseAdam(grid.parameters()) for grid in grids]
    backward(grids, n_calls=2)
    backward(grids)
    for optimizer in optimizers:
        optimizer.step()
    assert len(grids[0].table.grad.factors()[1]) == 120
    assert_close(grids[0].table, grids[1].table)


@pytest.mark.parametrize("set_to_none", [True, False])
def test_zero_grad_forgets_the_factors(grids, set_to_none):
    backward(grids)
    for grid in grids:
        grid.zero_grad(set_to_none)
    backward(grids)
    assert len(grids[0].table.grad.factors()[1]) == 40
    assert_close(grids[0].table.grad.clone(), grids[1].table.grad)


@pytest.mark.parametrize("optimizer", [SparseAdam, torch.optim.SGD, torch.optim.Adam])
def test_clipping_a_penalty_and_stock_optimizers_see_an_ordinary_tensor(grids, optimizer):
    backward(grids)
    for grid in grids:
        grid.table.square().sum().backward()
        torch.nn.utils.clip_grad_norm_(grid.parameters(), 0.1)
        optimizer(grid.parameters(), lr=0.1).step()
    assert grids[0].table.grad.norm().item() == pytest.approx(0.1, rel=1e-4)
    assert_close(grids[0].table, grids[1].table)


def test_refilling_the_points_after_backward_does_not_move_the_gradient(grids):
    points = torch.rand(40, 3)
    for grid in grids:
        grid(points).sum().backward()
    points.zero_()
    assert_close(grids[0].table.grad.numpy(), grids[1].table.grad.numpy())


def test_a_gradient_by_the_points_alone_leaves_the_table_without_one(grids):
    points = torch.rand(4, 3, requires_grad=True)
    torch.autograd.grad(grids[0](points).sum(), points)
    assert grids[0].table.grad is None


@pytest.mark.parametrize("sparse", [False, True])
def test_a_half_tables_small_gradients_survive_copying_and_clipping(sparse):
    made = HashGrid(n_levels=3, log2_table_size=8, dtype=torch.float16, sparse_gradient=sparse)
    grid, before = copy.deepcopy(made), made.table.detach().clone()
    (1e-9 * grid(torch.rand(4000, 3)).sum()).backward()
    torch.nn.utils.clip_grad_norm_(grid.parameters(), 1e9)
    SparseAdam(grid.parameters()).step()
    assert (grid.table != before).float().mean() > 0.9


@pytest.mark.parametrize(("n_dims", "n_features"), [(2, 8), (3, 4), (3, 1)])
def test_levels_of_many_bins_match_the_reference_on_any_threads(
    native_backend, threads, n_dims, n_features
):
    side = round(2 ** (18 / n_dims)) - 2
    shape = GridShape.paired(n_dims, n_features, 18, (2, side, 3 * side))
    points, d_features = torch.rand(4000, n_dims), torch.randn(4000, shape.n_outputs)
    # In the middle level, whose rows have an odd length, half of them share a pair across two bins.
    last = 2**14 // n_features - 1
    vertex = torch.tensor([last // (side + 1) ** axis % (side + 1) for axis in range(n_dims)])
    points[:2000] = (vertex + 0.3) / side
    table = torch.zeros(shape.n_entries, n_features, requires_grad=True)
    (expected,) = torch.autograd.grad(grid_encoding(shape, points, table), table, d_features)
    found = []
    for n_threads in (1, 5):
        threads(n_threads)
        found.append(dense_table_gradient(shape, points, table.detach(), d_features))
    # Shares are kept to 16 bits, and the first entries sum 2,000 terms.
    assert_close(found[0], expected, rtol=1e-3, atol=2e-4)
    assert native_backend == "cuda" or torch.equal(*found)
