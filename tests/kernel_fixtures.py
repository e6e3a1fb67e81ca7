"""Fixtures that run one test body on every backend."""

import pytest
import torch
from hypothesis import register_random
from torch.nn.functional import normalize
from torch.testing import assert_close

from ngp.fields import FieldConfig, RadianceField
from ngp.ops import backends, use_backend
from tests.foreign.server import TARGETS, Server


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


def pytest_addoption(parser):
    parser.addoption(
        "--foreign",
        choices=list(TARGETS),
        help="run only the tests that take a backend, on this build of the kernels",
    )


def pytest_generate_tests(metafunc):
    foreign = metafunc.config.getoption("foreign")
    for fixture, names in (("backend", backends()), ("native_backend", backends()[1:])):
        if fixture in metafunc.fixturenames:
            metafunc.parametrize(fixture, ["baseline"] if foreign else names, indirect=True)


def pytest_collection_modifyitems(config, items):
    if config.getoption("foreign"):
        items[:] = [item for item in items if {"backend", "native_backend"} & {*item.fixturenames}]


@pytest.fixture(scope="session", autouse=True)
def foreign_kernels(request, tmp_path_factory):
    if not (target := request.config.getoption("foreign")):
        yield
        return
    server = Server(TARGETS[target], tmp_path_factory.mktemp(target))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ngp.cpu.launch._entry_point", server.entry_point)
        yield
    server.close()


@pytest.fixture
def backend(request):
    with use_backend(request.param):
        yield request.param


@pytest.fixture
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
