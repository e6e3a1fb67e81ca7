from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import ngp
from ngp.cpu import library


@pytest.fixture
def backend_under(monkeypatch):
    """The backend that a new process would choose."""

    def choose(isa):
        monkeypatch.setenv("NGP_ISA", isa)
        library.default_isa.cache_clear()
        return ngp.ops.current_backend()

    yield choose
    library.default_isa.cache_clear()


def test_the_fastest_build_runs_unless_the_environment_names_one(backend_under):
    assert backend_under("") == library.supported_isas()[-1]
    assert backend_under("baseline") == "baseline"
    with pytest.raises(ngp.InputError, match="NGP_ISA is 'mmx', but this CPU runs baseline"):
        backend_under("mmx")


def test_the_choice_agrees_with_numpys():
    has = pytest.importorskip("numpy._core._multiarray_umath").__cpu_features__
    runs = {"baseline": True, "avx2": has["AVX2"] and has["F16C"], "avx512": has["AVX512_SKX"]}
    assert library.supported_isas() == tuple(filter(runs.get, runs))


def test_apples_gpu_is_refused_with_what_to_use():
    with pytest.raises(ngp.InputError, match="no kernels for Apple's GPUs.*--device cpu"):
        ngp.ops.backends("mps")


def test_a_missing_library_says_how_to_build_it():
    with pytest.raises(ngp.NgpError, match="pip install"):
        library.load("absent")


def test_a_kernel_leaves_denormals_as_they_were(native_backend):
    ngp.nn.FusedMLP(3, 3)(torch.rand(5000, 3))
    assert (torch.full((100_000,), 1e-30) * 1e-10 > 0).all()


def test_python_threads_do_not_share_scratch_memory():
    mlps, x = [ngp.nn.FusedMLP(8, 3) for _ in range(4)], torch.rand(2000, 8)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda mlp: mlp(x), mlps * 10))
    assert all(torch.equal(y, mlp(x)) for y, mlp in zip(found, mlps * 10, strict=True))
