"""What the timed stages share: the clock, and a model to time."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

import ngp

Work = Callable[[], object]

_N_CALLS = 10
_IDLE_CYCLES = 50_000_000  # about 30 ms


class Times(NamedTuple):
    device: float  # between two events
    host: float


class Bench(NamedTuple):
    device: torch.device
    tiny: bool  # for the emulator

    @property
    def n_items(self) -> int:
        return 64 if self.tiny else 1 << 18

    def milliseconds(self, work: Work) -> Times:
        """Of a call. The device first idles, so that the host gets ahead unless `work` waits."""
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        n_calls = 1 if self.tiny else _N_CALLS
        with torch.cuda.device(self.device.index) if not self.tiny else nullcontext():
            for _ in range(0 if self.tiny else 2):  # They compile, and capture a graph.
                work()
            torch.cuda.synchronize(self.device)
            torch.cuda._sleep(_IDLE_CYCLES)
            start.record()
            began = time.perf_counter()
            for _ in range(n_calls):
                work()
            host = time.perf_counter() - began
            end.record()
            torch.cuda.synchronize(self.device)
        return Times(start.elapsed_time(end) / n_calls, 1e3 * host / n_calls)

    def compare(self, title: str, ours: Times, theirs: Times) -> None:
        cells = " | ".join(f"{x:.3f} ms" for x in (*ours, *theirs))
        print(f"| {title} | {cells} | {theirs.device / ours.device:.1f}x |")

    def heading(self, other: str) -> None:
        print(f"{self.n_items} points, rows or samples a call\n")
        print(f"| Operation | fused-ngp | Its host | {other} | Its host | Ratio |")
        print("| --- " * 6 + "|")

    def fog(self) -> tuple[ngp.fields.RadianceField, Tensor, Tensor]:
        """The GPU preset's field when new, and rays that each have about 32 samples in it."""
        size = 8 if self.tiny else 19
        config = ngp.fields.FieldConfig(log2_table_size=size, sample_width=64, half_table=True)
        field = ngp.fields.RadianceField(config, occupancy_resolution=8 if self.tiny else 128)
        field.step = 1 / 14
        directions = normalize(torch.randn(self.n_items // 32, 3, device=self.device))
        return (
            field.to(self.device),
            0.2 * torch.randn_like(directions) - 3 * directions,
            directions,
        )


def there_and_back(forward: Callable[[], Tensor], *leaves: Tensor) -> Work:
    def work() -> None:
        result = forward()
        torch.autograd.grad(result, leaves, torch.ones_like(result))

    return work


def training(module: torch.nn.Module, forward: Callable[[], Tensor], optimizer: type) -> Work:
    """Forward, backward and an Adam step that is too small to change what is timed."""
    adam = optimizer(module.parameters(), lr=1e-9, betas=(0.0, 0.9), eps=1e-15)

    def work() -> None:
        adam.zero_grad()
        result = forward()
        result.backward(torch.full_like(result, 1e-3))
        adam.step()

    return work
