"""Whole training steps: their time on the host and on the device, and the PSNR that they buy."""

import os
import sys
import time
from pathlib import Path

import torch

import ngp
from ngp.cuda import trace
from ngp.io.images.codec import write_image
from ngp.pipeline.bundled import DEMO_SCENE
from ngp.pipeline.scene.pictures import photo_picture
from scripts.gpu_check.timing import Bench

_BUDGETS = 1, 3, 10  # seconds
_MIN_PSNR = 27  # Two CPU cores pass this on the demo scene within seconds.
_SETTLED, _N_TIMED = 600, 100  # steps
_TINY = ngp.TrainConfig(ngp.ModelConfig(log2_table_size=8), batch_size=256, occupancy_resolution=32)


def load(bench: Bench, scene: Path | None) -> ngp.Dataset:
    if scene is None:
        return ngp.load_dataset(DEMO_SCENE, downscale=50 if bench.tiny else 1)
    return ngp.load_dataset(scene, holdout=None if (scene / "transforms_test.json").exists() else 8)


def quality(bench: Bench, out: Path, scene: Path | None) -> None:
    print("Backend:", ngp.ops.current_backend(bench.device), "on", scene or "the demo scene")
    dataset = load(bench, scene)
    photos = dataset.train.load()
    # A first run compiles the kernels, which is no part of the times below.
    budgets = [{"steps": 3}] + ([] if bench.tiny else [{"seconds": x} for x in _BUDGETS])
    print("\n| Seconds | Steps | M samples a second | Held-out PSNR |\n" + "| --- " * 4 + "|")
    for budget in budgets:
        config = _TINY if bench.tiny else None
        trainer = ngp.Trainer(photos, device=bench.device, config=config, **budget)
        while not trainer.done:
            trainer.step()
        psnr = ngp.evaluate(trainer.scene, dataset, progress=False).psnr
        rate = trainer.n_samples / trainer.seconds / 1e6
        print(f"| {trainer.seconds:.1f} | {trainer.n_steps} | {rate:.1f} | {psnr:.2f} |")

    picture = trainer.scene.render(dataset.test.cameras[0])[0].cpu()
    photo = photo_picture(dataset.test.image(0), "white")
    name = "scene.png" if scene else "demo.png"
    write_image(out / name, torch.cat([photo, picture], dim=1))
    if not psnr >= (0 if bench.tiny or scene else _MIN_PSNR):
        sys.exit(f"That is under {_MIN_PSNR} dB. Look at {name}.")


def steps(bench: Bench, scene: Path | None) -> None:
    """The forward kernel is compiled for ever fewer registers, to let more warps be resident."""
    photos = load(bench, scene).train.load()
    state = _settled(bench, photos, bench.device)
    print("| Blocks a multiprocessor | Device | Host |\n" + "| --- " * 3 + "|")
    for n_blocks in (2,) if bench.tiny else (2, 3, 4):
        trace.min_blocks = n_blocks
        trainer = ngp.Trainer(photos, steps=10**6, state=state, device=bench.device)
        device, host = bench.milliseconds(trainer.step)
        print(f"| {trace.min_blocks} | {device:.3f} ms | {host:.3f} ms |")


def cores(bench: Bench, scene: Path | None) -> None:
    photos, n_cores = load(bench, scene).train.load(), os.cpu_count() or 1
    torch.set_num_threads(n_cores)
    state, n_steps = _settled(bench, photos, torch.device("cpu")), 1 if bench.tiny else _N_TIMED
    print("Backend:", ngp.ops.current_backend())
    print("\n| Threads | A step | Speed-up |\n" + "| --- " * 3 + "|")
    times = []
    for n_threads in sorted({n_cores, *(2**k for k in range(n_cores.bit_length()))}):
        torch.set_num_threads(n_threads)
        trainer = ngp.Trainer(photos, steps=10**6, state=state)
        trainer.step()
        began = time.perf_counter()
        for _ in range(n_steps):
            trainer.step()
        times.append(1e3 * (time.perf_counter() - began) / n_steps)
        print(f"| {n_threads} | {times[-1]:.2f} ms | {times[0] / times[-1]:.1f}x |")


def _settled(bench: Bench, photos: ngp.io.Photos, device: torch.device) -> dict[str, object]:
    """The state of a run whose fog has cleared. It goes on with no more occupancy updates."""
    n_steps = 1 if bench.tiny else _SETTLED
    trainer = ngp.Trainer(
        photos, steps=2 * n_steps, device=device, config=_TINY if bench.tiny else None
    )
    for _ in range(n_steps):
        trainer.step()
    state = trainer.state_dict()
    state["tally"]["next_update"] = 0
    return state
