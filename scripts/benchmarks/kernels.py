"""Time the main kernels, each beside the limit of this machine that it runs up against.

    python scripts/benchmarks/kernels.py

The limits come from the loops in peak.cpp, which are compiled for this CPU and run on as many
threads as the kernels. Every figure is the best of several trials, kernel and limit taking turns.
"""

import argparse
import ctypes
import math
import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

import ngp
from ngp.native.memory import large_empty

Work = Callable[[], object]


class Limit(NamedTuple):
    title: str
    unit: str  # of 10^9 a second
    run: Callable[[], float]  # returns the amount that it did


class Case(NamedTuple):
    title: str
    n_items: int
    amount: float  # the work that the result needs, in its limit's terms
    limit: Limit
    run: Work


class Peaks:
    """The loops of peak.cpp, each on all of torch's threads."""

    def __init__(self) -> None:
        source = Path(__file__).resolve().with_name("peak.cpp")
        flags = ["-std=c++17", "-O3", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        with tempfile.TemporaryDirectory() as folder:
            compiler, target = shlex.split(os.environ.get("CXX", "c++")), f"{folder}/peak.so"
            include = f"-I{source.parents[2]}"
            subprocess.run([*compiler, *flags, include, source, "-o", target], check=True)
            self._library = ctypes.CDLL(target)
        self._threads = range(torch.get_num_threads())
        self._pool = ThreadPoolExecutor(len(self._threads))

    def arithmetic(self) -> Limit:
        calls = [(5_000_000, torch.full((64,), 0.5)) for _ in self._threads]
        return Limit("multiply-adds", "GFLOP/s", self._together("multiply_add", calls))

    def stream(self, n_bytes: int) -> Limit:
        calls = [(part, len(part)) for part in _table(n_bytes).chunk(len(self._threads))]
        return Limit(f"streaming {n_bytes / 1e6:.0f} MB", "GB/s", self._together("stream", calls))

    def gather(self, n_bytes: int) -> Limit:
        table = _table(n_bytes)
        calls = [(table, *_places(table, 2), torch.zeros(64)) for _ in self._threads]
        title = f"random reads in {n_bytes / 1e6:.0f} MB"
        return Limit(title, "G/s", self._together("gather", calls))

    def scatter(self, n_bytes_each: int) -> Limit:
        tables = [_table(n_bytes_each) for _ in self._threads]
        calls = [(table, *_places(table, 4)) for table in tables]
        title = f"random adds in {n_bytes_each / 1e6:.0f} MB a thread"
        return Limit(title, "G/s", self._together("scatter", calls))

    def _together(self, name: str, calls: list[tuple[Tensor | int, ...]]) -> Callable[[], float]:
        function = self._library[name]
        function.restype = ctypes.c_double

        def call(arguments: tuple[Tensor | int, ...]) -> float:
            words = [x.data_ptr() if isinstance(x, Tensor) else x for x in arguments]
            return sum(function(*map(ctypes.c_int64, words)) for _ in range(4))

        return lambda: sum(self._pool.map(call, calls))


def _table(n_bytes: int) -> Tensor:
    return large_empty((n_bytes // 4,), torch.float32).zero_()


def _places(table: Tensor, alignment: int, n: int = 1 << 21) -> tuple[Tensor, int]:
    return torch.randint((len(table) - 8) // alignment, (n,), dtype=torch.int32) * alignment, n


def _backward(result: Tensor, *leaves: Tensor) -> Work:
    d_result = torch.randn_like(result)
    return lambda: torch.autograd.grad(result, leaves, d_result, retain_graph=True)


def mlp_cases(peaks: Peaks, n: int) -> Iterator[Case]:
    mlp, inputs = ngp.nn.FusedMLP(32, 16, width=64, n_hidden_layers=2), torch.randn(n, 32)
    flops, limit = 2 * n * mlp.weights.numel(), peaks.arithmetic()
    yield Case("MLP 32-64-64-16, forward", n, flops, limit, lambda: mlp(inputs))
    # It runs the forward pass again, and then makes the gradients by the inputs and the weights.
    yield Case("MLP, backward", n, 3 * flops, limit, _backward(mlp(inputs), mlp.weights))


def grid_cases(peaks: Peaks, n: int) -> Iterator[Case]:
    grid, points = ngp.nn.HashGrid(dtype=torch.float16, sparse_gradient=True), torch.rand(n, 3)
    n_pairs = n * len(grid.shape.levels) * 4
    limit = peaks.gather(grid.table.nbytes)
    yield Case("Hash grid 8 x 4, random points", n, n_pairs, limit, lambda: grid(points))

    optimizer = ngp.nn.SparseAdam(grid.parameters(), lr=1e-4, betas=(0.0, 0.9))
    grid(points).backward(torch.randn(n, grid.n_outputs))
    limit = peaks.scatter(grid.shape.levels[-1].n_entries * grid.shape.n_features * 4)
    yield Case("Table gradient with sparse Adam", n, n_pairs, limit, optimizer.step)

    values = torch.nn.Parameter(torch.zeros(64 * n))
    values.grad = torch.randn_like(values)
    step, limit = ngp.nn.SparseAdam([values]).step, peaks.stream(4 * values.nbytes)
    yield Case("Adam, dense float32", len(values), 7 * values.nbytes, limit, step)


def ray_cases(peaks: Peaks, n: int) -> Iterator[Case]:
    """A new field is thin fog, so every sample is evaluated and trained."""
    field = ngp.fields.RadianceField(ngp.fields.FieldConfig(sample_width=64), step=1 / 16)
    directions = normalize(torch.randn(n // 32, 3))
    rays = 0.3 * torch.randn_like(directions) - 3 * directions, directions

    def march() -> ngp.volume.Samples:
        return ngp.volume.march(*rays, field.occupancy, step=field.step)

    samples = march()
    n = len(samples.points)
    n_bytes = samples.points.nbytes + 3 * samples.arcs.nbytes
    yield Case("March", n, n_bytes, peaks.stream(n_bytes), march)

    densities, colors = torch.rand(n), torch.rand(n, 3)
    n_bytes = colors.nbytes + 4 * densities.nbytes
    limit = peaks.stream(n_bytes)
    yield Case(
        "Composite", n, n_bytes, limit, lambda: ngp.volume.composite(samples, densities, colors)
    )

    table, sample_weights, ray_weights = field.weights()
    flops = 2 * (n * len(sample_weights) + len(directions) * len(ray_weights))
    limit = peaks.arithmetic()
    yield Case("Fused path, forward", n, flops, limit, lambda: field(*rays))
    yield Case("Fused path, backward", n, 3 * flops, limit, _backward(field(*rays).color, table))


def measure(case: Case, n_trials: int) -> str:
    seconds, peak = math.inf, 0.0
    for _ in range(n_trials):
        time.sleep(0.03)  # torch's idle threads spin for a while, and would take the cores
        began = time.perf_counter()
        peak = max(peak, case.limit.run() / (time.perf_counter() - began))
        for _ in range(3):
            began = time.perf_counter()
            case.run()
            seconds = min(seconds, time.perf_counter() - began)
    rate, unit = case.amount / seconds, case.limit.unit
    return (
        f"| {case.title} | {case.n_items / seconds / 1e6:.1f} M | {rate / 1e9:.3g} {unit} "
        f"| {case.limit.title}: {peak / 1e9:.3g} {unit} | {rate / peak:.0%} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--items", type=int, default=1 << 17, help="rows, points or samples")
    parser.add_argument("--trials", type=int, default=10)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    peaks = Peaks()
    print("| Kernel | Items a second | Rate | Measured peak | Share |\n" + "| --- " * 5 + "|")
    for cases in (mlp_cases, grid_cases, ray_cases):
        for case in cases(peaks, arguments.items):
            print(measure(case, arguments.trials), flush=True)
    print(f"\nBackend {ngp.ops.current_backend()}, {torch.get_num_threads()} threads.")


if __name__ == "__main__":
    main()
