"""format_2 is a promise to users: it is never made again.

It is a room's run with exposure gains and refined poses, stopped at step 120 of 160.
"""

import json
import shutil
from pathlib import Path

import pytest

import ngp
from ngp.cli import main
from ngp.io import read_image
from ngp.pipeline.metrics import psnr

STORED = Path(__file__).with_name("format_2")


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(STORED / "run", tmp_path / "run")


def test_it_renders_as_it_did():
    scene = ngp.load(STORED / "run")
    assert scene.step == 120 and scene.gains is not None and scene.gains.std() > 0
    stored = read_image(STORED / "first_view.png")[..., :3] / 255
    assert psnr(scene.render(scene.cameras[0])[0], stored) > 35  # The marcher may be retuned.


def test_its_results_take_more_scores(run):
    assert main(["eval", str(run), "--scene", str(STORED / "room")]) == 0
    old, new = json.loads((run / "results.json").read_text())["scores"]
    assert new["psnr"] == pytest.approx(old["psnr"], abs=1)


def test_it_resumes(run):
    before, steps = json.loads((run / "results.json").read_text()), []
    ngp.train(
        STORED / "room", run, resume=True, on_step=lambda t: steps.append(t.n_steps), progress=False
    )
    after = json.loads((run / "results.json").read_text())
    assert steps == list(range(121, 161)) and after["finished"] and not before["finished"]
    assert after["training_psnr"] > before["training_psnr"]
