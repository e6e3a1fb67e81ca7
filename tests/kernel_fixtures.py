"""Fixtures that run one test body on every backend."""

import pytest
import torch
from hypothesis import register_random
from torch.nn.functional import normalize
from torch.testing import assert_close

from ngp.fields import FieldConfig, RadianceField
from ngp.ops import backends, use_backend


class TorchRandom:
    """Lets hypothesis seed torch for each example, so that a failing one can be replayed."""

    seed = staticmethod(torch.default_generator.manual_seed)
    getstate = staticmethod(torch.get_rng_state)
    setstate = staticmethod(torch.set_rng_state)


TORCH_RANDOM = TorchRandom()
register_random(TORCH_RANDOM)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=backends())
def backend(request):
    with use_backend(request.param):
        yield request.param


@pytest.fixture(params=backends()[1:])
def native_backend(request):
    with use_backend(request.param):
        yield request.param


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def match_twin(native_backend):
    """Checks a function's results, and its gradients by some leaves, against the twins'."""

    def evaluate(function, leaves):
        outputs = function()
        outputs = list(outputs) if isinstance(outputs, tuple) else [outputs]
        generator = torch.Generator().manual_seed(0)
        upstream = [torch.randn(x.shape, generator=generator) for x in outputs]
        return [x.clone() for x in (*outputs, *torch.autograd.grad(outputs, leaves, upstream))]

    def check(function, *leaves, instead_of_twin=None):
        found = evaluate(function, leaves)
        with use_backend(native_backend if instead_of_twin else "reference"):
            expected = evaluate(instead_of_twin or function, leaves)
        for ours, theirs in zip(found, expected, strict=True):
            # Sums in another order differ by a few roundings of their largest term. A half
            # gradient is rounded once more.
            tolerance = 2e-3 if theirs.dtype == torch.float16 else 1e-4
            largest = float(theirs.detach().abs().max()) if theirs.numel() else 0.0
            assert_close(ours, theirs, rtol=0, atol=tolerance * largest + 1e-7)

    return check


@pytest.fixture
def random_rays():
    """Origins, directions and jitter of rays that mostly cross [-1, 1]^3, some from inside."""

    def make(n):
        origins = 1.5 * torch.randn(n, 3)
        return origins, normalize(0.5 * torch.randn(n, 3) - origins, dim=1), torch.rand(n)

    return make


@pytest.fixture
def random_field():
    """A small field with holes, fog and opaque parts."""

    def make(contracted=False, **sizes):
        config = FieldConfig(log2_table_size=9, base_resolution=3, finest_resolution=20, **sizes)
        field = RadianceField(config, contracted=contracted, occupancy_resolution=8, step=0.06)
        # At ReLU's kink, one rounding would decide a whole sample's gradient.
        for mlp in (field.sample_mlp, field.ray_mlp):
            mlp.shape = mlp.shape._replace(activation="tanh")
        torch.nn.init.normal_(field.grid.table, std=4)
        field.sample_mlp.layers()[-1][0].data.mul_(3)
        field.occupancy.set_occupied(torch.rand(8, 8, 8) < 0.7)
        return field

    return make
