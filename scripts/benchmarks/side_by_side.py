"""Train and score fused-ngp and a baseline, one after the other, and print a Markdown table.

    python scripts/benchmarks/side_by_side.py data/lego data/fox:2 --revision e2476c7

The baseline is a git revision of this repository, which is built first, or else another trainer.
That is called as `COMMAND SCENE --seconds S --downscale K` and must print a line of JSON
with `psnr` and `frame_s`. It is expected to score a scene's own test split or, without one, every
eighth image; fused-ngp is told to do the same.
"""

import argparse
import json
import os
import platform
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

NGP = [sys.executable, "-m", "ngp"]
IN_SITE = "import sys; sys.path[0] = sys.argv.pop(1); from ngp.cli import main; sys.exit(main())"
ROOT = Path(__file__).resolve().parents[2]
HOLDOUT = 8


@dataclass(frozen=True)
class Scene:
    path: Path
    downscale: int

    @classmethod
    def parse(cls, text: str) -> "Scene":
        path, _, factor = text.rpartition(":")
        scene = cls(Path(path), int(factor)) if path and factor.isdigit() else cls(Path(text), 1)
        if not scene.path.is_dir():
            raise argparse.ArgumentTypeError(f"{scene.path} is not a folder")
        return scene

    @property
    def name(self) -> str:
        return self.path.resolve().name + (f" ÷{self.downscale}" if self.downscale > 1 else "")


@dataclass(frozen=True)
class Result:
    scene: str
    side: str  # "ours" or "baseline"
    seconds: float
    psnr: float
    frame_s: float
    ssim: float | None = None
    preview_psnr: float | None = None
    preview_frame_s: float | None = None
    peak_gb: float | None = None
    startup_s: float | None = None  # All of `ngp train` but training: start, load, save, exit.


def measure_ours(
    scene: Scene, seconds: float, train_flags: list[str], site: Path | None = None
) -> Result:
    """With the package that is installed, or with the one in the folder `site`."""
    ngp = [sys.executable, "-c", IN_SITE, str(site)] if site else NGP
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--out", folder, "--seconds", f"{seconds:g}", "--downscale", str(scene.downscale)]
        if not (scene.path / "transforms_test.json").exists():
            flags += ["--holdout", str(HOLDOUT)]
        wall_s, peak_gb = run_measured([*ngp, "train", str(scene.path), *flags, *train_flags])
        info = run_for_json([*ngp, "info", folder, "--json"])
        full = run_for_json([*ngp, "eval", folder, "--json"])
        preview = run_for_json([*ngp, "eval", folder, "--json", "--preview"])
    return Result(
        scene.name,
        "baseline" if site else "ours",
        seconds,
        full["psnr"],
        full["frame_s"],
        ssim=full["ssim"],
        preview_psnr=preview["psnr"],
        preview_frame_s=preview["frame_s"],
        peak_gb=peak_gb,
        startup_s=wall_s - info["seconds"],
    )


def built(revision: str) -> Path:
    """The folder that a revision's package is installed in. It is kept for the next time."""
    git = ["git", "-C", str(ROOT)]
    commit = subprocess.check_output(
        [*git, "rev-parse", "--verify", f"{revision}^{{commit}}"], text=True
    ).strip()
    site = ROOT / "build" / "revisions" / commit
    if not site.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target"]
        subprocess.run([*pip, str(site), f"git+{ROOT.as_uri()}@{commit}"], check=True)
    return site


def measure_baseline(scene: Scene, seconds: float, command: list[str]) -> Result:
    flags = ["--seconds", f"{seconds:g}", "--downscale", str(scene.downscale)]
    scores = run_for_json([*command, str(scene.path), *flags])
    return Result(scene.name, "baseline", seconds, scores["psnr"], scores["frame_s"])


def run_measured(command: list[str]) -> tuple[float, float]:
    """Run a command; return its wall time in seconds and its peak resident memory in GB."""
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=sys.stderr) as process:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        raise subprocess.CalledProcessError(process.returncode, command)
    unit = 1 if sys.platform == "darwin" else 1024
    return time.perf_counter() - began, usage.ru_maxrss * unit / 1e9


