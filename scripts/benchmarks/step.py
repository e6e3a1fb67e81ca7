"""Where a training step's time goes, and whether more threads do more work.

    OMP_WAIT_POLICY=passive python scripts/benchmarks/step.py SCENE

One run takes turns of a few steps on each number of threads, which all do the same work, so a busy
machine slows them alike. Threads must sleep when idle, or their waiting would count as CPU time.
To count their work alone, and not how they share a core's units, start it under `taskset -c 0`.
"""

import argparse
import ctypes
import time
from collections import Counter
from unittest.mock import patch

import torch

import ngp
from ngp.cpu import launch
from ngp.ops.core.replay import Replay
from ngp.pipeline.training.clock import QueueClock

TURN = 5
PARALLEL_FOR = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 3, *[ctypes.c_void_p] * 2)


def cpu_seconds(trainer: ngp.Trainer, counts: list[int], n_steps: int) -> dict[int, float]:
    """For a sample, with each number of threads."""
    trainer._next_update = 0  # An occupancy update would fall in one number's turn.
    seconds, n_samples = Counter[int](), Counter[int]()
    for turn in range(n_steps // TURN):
        torch.set_num_threads(n_threads := counts[turn % len(counts)])
        trainer.step()  # Threads start here.
        began, before = time.process_time(), trainer.n_samples
        for _ in range(TURN):
            trainer.step()
        seconds[n_threads] += time.process_time() - began
        n_samples[n_threads] += trainer.n_samples - before
    return {n: seconds[n] / n_samples[n] for n in counts}


def serial_share(trainer: ngp.Trainer, n_steps: int) -> float:
    """The part of the time that is not in a kernel's parallel loop. Torch's own loops count too."""
    host, inside = launch._scratch.host, 0.0
    address = host.parallel_for

    @PARALLEL_FOR
    def timed(*arguments: int, plain: object = PARALLEL_FOR(address)) -> int:
        nonlocal inside
        began = time.perf_counter()
        status = plain(*arguments)
        inside += time.perf_counter() - began
        return status

    host.parallel_for, began = ctypes.cast(timed, ctypes.c_void_p), time.perf_counter()
    try:
        for _ in range(n_steps):
            trainer.step()
    finally:
        host.parallel_for = address
    return 1 - inside / (time.perf_counter() - began)


def host_seconds(trainer: ngp.Trainer, n_steps: int) -> float:
    """Of a step whose launches do nothing, and whose counts are not read, as on a GPU."""
    trainer._clock, trainer._next_update, trainer._max_steps = QueueClock(), 0, 10**9
    with patch.object(Replay, "run", lambda replay: None):
        began = time.perf_counter()
        for _ in range(n_steps):
            trainer.step()
        return (time.perf_counter() - began) / n_steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scene")
    parser.add_argument("--steps", type=int, default=400, help="of each part")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2, 8, 16])
    arguments = parser.parse_args()
    photos, n_steps = ngp.load_dataset(arguments.scene).train.load(), arguments.steps
    trainer = ngp.Trainer(photos, steps=4 * n_steps)
    for _ in range(n_steps):
        trainer.step()
    share = serial_share(trainer, n_steps)
    print(f"Outside parallel kernels, on {torch.get_num_threads()} threads: {share:.1%}")
    first, *others = cpu_seconds(trainer, arguments.threads, n_steps).items()
    for n_threads, seconds in others:
        print(f"CPU time on {n_threads} threads: {seconds / first[1]:.2f} times that on {first[0]}")
    torch.set_num_threads(1)
    print(f"The host's part of a step: {1e3 * host_seconds(trainer, n_steps):.3f} ms")


if __name__ == "__main__":
    main()
