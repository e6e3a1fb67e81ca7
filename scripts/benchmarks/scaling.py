"""How training speed depends on the threads, on the number of photos and on who runs the loop.

    python scripts/benchmarks/scaling.py SCENE

The runs that are compared take turns of a few steps, so a busy machine slows them alike. Memory is
read from /proc, so this needs Linux.
"""

import argparse
import resource
import runpy
from pathlib import Path

import torch

import ngp
from ngp.io.datasets.photos import Photos

OWN_LOOP = Path(__file__).resolve().parents[1] / "examples" / "own_training_loop.py"
TURN = 25


def take_turns(runs: list[tuple[ngp.Trainer, int]]) -> None:
    """Finish each trainer on its number of threads."""
    before = torch.get_num_threads()
    while unfinished := [(trainer, n_threads) for trainer, n_threads in runs if not trainer.done]:
        for trainer, n_threads in unfinished:
            torch.set_num_threads(n_threads)
            for _ in range(TURN):
                if not trainer.done:
                    trainer.step()
    torch.set_num_threads(before)


def threads(photos: Photos, n_steps: int) -> str:
    """The weights do not depend on the threads, so both runs do exactly the same work."""
    n_threads = torch.get_num_threads()
    one, many = (ngp.Trainer(photos, steps=n_steps) for _ in range(2))
    take_turns([(one, 1), (many, n_threads)])
    return (
        f"{n_threads} threads: {one.seconds / many.seconds:.2f} times as fast as one "
        f"({many.seconds:.1f} s against {one.seconds:.1f} s)"
    )


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def more_photos(photos: Photos, n_steps: int) -> str:
    trainers, growths, set_ups = [], [], []
    for n in (1, 10):
        before = resident_bytes()
        cameras = ngp.Cameras.concatenate([photos.cameras] * n)
        trainer = ngp.Trainer(
            Photos.from_pixels(cameras, photos.pixels.repeat(n, 1)), steps=n_steps
        )
        set_ups.append(trainer.seconds)
        trainer.step()
        trainers.append(trainer)
        growths.append(resident_bytes() - before)
    take_turns([(trainer, torch.get_num_threads()) for trainer in trainers])
    few, many = (1e3 * (t.seconds - s) / n_steps for t, s in zip(trainers, set_ups, strict=True))
    return (
        f"Ten times the photos: {many:.1f} ms a step against {few:.1f} ms; "
        f"{(growths[1] - growths[0]) / 1e9:.2f} GB more memory "
        f"for {9 * photos.pixels.nbytes / 1e9:.2f} GB more pixels"
    )


def own_loop(dataset: ngp.Dataset, photos: Photos, n_steps: int) -> str:
    """The example cannot take turns, so the trainer runs before and after it."""
    first, second = (ngp.Trainer(photos, steps=n_steps) for _ in range(2))
    take_turns([(first, torch.get_num_threads())])
    _, own_rate = runpy.run_path(str(OWN_LOOP))["train"](dataset, n_steps)
    take_turns([(second, torch.get_num_threads())])
    rate = (first.n_samples + second.n_samples) / (first.seconds + second.seconds)
    return (
        f"A user's own loop: {own_rate / rate:.0%} of the trainer's samples a second "
        f"({own_rate / 1e6:.2f} M against {rate / 1e6:.2f} M)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scene")
    parser.add_argument("--steps", type=int, default=1300, help="of each run")
    arguments = parser.parse_args()
    dataset = ngp.load_dataset(arguments.scene)
    photos = dataset.train.load()
    print(threads(photos, arguments.steps), flush=True)
    print(more_photos(photos, arguments.steps), flush=True)
    print(own_loop(dataset, photos, arguments.steps))


if __name__ == "__main__":
    main()