def run_for_json(command: list[str]) -> dict[str, Any]:
    """Run a command; return the last JSON object that it printed on a line of its own."""
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    lines = [line for line in output.splitlines() if line.startswith("{")]
    if not lines:
        sys.exit(f"{shlex.join(command)} printed no line of JSON")
    return json.loads(lines[-1])


def markdown_table(results: list[Result]) -> str:
    """One row per run. Ours are compared with the baseline's run of the nearest budget."""
    header = ["Scene", "Trainer", "Training", "PSNR", "Seconds a frame"]
    header += ["Preview PSNR", "Preview seconds a frame", "Peak memory", "Start-up"]
    rows = [header, ["---"] * len(header)]
    for result in results:
        rivals = [r for r in results if r.scene == result.scene and r.side == "baseline"]
        rival = None
        if result.side == "ours" and rivals:
            rival = min(rivals, key=lambda r: abs(r.seconds - result.seconds))
        rows.append(_cells(result, rival))
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _cells(result: Result, rival: Result | None) -> list[str]:
    def frame(seconds: float | None) -> str:
        if seconds is None:
            return ""
        return f"{seconds:.3f}" + (f" ({rival.frame_s / seconds:.1f}x as fast)" if rival else "")

    def optional(value: float | None, template: str) -> str:
        return "" if value is None else template.format(value)

    lead = f" ({result.psnr - rival.psnr:+.2f} on its {rival.seconds:g} s)" if rival else ""
    return [
        result.scene,
        "fused-ngp" if result.side == "ours" else "baseline",
        f"{result.seconds:g} s",
        f"{result.psnr:.2f}{lead}",
        frame(result.frame_s),
        optional(result.preview_psnr, "{:.2f}"),
        frame(result.preview_frame_s),
        optional(result.peak_gb, "{:.2f} GB"),
        optional(result.startup_s, "{:.1f} s"),
    ]


def describe_machine() -> str:
    name = platform.processor() or platform.machine()
    if (cpuinfo := Path("/proc/cpuinfo")).exists():
        lines = (line for line in cpuinfo.read_text().splitlines() if line.startswith("model name"))
        name = next((line.partition(":")[2].strip() for line in lines), name)
    n_cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return f"{name}, {n_cores} cores"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("scenes", nargs="+", type=Scene.parse, metavar="SCENE[:DOWNSCALE]")
    either = parser.add_mutually_exclusive_group().add_argument
    either("--revision", help="the baseline, as a git revision; without one, only ours runs")
    either("--baseline", type=shlex.split, metavar="COMMAND", help="or as another trainer")
    add("--seconds", nargs="+", type=float, default=[60.0], help="our budgets (default: 60)")
    add("--baseline-seconds", nargs="+", type=float, help="its budgets (default: as ours)")
    add("--train-flags", type=shlex.split, default=[], help="e.g. --train-flags='--seed 1'")
    add("--json", type=Path, metavar="FILE", help="save the results here, after every run")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    machine = describe_machine()
    results: list[Result] = []

    def save() -> None:
        if arguments.json:
            report = {"machine": machine, "results": [asdict(result) for result in results]}
            arguments.json.parent.mkdir(parents=True, exist_ok=True)
            arguments.json.write_text(json.dumps(report, indent=2) + "\n")

    try:
        save()
        site = arguments.revision and built(arguments.revision)
        for scene in arguments.scenes:
            for seconds in arguments.seconds:
                results.append(measure_ours(scene, seconds, arguments.train_flags))
                save()
            for seconds in arguments.baseline_seconds or arguments.seconds:
                if site:
                    results.append(measure_ours(scene, seconds, arguments.train_flags, site))
                elif arguments.baseline:
                    results.append(measure_baseline(scene, seconds, arguments.baseline))
                save()
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
    finally:
        if results:
            print(f"{markdown_table(results)}\n\nMeasured on {machine}.")


if __name__ == "__main__":
    main()
