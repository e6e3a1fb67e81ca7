import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import torch
from PIL import Image

ROOT = Path(__file__).parents[2]

# Python runs this at its start. None of these is promised on a machine with a GPU.
WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(["tyro", "imageio_ffmpeg", "trimesh"]))
"""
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


def check_gpu(root, *arguments, **environment):
    command = [sys.executable, root / "scripts" / "check_gpu.py", *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, check=False)


def test_the_whole_flow_runs_from_a_bare_checkout(emulated, tmp_path):
    checkout, packages, out = tmp_path / "checkout", tmp_path / "packages", tmp_path / "out"
    shutil.copytree(
        ROOT, checkout, ignore=shutil.ignore_patterns(".*", "*.so", "*.dll", "build", "runs")
    )
    packages.mkdir()
    modules = {"sitecustomize": WITHOUT_EXTRAS, "tinycudann": TINYCUDANN, "nerfacc": NERFACC}
    for name, text in modules.items():
        (packages / f"{name}.py").write_text(text)

    environment = {"PYTHONPATH": str(packages), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    tests = "test_photo_loss or test_resize or follows_the_cpus"
    done = check_gpu(checkout, "--emulate", "--out", out, "--tests", tests, **environment)
    report = (out / "report.md").read_text()
    assert done.returncode == 0 and report.count(": passed in") == 5, report
    assert "Emulated sm_90" in report and "Backend: cuda" in report and "Held-out PSNR" in report
    assert "4 passed, 1 skipped" in report and "the compiled kernels are missing" in report
    assert len(re.findall(r" ms \| [\d.]+x \|", report)) == 25 + 6
    assert Image.open(out / "demo.png").size == (16, 8)


def test_without_a_gpu_it_fails_and_says_why(tmp_path):
    done = check_gpu(ROOT, "--out", tmp_path, CUDA_VISIBLE_DEVICES="")
    cause = "finds no GPU" if torch.version.cuda else "built without CUDA"
    assert done.returncode == 1 and cause in (tmp_path / "report.md").read_text()
