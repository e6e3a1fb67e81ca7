"""Held-out PSNR of several processes against one at equal steps, and the bytes that a step moves.

    python scripts/benchmarks/ranks.py data/lego:4 data/fox:8 --steps 500

A scene is PATH or PATH:DOWNSCALE. A step holds the same number of samples however many processes
share it. Each process has one thread, and all talk over loopback.
"""

import argparse
import json
import os
import subprocess
import sys
from dataclasses import replace

import ngp
from ngp.pipeline.distributed.ranks import current_ranks

COLUMNS = {
    "scene": "Scene",
    "n_ranks": "Processes",
    "seed": "Seed",
    "psnr": "PSNR",
    "samples": "Samples a step",
    "received": "MB a step into each",
    "table": "Table, MB",
}


def measure(spec: str, n_steps: int, seed: int) -> dict[str, object]:
    path, _, downscale = spec.partition(":")
    dataset = ngp.load_dataset(path, downscale=int(downscale or 1))
    if len(dataset.test):
        dataset = replace(dataset, test=dataset.test.select(range(0, len(dataset.test), 8)))
    else:
        dataset = ngp.load_dataset(path, downscale=dataset.downscale, holdout=8)
    ranks, trainers = current_ranks(), set()
    before = ranks.n_bytes
    scene = ngp.train(dataset, steps=n_steps, seed=seed, on_step=trainers.add, progress=False)
    return {
        "scene": f"{dataset.source.name} ÷{dataset.downscale}",
        "n_ranks": ranks.size,
        "seed": seed,
        "samples": round(trainers.pop().n_samples / n_steps),
        "received": round((ranks.n_bytes - before) / n_steps / 1e6, 2),
        "table": round(scene.field.grid.table.nbytes / 1e6, 1),
        "psnr": round(ngp.evaluate(scene, dataset, progress=False).psnr, 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="+")
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--processes", type=int, nargs="+", default=[1, 2])
    options = parser.parse_args()
    if "RANK" in os.environ:
        for spec in options.scenes:
            for seed in options.seeds:
                row = measure(spec, options.steps, seed)
                if os.environ["RANK"] == "0":
                    print(json.dumps(row), flush=True)
        return

    print("|", " | ".join(COLUMNS.values()), "|\n|" + "---|" * len(COLUMNS))
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    environment = os.environ | loopback | {"OMP_NUM_THREADS": "1"}
    for n in options.processes:
        torchrun = (
            f"-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node {n}"
        )
        command = [sys.executable, *torchrun.split(), *sys.argv]
        output = subprocess.check_output(command, env=environment, text=True)
        for row in map(json.loads, output.splitlines()):
            print("|", " | ".join(str(row[key]) for key in COLUMNS), "|", flush=True)


if __name__ == "__main__":
    main()
