"""Runs one stage."""

import argparse
import os
import sys
import time
from pathlib import Path

import torch

import ngp
from ngp.cuda.driver import gpu_at
from ngp.io.images.codec import write_image
from ngp.ops.core.backend import checked_device
from ngp.ops.core.self_test import find_fault
from ngp.pipeline.bundled import DEMO_SCENE
from ngp.pipeline.scene.pictures import photo_picture
from scripts.check_gpu import NO_GPU
from scripts.gpu_check import kernels, peers
from scripts.gpu_check.timing import Bench

_DEMO_SECONDS = 15
_MIN_PSNR = 27  # Two CPU cores pass this within seconds.


def self_test(bench: Bench, out: Path) -> None:
    gpu = gpu_at(bench.device)
    print(f"{gpu.name}, sm_{gpu.architecture}, {gpu.n_multiprocessors} multiprocessors")
    print(f"torch {torch.__version__}, driver {gpu.driver_version}")
    if fault := find_fault(bench.device):
        sys.exit(fault)
    print("Every kernel matches its reference.")


def demo(bench: Bench, out: Path) -> None:
    print("Backend:", ngp.ops.current_backend(bench.device))
    dataset = ngp.load_dataset(DEMO_SCENE, downscale=50 if bench.tiny else 1)
    tiny = {
        "steps": 3,
        "config": ngp.TrainConfig(
            ngp.ModelConfig(log2_table_size=8), batch_size=256, occupancy_resolution=32
        ),
    }
    budget = tiny if bench.tiny else {"seconds": _DEMO_SECONDS}
    trainer = ngp.Trainer(dataset.train.load(), device=bench.device, **budget)
    began = time.perf_counter()
    while not trainer.done:
        trainer.step()
    torch.cuda.synchronize(bench.device)
    seconds = time.perf_counter() - began
    print(
        f"{trainer.n_steps} steps in {seconds:.1f} s: {1e3 * seconds / trainer.n_steps:.3f} ms a "
        f"step, {trainer.n_samples / seconds / 1e6:.1f} M samples a second"
    )

    picture = trainer.scene.render(dataset.test.cameras[0])[0].cpu()
    photo = photo_picture(dataset.test.image(0), "white")
    write_image(out / "demo.png", torch.cat([photo, picture], dim=1))
    print(scores := ngp.evaluate(trainer.scene, dataset, progress=False))
    if not scores.psnr >= (0 if bench.tiny else _MIN_PSNR):
        sys.exit(f"That is under {_MIN_PSNR} dB. Look at demo.png.")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("stage")
    parser.add_argument("--device")
    parser.add_argument("--out", type=Path)
    parser.add_argument("--emulate", action="store_true")
    arguments = parser.parse_args()
    if arguments.emulate:
        from tests import emulator

        emulator.install()
    stages = {"self_test": self_test, "demo": demo, "kernels": kernels.main, "peers": peers.main}
    try:
        device = checked_device(arguments.device)
    except ngp.InputError as error:
        print(error)
        sys.exit(NO_GPU)
    torch.manual_seed(0)
    stages[arguments.stage](Bench(device, arguments.emulate), arguments.out)
    # Autograd's thread for the GPU may still be freeing tensors. If Python shut down under it, the
    # process would abort.
    sys.stdout.flush()
    os._exit(0)


main()
