import math
from functools import partial

import pytest
import torch
from torch.testing import assert_close

import ngp
from ngp.mesh import (
    Mesh,
    chamfer_distance,
    edge_loss,
    icosphere,
    laplacian_loss,
    normal_consistency_loss,
    sample_surface,
)

LOSSES = [
    partial(edge_loss, target_length=0.3),
    normal_consistency_loss,
    *(partial(laplacian_loss, weights=kind) for kind in ("uniform", "cotangent", "curvature")),
]


def test_an_icosahedron_has_the_losses_of_its_geometry():
    side, pull, fold = 1 / math.sin(2 * math.pi / 5), 1 - 5**-0.5, 1 - 5**0.5 / 3
    curvature = 5 * 2 / 3**0.5 * pull / (4 * 5 * 3**0.5 / 4 * side**2)
    found = [loss(icosphere()).item() for loss in LOSSES]
    assert found == pytest.approx([(side - 0.3) ** 2, fold, pull, pull, curvature], rel=1e-5)


def test_every_pair_of_faces_on_an_edge_counts_however_they_wind():
    vertices = torch.tensor([[0, 0, 0], [0, 0, 1], [1, 0, 0], [-1, 0, 0], [0, 1, 0.0]])
    fan = Mesh(vertices, torch.tensor([[0, 1, 2], [0, 1, 3], [4, 1, 0]]))
    assert normal_consistency_loss(fan).item() == pytest.approx((0 + 1 + 1) / 3)


@pytest.mark.parametrize("loss", LOSSES)
def test_broken_and_empty_meshes_give_finite_losses_and_a_batch_their_mean(loss):
    vertices = torch.tensor(
        [[0, 0, 0], [0, 0, 0], [1, 0, 0], [0, 1, 0], [7, 7, 7.0]], requires_grad=True
    )
    broken = Mesh(vertices, torch.tensor([[0, 1, 2], [0, 2, 3], [2, 2, 3]]))
    empty = Mesh(vertices[:0], broken.faces[:0])
    assert_close(
        total := loss([broken, empty, icosphere()]), (loss(broken) + loss(icosphere())) / 3
    )
    assert torch.autograd.grad(total, vertices)[0].abs().max() < 10


@pytest.mark.parametrize("loss", LOSSES[:3])
def test_gradients_are_right(loss):
    sphere = icosphere()
    vertices = (sphere.vertices + 0.1 * torch.randn(12, 3)).double().requires_grad_()
    assert torch.autograd.gradcheck(lambda x: loss(Mesh(x, sphere.faces)), vertices, fast_mode=True)


def test_chamfer_equals_the_search_of_all_pairs(backend):
    a, b = (100 + torch.randn(n, 3).requires_grad_() for n in (40, 70))
    squared = (a[:, None] - b).square().sum(2)
    found, expected = chamfer_distance(a, b), squared.amin(0).mean() + squared.amin(1).mean()
    assert_close(
        (found, *torch.autograd.grad(found, [a, b])),
        (expected, *torch.autograd.grad(expected, [a, b])),
    )
    with pytest.raises(ngp.InputError, match="neither may be empty"):
        chamfer_distance(a, b[:0])


def test_samples_spread_evenly_by_area():
    vertices = torch.tensor([[0, 0, 0], [1, 0, 0], [0, 1, 0], [-3, 0, 0.0]])
    mesh = Mesh(vertices, torch.tensor([[0, 0, 1], [0, 1, 2], [0, 2, 3]]))
    points, faces = sample_surface(mesh, 20_000)
    assert (faces.bincount() / 20_000).tolist() == pytest.approx([0, 0.25, 0.75], abs=0.01)
    assert points.mean(0).tolist() == pytest.approx([-2 / 3, 1 / 3, 0], abs=0.02)
    with pytest.raises(ngp.InputError, match="no area"):
        sample_surface(mesh.replace(faces=mesh.faces[:1]), 5)
