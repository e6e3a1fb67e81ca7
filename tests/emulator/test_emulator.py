"""The emulator must catch the faults that it is trusted to catch."""

import ctypes
import faulthandler
import multiprocessing
import re
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import ngp
from ngp.cuda import compiler, driver
from ngp.cuda.compiler import Program
from ngp.ops.core.self_test import cases
from tests.emulator.host_compiler import SANITIZED

SOURCE = """
#include "ngp/cuda/kernels/tile.cuh"
namespace ngp {
struct Planted { float* data; };
NGP_KERNEL(Planted, Planted) {
  float *data = args.data, *memory = static_cast<float*>(shared_memory());
  const int t = threadIdx.x;
  %s
}
}
"""

BARRIERS = [
    pytest.param(name, found.start(), id=f"{name.split('/')[-1]}-{k}")
    for name, text in compiler.sources().items()
    for k, found in enumerate(re.finditer(r"__syncthreads\(\);", text))
]


def in_a_process(function):
    """The exit code of a function that may crash, or None if it hangs."""

    def alone():
        torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
        faulthandler.disable()
        function()

    process = multiprocessing.get_context("fork").Process(target=alone)
    process.start()
    process.join(timeout=60)
    code = process.exitcode
    process.kill()
    return code


@pytest.fixture
def run(emulated, gpu, monkeypatch):
    """Runs a kernel's body on 1024 floats, and returns them."""

    def run(body, data=None, n_blocks=1, **options):
        monkeypatch.setitem(compiler.sources(), "ngp/cuda/kernels/planted.cu", SOURCE % body)
        program = Program("planted", **{"n_threads": 128, "shared_bytes": 512} | options)
        data = (torch.zeros(1024) if data is None else data).to(gpu)
        args = type("Planted", (ctypes.c_void_p,), {"live": {}})(data.data_ptr())
        driver.Gpu(gpu.index).launch(program, "Planted", args, n_blocks)
        return data.cpu()

    return run


@pytest.mark.parametrize(("barrier", "partner"), [("__syncthreads();", 127), ("__syncwarp();", 31)])
def test_an_exchange_through_shared_memory_needs_its_barrier(run, barrier, partner):
    body = f"memory[t] = t; {barrier} data[t] = memory[t ^ {partner}];"
    assert torch.equal(run(body)[:128], (torch.arange(128) ^ partner).float())
    assert run(body.replace(barrier, "")).isnan().any()


def test_blocks_warps_and_lanes_each_come_in_a_random_order(run):
    order = run("data[1 + int(atomicAdd(data, 1.f))] = 128 * blockIdx.x + t;", n_blocks=4)[1:513]
    assert torch.equal(order.sort().values, torch.arange(512.0))
    firsts = [run("data[0] = 128 * blockIdx.x + t;", n_blocks=4)[0].long() for _ in range(12)]
    for part in (
        torch.stack(firsts) // 128,
        torch.stack(firsts) // 32 % 4,
        torch.stack(firsts) % 32,
    ):
        assert len(part.unique()) > 1


