import itertools
import json
import runpy
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from PIL import Image

import ngp
from ngp.cli import main
from ngp.io import write_mesh
from ngp.mesh import Material, Texture, icosphere

BENCHMARKS = Path(__file__).parents[2] / "scripts" / "benchmarks"

# Reports the budget that it was given as its PSNR, and the downscale as its frame time.
BASELINE = """
import json, sys
print("some chatter")
print(json.dumps({"psnr": float(sys.argv[3]), "frame_s": float(sys.argv[5])}))
"""


@pytest.fixture
def lines_of(monkeypatch, capfd):
    """What a script prints. It runs in this process, which has already imported torch."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(BENCHMARKS / name), run_name="__main__")
        return capfd.readouterr().out.splitlines()

    return run


@pytest.mark.skipif(sys.platform == "win32", reason="peak memory comes from wait4")
def test_side_by_side_gives_a_table_and_results_that_plot(
    lines_of, sphere_dataset, tmp_path, monkeypatch
):
    def run(command, start_process=subprocess.run, **options):
        """Training is measured as a process. The other commands need none."""
        if command[1:3] != ["-m", "ngp"]:
            return start_process(command, **options)
        with redirect_stdout(StringIO()) as output:
            assert main(command[3:]) == 0
        return SimpleNamespace(stdout=output.getvalue())

    monkeypatch.setattr(subprocess, "run", run)
    report, plot = tmp_path / "results.json", tmp_path / "plot.png"
    baseline = shlex.join([sys.executable, "-c", BASELINE])
    flags = ["--seconds", "0.1", "--baseline-seconds", "3", "9", "--json", report]
    table = lines_of("side_by_side.py", f"{sphere_dataset}:2", "--baseline", baseline, *flags)

    ours, *theirs = json.loads(report.read_text())["results"]
    assert [(result["psnr"], result["frame_s"]) for result in theirs] == [(3, 2), (9, 2)]
    assert 0.05 < ours["peak_gb"] < 5 and ours["startup_s"] > 0
    assert f"| {ours['psnr']:.2f} ({ours['psnr'] - 3:+.2f} on its 3 s) |" in table[2]
    assert f"({2 / ours['preview_frame_s']:.1f}x as fast)" in table[2]

    lines_of("plot_psnr.py", report, "--out", plot)
    (panel,) = runpy.run_path(BENCHMARKS / "plot_psnr.py")["plot"]([report]).axes
    curves = sorted(line.get_xydata().tolist() for line in panel.lines)
    assert curves == [[[0.1, ours["psnr"]]], [[3, 3], [9, 9]]] and Image.open(plot).format == "PNG"


@pytest.mark.skipif(not shutil.which("c++"), reason="the peaks' loops need a C++ compiler")
def test_a_kernels_rate_is_its_work_over_its_time_and_is_set_against_the_peak(
    lines_of, monkeypatch
):
    ticks = itertools.count()
    monkeypatch.setattr(time, "perf_counter", lambda: 1e-4 * next(ticks))
    lines = lines_of("kernels.py", "--items=512", "--trials=1")
    rows = {row[0]: row[1:] for row in (line.strip("| ").split(" | ") for line in lines[2:-2])}
    assert len(rows) == 9
    gigaflops = 2 * 512 * (32 * 64 + 64 * 64 + 64 * 16) / 1e-4 / 1e9
    assert rows["MLP 32-64-64-16, forward"][:2] == ["5.1 M", f"{gigaflops:.3g} GFLOP/s"]
    # Adam moves 7 tensors' bytes. The peak's loop reads and writes those of 4, 4 times over.
    assert rows["Adam, dense float32"][-1] == f"{7 / 32:.0%}"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_scaling_finds_what_a_trainers_clock_shows(lines_of, sphere_dataset, threads, monkeypatch):
    class Clocked(ngp.Trainer):
        """A step takes a millisecond for each photo, which the threads share."""

        seconds = 0.0

        def step(self):
            super().step()
            self.seconds += 1e-3 * len(self.scene.cameras) / torch.get_num_threads()

    threads(2)
    monkeypatch.setattr(ngp, "Trainer", Clocked)
    by_threads, by_photos, _ = lines_of("scaling.py", sphere_dataset, "--steps=2")
    assert by_threads.startswith("2 threads: 2.00 times as fast as one")
    assert by_photos.startswith("Ten times the photos: 80.0 ms a step against 8.0 ms")


def test_the_solver_benchmark_times_one_problem_through_both_interfaces():
    script = runpy.run_path(BENCHMARKS / "solver.py")
    layer = script["layer_trial"](script["front_end"], 6, 1, "CholmodSparseSolver", "implicit")
    torch.testing.assert_close(layer(), script["native_trial"](6)())


def test_the_pose_benchmark_disturbs_cameras_by_what_it_says(sphere_dataset):
    script = runpy.run_path(BENCHMARKS / "poses.py")
    cameras = ngp.load_dataset(sphere_dataset).test.cameras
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


def test_the_step_benchmark_counts_time_outside_the_kernels_as_serial(tiny_photos, threads):
    class Idling(ngp.Trainer):
        def step(self):
            began = time.perf_counter()
            super().step()
            time.sleep(3 * (time.perf_counter() - began))

    threads(2)
    script = runpy.run_path(BENCHMARKS / "step.py")
    assert 0.75 <= script["serial_share"](Idling(tiny_photos, steps=9), 3) < 1
