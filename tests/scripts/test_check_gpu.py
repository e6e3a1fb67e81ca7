import os
import re
import subprocess
import sys
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from types import ModuleType

import pytest
import torch
from PIL import Image

import ngp
from scripts.check_gpu import LEFT_OUT, main, run
from scripts.gpu_check import __main__ as stage
from scripts.gpu_check import kit

ROOT = Path(__file__).parents[2]

# Stand-ins with the peers' signatures, which show that the comparison's own code runs.
TINYCUDANN = """
from torch.nn import Linear
def Encoding(n_input_dims, encoding_config): return Linear(n_input_dims, 16)
def Network(n_input_dims, n_output_dims, network_config): return Linear(n_input_dims, n_output_dims)
def NetworkWithInputEncoding(n_input_dims, n_output_dims, encoding_config, network_config):
    return Linear(n_input_dims, n_output_dims)
"""
NERFACC = """
import torch
class OccGridEstimator(torch.nn.Module):
    def __init__(self, roi_aabb, resolution):
        super().__init__()
        self.register_buffer("binaries", torch.zeros(1, *[resolution] * 3, dtype=torch.bool))
    def sampling(self, rays_o, rays_d, *, render_step_size):
        return torch.arange(len(rays_o), device=rays_o.device), rays_o[:, 0], rays_o[:, 1]
def render_weight_from_density(t_starts, t_ends, sigmas, *, ray_indices, n_rays):
    return sigmas, sigmas, sigmas
def accumulate_along_rays(weights, values, *, ray_indices, n_rays):
    return weights[:, None] * values
"""


@pytest.fixture
def check_gpu(monkeypatch, threads):
    """Gives its exit code. The stages that can do so run in this process, which has torch."""

    def run_here(command, seconds):
        if "pytest" in command:
            return run(command, seconds)
        monkeypatch.setattr(sys, "argv", command[1:])
        with redirect_stdout(StringIO()) as output:
            try:
                stage.main()
            except SystemExit as end:
                return {LEFT_OUT: "INCOMPLETE"}.get(end.code, f"{end.code}"), output.getvalue()
        return "passed", output.getvalue()

    def check(*arguments):
        monkeypatch.setattr(sys, "argv", ["check_gpu.py", *map(str, arguments)])
        return main()

    monkeypatch.setattr("scripts.check_gpu.run", run_here)
    return check


def test_the_whole_flow_runs_and_names_what_it_leaves_out(
    emulated, check_gpu, tmp_path, monkeypatch
):
    out = tmp_path / "out"
    for name, source in (("tinycudann", TINYCUDANN), ("nerfacc", NERFACC)):
        monkeypatch.setitem(sys.modules, name, peer := ModuleType(name))
        exec(source, vars(peer))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    code = check_gpu("--emulate", "--out", out, "--tests", "test_resize")
    report = (out / "report.md").read_text()
    assert report.count(": passed in") == 7, report
    assert code == 1 and "Real scene: INCOMPLETE" in report
    assert "Emulated sm_90" in report and "Backend: cuda" in report and "Held-out PSNR" in report
    assert len(re.findall(r" ms \| [\d.]+x \|", report.split("The CPU's cores")[0])) == 25
    assert len(re.findall(r" ms \| [\d.]+x \|", report.split("## Peers")[1])) == 6
    assert Image.open(out / "demo.png").size == (16, 8)


def test_a_stage_that_skips_a_test_is_incomplete():
    assert run(["-c", "print('SKIPPED [1] a.py: no tyro')"], 60)[0] == "INCOMPLETE"
    assert run(["-c", "print('1 passed')"], 60)[0] == "passed"


def test_a_kits_scene_has_the_cameras_of_its_source(sphere_dataset, tmp_path):
    kit._shrink(sphere_dataset, tmp_path / "scene")
    found, expected = (ngp.load_dataset(x).train for x in (tmp_path / "scene", sphere_dataset))
    torch.testing.assert_close(found.cameras.rays(), expected.cameras.rays())
    assert torch.equal(found.image(1), expected.image(1))


def test_without_a_gpu_it_fails_and_says_why(tmp_path):
    command = [sys.executable, ROOT / "scripts" / "check_gpu.py", "--out", tmp_path]
    done = subprocess.run(command, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, check=False)
    cause = "finds no GPU" if torch.version.cuda else "built without CUDA"
    assert done.returncode == 1 and cause in (tmp_path / "report.md").read_text()
