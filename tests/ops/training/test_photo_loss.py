import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ngp.native.inputs import RayBatch
from ngp.ops.training.photo_loss import photo_loss


def batch_of(backgrounds, targets, pdf):
    return RayBatch(None, None, None, backgrounds, targets, pdf, None, None, None)


@given(n=st.sampled_from([0, 1, 33, 2500]), knee=st.sampled_from([0.1, 2.0]))
def test_the_kernel_matches_the_reference(match_reference, n, knee):
    batch = batch_of(torch.rand(n, 3), torch.rand(n, 3), 0.03 + torch.rand(n))
    rendered = [torch.rand(n, *shape, requires_grad=True) for shape in ((3,), (), ())]

    def loss_and_errors():
        loss, errors = photo_loss(batch, *rendered, knee, 0.3)
        return loss, errors + 0 * loss

    match_reference(loss_and_errors, *rendered)


def test_one_ray_by_hand(backend):
    batch = batch_of(torch.ones(1, 3), torch.tensor([[0.5, 0.55, 1.0]]), torch.tensor([1 / 16]))
    loss, errors = photo_loss(
        batch, torch.zeros(1, 3), torch.tensor([0.5]), torch.ones(1), 0.1, 0.01
    )
    assert loss.item() == pytest.approx(2 * (0.05**2 / 2 + 0.1 * 0.45 + 0.01))
    assert errors.item() == pytest.approx(((0.05**2 + 0.5**2) / 3) ** 0.5)
