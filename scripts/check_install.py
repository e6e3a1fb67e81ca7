"""Use the installed package as a new user would, on any system, and print the score as JSON.

    python scripts/check_install.py [--short]

In a folder with spaces and accents it trains the demo scene, stops with Ctrl-C, resumes, renders a
video, exports a mesh and scores the run. The score depends on the steps alone, so that systems can
be compared. The commands share this process, since loading torch takes longer than most of them.
"""

import argparse
import io
import json
import shutil
import signal
import sys
import tempfile
from contextlib import AbstractContextManager, chdir, redirect_stdout
from pathlib import Path
from unittest.mock import patch

from imageio_ffmpeg import count_frames_and_secs

from ngp import cli
from ngp.io import read_mesh
from ngp.pipeline.bundled import DEMO_SCENE
from ngp.pipeline.training.trainer import Trainer

SCENE, RUN, VIDEO, MESH = "île 島", "première fois", "tour d'île.mp4", "île à moi.glb"
CONFIG, N_FRAMES = "réglages.toml", 3
SHORT_CONFIG = """
batch_size = 4096
march_steps = 64
occupancy_resolution = 32
model = { log2_table_size = 12, finest_resolution = 64 }
"""


def ngp(*arguments: object, expect: int = 0) -> str:
    """Run a command, and return what it printed."""
    print("ngp", *map(ascii, arguments), file=sys.stderr, flush=True)
    with redirect_stdout(io.StringIO()) as printed:
        code = cli.main(list(map(str, arguments)))
    require(code == expect, f"the exit code was {code}, not {expect}")
    return printed.getvalue()


def require(holds: bool, fault: str) -> None:
    if not holds:
        sys.exit(f"FAILED: {fault}")


def ctrl_c_after(n_steps: int) -> AbstractContextManager[object]:
    take_step = Trainer.step

    def step(trainer: Trainer) -> None:
        take_step(trainer)
        if trainer.n_steps == n_steps:
            signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job has none.
    return patch.object(Trainer, "step", step)


def results() -> dict:
    return json.loads(Path(RUN, "results.json").read_bytes())


def lay_out(short: bool) -> None:
    shutil.copytree(DEMO_SCENE, SCENE)
    Path(CONFIG).write_text(SHORT_CONFIG if short else "")
    for file in Path(SCENE).glob("transforms_*.json") if short else ():
        transforms = json.loads(file.read_bytes())
        file.write_text(json.dumps(transforms | {"frames": transforms["frames"][::6]}))


def train(steps: int, downscale: int, seed: int) -> dict[str, object]:
    settings = "--seed", seed, "--steps", steps, "--downscale", downscale, "--config", CONFIG
    with ctrl_c_after(steps // 2):
        ngp("train", SCENE, "--out", RUN, *settings, expect=130)
    require(results()["step"] == steps // 2, "the run was not saved where it stopped")
    ngp("train", RUN, "--resume")
    require(results()["step"] == steps, "the run did not go on to its end")
    psnr = json.loads(ngp("eval", RUN, "--json"))["psnr"]
    return {"psnr": psnr, "steps": steps, "backend": results()["backend"]}


def render_and_export() -> None:
    ngp("render", RUN, "--out", VIDEO, "--frames", N_FRAMES)
    require(count_frames_and_secs(VIDEO)[0] == N_FRAMES, "the video lacks frames")
    ngp("export", RUN, "--out", MESH, "--resolution", 24, "--texture-size", 64, "--refine-steps", 0)
    require(len(read_mesh(MESH).faces) > 100, "the mesh is next to empty")
    left = [file for folder in (".", RUN) for file in Path(folder).glob(".*")]
    require(not left, f"these were left behind: {left!a}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--short", action="store_true", help="a few small photos, a tiny model")
    parser.add_argument("--score-only", action="store_true", help="no video and no mesh")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="Zoë's café ") as folder, chdir(folder):
        lay_out(arguments.short)
        score = train(*((60, 8) if arguments.short else (1000, 2)), arguments.seed)
        if not arguments.score_only:
            render_and_export()
    print(json.dumps(score))


if __name__ == "__main__":
    main()
