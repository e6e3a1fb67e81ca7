import pytest
import torch

from ngp.maths.lens import distort, distort_unfolded, undistort

LENSES = {
    "none": [0, 0, 0, 0, 0, 0],
    "phone": [0.06, -0.08, 0, 0, -1e-3, 2e-4],
    "barrel": [-0.28, 0.07, 0, 0, 2e-3, -1e-3],
    "pincushion": [0.4, 0.1, 0.02, 0.01, 0, 0],
    "folding": [-0.2, 0, 0, 0, 0, 0],
    "tangential": [0, 0, 0, 0, 0.02, -0.01],
}
each_lens = pytest.mark.parametrize("coefficients", LENSES.values(), ids=LENSES)


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def square(half_side, n=21):
    axis = torch.linspace(-half_side, half_side, n, dtype=torch.float64)
    return torch.cartesian_prod(axis, axis)


def test_distort_follows_the_opencv_formula():
    x, y = 0.3, -0.4
    k1, k2, k3, k4, p1, p2 = lens = [0.1, -0.2, 0.3, -0.4, 0.01, 0.02]
    r2 = x * x + y * y
    f = 1 + k1 * r2 + k2 * r2**2 + k3 * r2**3 + k4 * r2**4
    expected = [
        f * x + 2 * p1 * x * y + p2 * (r2 + 2 * x * x),
        f * y + 2 * p2 * x * y + p1 * (r2 + 2 * y * y),
    ]
    assert distort(tensor([x, y]), tensor(lens)).tolist() == pytest.approx(expected, abs=1e-15)


@each_lens
def test_undistort_inverts_distort(coefficients):
    lens, xy = tensor(coefficients), square(0.8)
    torch.testing.assert_close(undistort(distort(xy, lens), lens), xy, atol=1e-12, rtol=0)


def test_undistort_finds_the_solution_inside_the_fold():
    # This lens folds at r = 1.21 and images r = 1.1 at 1.28, where the polynomial is falling.
    lens, xy = tensor([0.5, -0.3, 0, 0, 0, 0]), tensor([1.1, 0])
    torch.testing.assert_close(undistort(distort(xy, lens), lens), xy)


def test_points_that_the_lens_cannot_reach_stay_finite_and_on_their_side():
    xy = square(3).requires_grad_()
    ideal = undistort(xy, tensor(LENSES["folding"]))
    ideal.sum().backward()
    assert ideal.norm(dim=-1).max() < 1.3
    assert (ideal.sign() == xy.sign()).all()
    assert xy.grad.isfinite().all()


@each_lens
def test_unfolded_lens_agrees_inside_and_keeps_growing_outside(coefficients):
    lens, inside = tensor(coefficients), square(0.8)
    torch.testing.assert_close(distort_unfolded(inside, lens), distort(inside, lens))
    radii = torch.logspace(-2, 6, 400, dtype=torch.float64)
    directions = torch.nn.functional.normalize(square(1, 4), dim=-1)
    seen = distort_unfolded(radii[:, None, None] * directions, lens)
    assert (seen.norm(dim=-1).diff(dim=0) > 0).all()


def test_lenses_broadcast_against_points():
    lenses, xy = tensor(list(LENSES.values())), square(0.5, 3)
    expected = torch.stack([undistort(xy, lens) for lens in lenses])
    torch.testing.assert_close(undistort(xy, lenses[:, None]), expected)


@pytest.mark.parametrize("function", [distort, distort_unfolded, undistort])
def test_gradients_match_finite_differences(function):
    inputs = square(0.5, 3).requires_grad_(), tensor(LENSES["barrel"]).requires_grad_()
    assert torch.autograd.gradcheck(function, inputs)