def test_shuffles_and_ballots_give_what_the_cuda_guide_says(run):
    found = run(
        """data[t] = __shfl_up_sync(~0u, t, 3); data[128 + t] = __shfl_down_sync(~0u, t, 3);
        data[256 + t] = __shfl_xor_sync(~0u, t, 5); data[384 + t] = __shfl_sync(~0u, t, 39);
        data[512 + t] = __ballot_sync(~0u, t == 33 || t == 36);"""
    )
    t = torch.arange(128)
    up, down = t - 3 * (t % 32 >= 3), t + 3 * (t % 32 < 29)
    assert torch.equal(
        found[:640].long(), torch.cat([up, down, t ^ 5, t // 32 * 32 + 7, 18 * (t // 32 == 1)])
    )


def test_mma_and_ldmatrix_multiply_plain_matrices(run):
    """The usual recipe for a row-major A and B, which shares nothing with the kernels' own."""
    data = torch.randint(-9, 9, (1024,)).float()
    found = run(
        """Half* halves = static_cast<Half*>(shared_memory());
        for (int i = t; i < 512; i += 32) halves[i] = to_half(data[i]);
        __syncwarp();
        uint32_t a[4], b[4];
        load_matrices<false>(halves + t % 16 * 16 + t / 16 * 8, a);
        load_matrices<true>(halves + 256 + t % 16 * 16 + t / 16 * 8, b);
        float c[2][4] = {};
        mma_m16n8k8(c[0], {a[0], a[1]}, b[0]), mma_m16n8k8(c[0], {a[2], a[3]}, b[1]);
        #if __CUDA_ARCH__ >= 800
        mma_m16n8k16(c[1], a, {b[2], b[3]});
        #else
        mma_m16n8k8(c[1], {a[0], a[1]}, b[2]), mma_m16n8k8(c[1], {a[2], a[3]}, b[3]);
        #endif
        for (int i = 0; i < 8; ++i)
          data[512 + (t / 4 + i / 2 % 2 * 8) * 16 + i / 4 * 8 + t % 4 * 2 + i % 2] =
              c[i / 4][i % 4];""",
        data,
        n_threads=32,
        shared_bytes=1024,
    )
    a, b, product, _ = found.view(4, 16, 16)
    assert_close(product, a @ b, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("body", "options", "message"),
    [
        ("if (t % 32) data[t] = from_lane(0, 1.f);", {}, "diverged"),
        ("if (t < 64) __syncthreads();", {}, "only some warps"),
        ("data[t] = load<4>(data + 1)[0];", {}, "misaligned"),
        ("reduce((Half*)data + 1, {0u});", {}, "misaligned"),
        ("uint32_t a[4]; load_matrices<false>(memory + 128, a);", {}, "bad address"),
        ("", {"n_threads": 2048}, "bad block size"),
        ("", {"shared_bytes": 228 << 10}, "too much shared memory"),
        ("", {"n_blocks": 0}, "bad grid size"),
    ],
)
def test_what_a_gpu_would_refuse_is_an_error(run, body, options, message):
    with pytest.raises(ngp.GpuError, match=message):
        run(body, **options)


@pytest.mark.skipif(not SANITIZED, reason="runs in `make test-sanitized`")
@pytest.mark.parametrize("body", ["data[897 + t] = 1;", "data[t] = memory[t + 1];"])
def test_the_sanitizer_stops_at_the_end_of_a_tensor_and_of_shared_memory(run, capfd, body):
    assert in_a_process(lambda: run(body)) == 1
    assert "heap-buffer-overflow" in capfd.readouterr().err


def test_torch_is_as_strict_about_devices_as_on_a_gpu(emulated, gpu):
    x = torch.ones(3, device=gpu)
    assert torch.empty(3, device=gpu).isnan().all()
    for mistake in (lambda: x + torch.ones(3), lambda: torch.cat([x, x.cpu()]), x.numpy):
        with pytest.raises((RuntimeError, TypeError), match="device"):
            mistake()
    emulated.torch.waits.clear()
    (x * 2).sum().to("cpu", non_blocking=True)
    assert not emulated.torch.waits
    x.sum().item(), x.cpu(), x.nonzero(), torch.tensor([1], device=gpu)
    assert len(emulated.torch.waits) == 4


@pytest.mark.parametrize(("name", "at"), BARRIERS)
def test_no_barrier_can_be_removed_unnoticed(emulated, gpu, name, at):
    stem = Path(name).stem.replace("block", "occupancy_probes")
    (case,) = (case for case in cases() if case.name == stem)
    expected = case.expected(*case.arguments)

    def attempt():
        text = compiler.sources()[name]
        compiler.sources()[name] = text[:at] + text[at:].replace("__syncthreads();", "", 1)
        driver.gpu_at.cache_clear()
        faults = (case._replace(reference=lambda *_: expected).fault(gpu) for _ in range(5))
        raise SystemExit(3 * any(faults))

    assert in_a_process(attempt) not in (0, 1), "the fault went unnoticed, or this test is broken"
