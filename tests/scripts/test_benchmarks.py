import json
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image

from ngp import load_dataset
from ngp.io import write_mesh
from ngp.mesh import Material, Texture, icosphere

BENCHMARKS = Path(__file__).parents[2] / "scripts" / "benchmarks"

# Reports the budget that it was given as its PSNR, and the downscale as its frame time.
BASELINE = """
import json, sys
print("some chatter")
print(json.dumps({"psnr": float(sys.argv[3]), "frame_s": float(sys.argv[5])}))
"""


def run_script(name, *arguments):
    command = [sys.executable, BENCHMARKS / name, *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture
def lines_of(monkeypatch, capsys):
    """What a script prints. It runs in this process, which has already imported torch."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(BENCHMARKS / name), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    return run


def test_side_by_side_gives_a_table_and_results_that_plot(sphere_dataset, tmp_path):
    report, plot = tmp_path / "results.json", tmp_path / "plot.png"
    baseline = shlex.join([sys.executable, "-c", BASELINE])
    flags = ["--seconds", "0.1", "--baseline-seconds", "3", "9", "--json", report]
    table = run_script("side_by_side.py", f"{sphere_dataset}:2", "--baseline", baseline, *flags)

    ours, *theirs = json.loads(report.read_text())["results"]
    assert [(result["psnr"], result["frame_s"]) for result in theirs] == [(3, 2), (9, 2)]
    assert 0.05 < ours["peak_gb"] < 5 and ours["startup_s"] > 0
    assert f"| {ours['psnr']:.2f} ({ours['psnr'] - 3:+.2f} on its 3 s) |" in table
    assert f"({2 / ours['preview_frame_s']:.1f}x as fast)" in table

    run_script("plot_psnr.py", report, "--out", plot)
    assert Image.open(plot).convert("L").getextrema()[0] < 128


def test_every_kernel_is_rated_against_a_peak(lines_of):
    rows = lines_of("kernels.py", "--items=512", "--trials=1")
    shares = [float(row.split("|")[-2].strip(" %")) for row in rows[2:] if row.startswith("|")]
    assert len(shares) == 9 and max(shares) > 0


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_scaling_reports_threads_photos_and_the_own_loop(lines_of, sphere_dataset):
    threads, photos, own_loop = lines_of("scaling.py", sphere_dataset, "--steps=5")
    assert "times as fast as one" in threads and "ms a step" in photos and "%" in own_loop


def test_the_solver_benchmark_times_one_problem_through_both_interfaces():
    script = runpy.run_path(BENCHMARKS / "solver.py")
    layer = script["layer_trial"](script["front_end"], 6, 1, "CholmodSparseSolver", "implicit")
    torch.testing.assert_close(layer(), script["native_trial"](6)())


def test_the_pose_benchmark_disturbs_cameras_by_what_it_says(sphere_dataset):
    script, cameras = (
        runpy.run_path(BENCHMARKS / "poses.py"),
        load_dataset(sphere_dataset).test.cameras,
    )
    moved = script["disturbed"](cameras, 2.0, distance=4.0)
    assert script["degrees_between"](moved, cameras).tolist() == pytest.approx([2] * 3)
    assert (moved.centers - cameras.centers).norm(dim=1).tolist() == pytest.approx([0.08] * 3)


def test_the_mesh_benchmark_runs_its_jobs_through_the_front_end(tmp_path):
    script, ball = runpy.run_path(BENCHMARKS / "mesh.py"), icosphere(1)
    material = Material(texture=Texture(torch.rand(4, 4, 3)))
    write_mesh(
        tmp_path / "a.obj", ball.replace(uvs=ball.vertices[:, :2].abs(), materials=[material])
    )
    found = script["run"](script["OURS"], "camera_fit", tmp_path / "a.obj", 5)
    assert found["error"] < found["first_error"]
    assert len(script["bumpy_torus"](200).faces) == 200
