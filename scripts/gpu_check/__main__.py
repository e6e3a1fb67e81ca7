"""Runs one stage."""

import argparse
import os
import sys
from pathlib import Path

import torch

import ngp
from ngp.cuda.driver import gpu_at
from ngp.ops.core.backend import checked_device
from ngp.ops.core.self_test import find_fault
from scripts.check_gpu import LEFT_OUT, NO_GPU
from scripts.gpu_check import kernels, peers, training
from scripts.gpu_check.timing import Bench


def self_test(bench: Bench) -> None:
    gpu = gpu_at(bench.device)
    print(f"{gpu.name}, sm_{gpu.architecture}, {gpu.n_multiprocessors} multiprocessors")
    print(f"torch {torch.__version__}, driver {gpu.driver_version}")
    if fault := find_fault(bench.device):
        sys.exit(fault)
    print("Every kernel matches its reference.")


def real(bench: Bench, out: Path, scene: Path | None) -> None:
    if scene is None:
        print("No --scene was given.")
        sys.exit(LEFT_OUT)
    training.quality(bench, out, scene)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("stage")
    parser.add_argument("--device")
    parser.add_argument("--out", type=Path)
    parser.add_argument("--scene", type=Path)
    parser.add_argument("--emulate", action="store_true")
    arguments = parser.parse_args()
    if arguments.emulate:
        from tests import emulator

        emulator.install()
    try:
        device = checked_device(arguments.device)
    except ngp.InputError as error:
        print(error)
        sys.exit(NO_GPU)
    torch.manual_seed(0)
    bench, out, scene = Bench(device, arguments.emulate), arguments.out, arguments.scene
    stages = {
        "self_test": lambda: self_test(bench),
        "quality": lambda: training.quality(bench, out, None),
        "real": lambda: real(bench, out, scene),
        "steps": lambda: training.steps(bench, scene),
        "kernels": lambda: kernels.main(bench),
        "cores": lambda: training.cores(bench, scene),
        "peers": lambda: peers.main(bench),
    }
    stages[arguments.stage]()


if __name__ == "__main__":
    main()
    # Autograd's thread for the GPU may still be freeing tensors. If Python shut down under it, the
    # process would abort.
    sys.stdout.flush()
    os._exit(0)
