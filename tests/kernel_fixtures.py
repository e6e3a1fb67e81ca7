"""Fixtures that run one test body on every backend."""

import re
from contextlib import nullcontext

import pytest
import torch
from hypothesis import HealthCheck, Phase, register_random, settings
from torch.nn.functional import normalize
from torch.testing import assert_close

from ngp.fields import FieldConfig, RadianceField
from ngp.ops import backends, current_backend, use_backend
from ngp.ops.core.backend import checked_device
from tests import emulator
from tests.foreign.server import TARGETS, Server


class TorchRandom:
    """Lets hypothesis seed torch for each example, so that a failing one can be replayed."""

    seed = staticmethod(torch.default_generator.manual_seed)
    getstate = staticmethod(torch.get_rng_state)
    setstate = staticmethod(torch.set_rng_state)


class EarlyFailures:
    """Prints a failure as it happens, since a time limit may end the process before its summary."""

    def pytest_runtest_logreport(self, report):
        if report.failed:
            print(f"\n{report.nodeid}\n{report.longreprtext}", flush=True)


TORCH_RANDOM = TorchRandom()
register_random(TORCH_RANDOM)


@pytest.fixture(autouse=True)
def seeded():
    torch.default_generator.manual_seed(0)


def pytest_addoption(parser):
    parser.addoption(
        "--foreign",
        choices=list(TARGETS),
        help="run only the tests that take a backend, on this build of the kernels",
    )
    parser.addoption(
        "--gpu",
        metavar="cuda:N",
        help="run only the tests that take a backend or a GPU, on this one",
    )
    parser.addoption("--emulate", action="store_true", help="use the GPUs of tests/emulator")
    parser.addoption(
        "--share", metavar="K/N", help="run only every Nth file of tests, from the Kth"
    )
    parser.addoption("--examples", type=int, help="how many a property-based test tries")


def pytest_configure(config):
    if config.getoption("emulate"):
        emulator.install()
    # On a GPU each example may need a kernel compiled, so there are few, and none is shrunk.
    on_gpu = config.getoption("gpu")
    if on_gpu and not config.getoption("emulate"):
        TORCH_RANDOM.seed = torch.manual_seed  # which seeds the GPUs too
        config.pluginmanager.register(EarlyFailures())
    settings.register_profile(
        "quick",
        max_examples=config.getoption("examples") or (10 if on_gpu else 20),
        phases=[Phase.explicit, Phase.generate] if on_gpu else list(Phase),
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
    )
    settings.load_profile("quick")


def pytest_ignore_collect(collection_path, config):
    # The other files take time to import, and may need packages that a machine with a GPU lacks.
    kernels_only = config.getoption("gpu") or config.getoption("foreign")
    if kernels_only and collection_path.match("test_*.py"):
        fixtures = r"[(, ](backend|native_backend|match_reference|gpu|emulated)[,)]"
        return None if re.search(fixtures, collection_path.read_text()) else True
    return None


def pytest_generate_tests(metafunc):
    for fixture, first in (("backend", 0), ("native_backend", 1)):
        if fixture not in metafunc.fixturenames:
            continue
        if metafunc.config.getoption("gpu"):
            names = ["reference", "cuda"][first:]
        else:
            names = ["baseline"] if metafunc.config.getoption("foreign") else backends()[first:]
        metafunc.parametrize(fixture, names, indirect=True)


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        takes = {*item.fixturenames}
        if "emulated" in takes and not config.getoption("emulate"):
            return False
        if config.getoption("gpu"):
            return bool(takes & {"backend", "native_backend", "gpu", "emulated"})
        if config.getoption("foreign"):
            return bool(takes & {"backend", "native_backend"})
        return "gpu" not in takes

    items[:] = filter(is_wanted, items)
    if share := config.getoption("share"):
        first, stride = map(int, share.split("/"))
        files = sorted({item.path for item in items})[first::stride]
        items[:] = [item for item in items if item.path in files]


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
def emulated():
    return emulator.install()


@pytest.fixture
def gpu(request, monkeypatch):
    """The GPU under test. It skips the self test, whose fallback would hide a fault."""
    monkeypatch.setattr("ngp.ops.core.backend.is_trusted", lambda device: True)
    torch.cuda.manual_seed_all(0)
    return checked_device(request.config.getoption("gpu"))


@pytest.fixture
def backend(request, threads):
    """The test runs on this backend, and its new tensors are on that backend's device."""
    on_gpu = request.config.getoption("gpu")
    if not on_gpu and not request.config.getoption("foreign"):
        threads(max(2, torch.get_num_threads()))  # or no race could show
    with request.getfixturevalue("gpu") if on_gpu else nullcontext(), use_backend(request.param):
        yield request.param


native_backend = pytest.fixture(backend.__wrapped__, name="native_backend")


@pytest.fixture
def mlp_error():
    """How far off the running backend's MLP may be, as a part of its largest result.

    Tensor cores round each operand to 11 bits, and the errors of a few layers add up.
    """
    return lambda: 5e-3 if current_backend(torch.get_default_device()) == "cuda" else 0.0


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def match_reference(native_backend):
    """Checks a function's results, and its gradients by some leaves, against the references'."""

    def evaluate(function, leaves):
        outputs = function()
        outputs = list(outputs) if isinstance(outputs, tuple) else [outputs]
        generator = torch.Generator().manual_seed(0)
        upstream = [
            torch.randn(x.shape, generator=generator, device="cpu").to(x.device) for x in outputs
        ]
        return [x.clone() for x in (*outputs, *torch.autograd.grad(outputs, leaves, upstream))]

    def check(function, *leaves, instead_of_reference=None, error=0.0):
        found = evaluate(function, leaves)
        with use_backend(native_backend if instead_of_reference else "reference"):
            expected = evaluate(instead_of_reference or function, leaves)
        for ours, theirs in zip(found, expected, strict=True):
            # Sums in another order differ by a few roundings of their largest term. A half
            # gradient is rounded once more.
            tolerance = 2e-3 if theirs.dtype == torch.float16 else 1e-4
            tolerance += error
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
