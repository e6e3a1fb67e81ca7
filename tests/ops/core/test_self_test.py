import ctypes

import pytest
import torch
from torch.testing import assert_close

import ngp
from ngp.cuda import compiler, driver, launch
from ngp.ops.core import self_test
from ngp.ops.core.backend import checked_device

HARMONICS = "ngp/cuda/kernels/spherical_harmonics.cu"


@pytest.fixture
def new_process(emulated, request, tmp_path, monkeypatch):
    """Forgets what a process knows of its GPUs. The self test is cut down to one case."""
    monkeypatch.setenv("NGP_CACHE", str(tmp_path))
    one = [case for case in self_test.cases() if case.name == "spherical_harmonics"]
    monkeypatch.setattr(self_test, "cases", lambda: one)

    def start():
        monkeypatch.setattr(self_test, "_verdicts", {})
        driver.gpu_at.cache_clear()
        return checked_device(request.config.getoption("gpu"))

    yield start
    driver.gpu_at.cache_clear()


def assert_references_run(device, cause):
    x = torch.rand(5, 3)
    with pytest.warns(ngp.NgpWarning, match=f"KERNELS ARE OFF on {device}: .*{cause}"):
        found = ngp.nn.SphericalHarmonics()(x.to(device))
    assert found.device == device and ngp.ops.backends(device) == ("reference",)
    assert_close(found.cpu(), ngp.nn.SphericalHarmonics()(x.double()).float())


def test_every_kernel_is_tested_and_passes(gpu, monkeypatch):
    launched, real = set(), driver.Gpu.launch
    monkeypatch.setattr(driver.Gpu, "launch", lambda *args: launched.add(args[2]) or real(*args))
    assert self_test.find_fault(gpu) == ""
    entry_points = "".join(compiler.sources().values()).split("\nNGP_KERNEL(")[1:]
    assert launched == {text.split(",")[0] for text in entry_points}


def test_a_pass_is_remembered(new_process, emulated):
    n_launches = ctypes.c_long.in_dll(emulated.driver, "n_launches")
    for n_expected in (1, 0):
        before = n_launches.value
        with torch.inference_mode(), torch.device("meta"):
            assert ngp.ops.current_backend(new_process()) == "cuda"
        assert n_launches.value - before == n_expected


def test_a_wrong_kernel_is_named_each_time_and_its_reference_takes_over(new_process, monkeypatch):
    wrong = compiler.sources()[HARMONICS].replace(
        "direction[1], direction[2]", "direction[2], direction[1]"
    )
    monkeypatch.setitem(compiler.sources(), HARMONICS, wrong)
    assert_references_run(new_process(), "spherical_harmonics is off by")
    assert_references_run(new_process(), "off by .* Delete .* to check again")


@pytest.mark.parametrize("module, name", [(driver, "_driver"), (compiler, "compile_for")])
def test_a_missing_library_is_named_but_not_remembered(new_process, monkeypatch, module, name):
    def missing(*_):
        raise ImportError("No module named 'cuda'")

    with monkeypatch.context() as patch:
        patch.setattr(module, name, missing)
        assert_references_run(new_process(), "No module named 'cuda'")
    assert ngp.ops.current_backend(new_process()) == "cuda"


def test_an_old_gpu_gets_the_references(new_process, monkeypatch):
    monkeypatch.setattr(driver, "OLDEST_ARCHITECTURE", 100)
    assert_references_run(new_process(), "need sm_100 .* or newer")


def test_after_a_crash_the_next_process_uses_the_references(new_process, monkeypatch):
    def fail(*_):
        raise RuntimeError("an illegal memory access was encountered")

    with monkeypatch.context() as patch:
        # After such a fault, every call to a real GPU fails until the process ends.
        patch.setattr(
            launch, "launch", lambda _: patch.setattr(torch.cuda, "synchronize", fail) or fail()
        )
        with pytest.raises(ngp.GpuError, match="illegal memory access.*Run the program again"):
            ngp.ops.current_backend(new_process())
    assert_references_run(new_process(), "illegal memory access")
