import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ngp.native.training import BACKDROP, Batch, LossWeights, Priors, RayScores
from ngp.ops.training.photo_loss import photo_loss, tiny_objective

PRIORS = "windows", "outlines", "gains", "outlier_limits", "depths"


@given(
    n=st.sampled_from([0, 1, 33, 2500]),
    left_out=st.sets(st.sampled_from([*PRIORS, "backdrop"])),
    field_first=st.booleans(),
    is_sky=st.booleans(),
)
def test_the_kernel_matches_the_reference(match_reference, n, left_out, field_first, is_sky):
    weights, priors, batch = tiny_objective(torch.rand, n)
    weights = weights._replace(field_first=field_first)
    priors = Priors(*(x.to(batch.pdf.device) if torch.is_tensor(x) else x for x in priors))
    priors = priors._replace(backdrop_is_sky=is_sky, **dict.fromkeys(left_out - {"backdrop"}))
    batch.pdf[::5] = math.inf
    rendered = [torch.rand(n, 3), torch.rand(n), 0.2 + torch.rand(n), torch.rand(n)]
    backdrop = [] if "backdrop" in left_out else [batch.targets + 0.07 * torch.randn(n, 3)]
    leaves = [x.requires_grad_() for x in rendered + backdrop]

    def loss_and_scores():
        loss, scores = photo_loss(weights, priors, batch, rendered, *backdrop)
        return loss, scores + 0 * loss

    match_reference(loss_and_scores, *leaves)


def one_ray(target, pdf=1 / 16, weights=(0.01,), backdrop=None, **known):
    """Of a ray that is black and half opaque, and ends at a distance of 2, before white."""
    camera = torch.tensor([[*torch.eye(3, 4).flatten().tolist(), *[1.0] * 13]])
    priors = Priors(camera, torch.tensor([[0, 0]]), maps=torch.tensor([0]), **known)
    rows = [[0.0, 0, 1]], [[1.0] * 3], [target], [pdf], [0], [[0.5, 0.5]]
    rendered = [torch.tensor(x) for x in ([[0.0] * 3], [0.5], [2.0], [1.0])]
    batch = Batch(*map(torch.tensor, rows))
    loss, scores = photo_loss(LossWeights(*weights), priors, batch, rendered, backdrop)
    return loss.item(), RayScores.of(scores).error.item()


def test_one_ray_by_hand(backend):
    photometric, error = 2 * (0.05**2 / 2 + 0.2 * 0.4 + 0.01), ((0.05**2 + 0.5**2) / 3) ** 0.5
    assert one_ray([0.5, 0.55, 1.0]) == pytest.approx((photometric, error))
    assert one_ray([0.5, 0.55, 1.0], pdf=math.inf) == (0, 0)
    outlier = one_ray([0.5, 0.55, 1.0], outlier_limits=torch.zeros(1, 20, 20))
    assert outlier == pytest.approx((0.03 * photometric, 0.02))


def test_each_prior_adds_its_term(backend):
    grey = [0.5] * 3
    deeper = one_ray(grey, weights=(0, 0, 3), depths=torch.tensor([8.0]), depth_scale=0.5)
    assert deeper[0] == pytest.approx(3 * (math.log(2) - 0.01))
    nearness = math.log(1 / 2 + 1 / 24)
    window = torch.tensor([[[[nearness - 1, -9, 0.3, 0]]]])
    assert one_ray(grey, weights=(0, 2), windows=window)[0] == pytest.approx(2 * 0.3 * 0.5 * 0.975)
    window[..., 3] = BACKDROP
    behind = one_ray([0.2] * 3, weights=(), backdrop=torch.full((1, 3), 0.4), windows=window)
    assert behind == pytest.approx((0.01 * 0.5, 0), abs=1e-7)
