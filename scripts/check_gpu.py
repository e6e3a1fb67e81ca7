"""Check the CUDA backend on a GPU, time it, and write a report. It takes under 8 minutes.

    python scripts/check_gpu.py --out runs/gpu

It runs offline from a bare checkout, with torch, numpy, scipy, scikit-image, pillow, safetensors,
rich, pytest, hypothesis and cuda-bindings. Each stage is a process of its own, so one that crashes
or overruns costs only its own part of the report.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
NO_GPU = 69  # the exit code of a stage that finds none


class Stage(NamedTuple):
    title: str
    arguments: list[str]  # of python
    seconds: float
    required: bool = True


def stages(arguments: argparse.Namespace) -> list[Stage]:
    emulate = ["--emulate"] * arguments.emulate
    options = ["--device", arguments.device, "--out", str(arguments.out.resolve()), *emulate]
    pytest = ["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "-k", arguments.tests]

    def own(name: str) -> list[str]:
        return ["-m", "scripts.gpu_check", name, *options]

    return [
        Stage("Self test", own("self_test"), 40),
        Stage("Tests", [*pytest, "--gpu", arguments.device, *emulate], 230),
        Stage("Demo scene", own("demo"), 60),
        Stage("Kernels and their references", own("kernels"), 70),
        Stage("Peers", own("peers"), 70, required=False),
    ]


def run(stage: Stage, patience: float) -> tuple[str, str]:
    """How a stage ended, and what it printed."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            code = subprocess.run(
                [sys.executable, "-u", *stage.arguments],
                cwd=ROOT,
                stdout=log,
                stderr=log,
                timeout=patience * stage.seconds,
                check=False,
            ).returncode
            verdict = {0: "passed", NO_GPU: "NO GPU"}.get(code, "FAILED")
        except subprocess.TimeoutExpired:
            verdict = "TIMED OUT"
        log.seek(0)
        return verdict, log.read().strip()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=Path("runs/gpu"), help="the report's folder")
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--tests", default="", help="run only the tests that match, as pytest -k")
    parser.add_argument("--emulate", action="store_true", help="rehearse on the emulator, tiny")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    report, sound = arguments.out / "report.md", True

    title = (
        "A rehearsal on the emulator: its times mean nothing" if arguments.emulate else "GPU check"
    )
    sections = [f"# {title}\n"]
    for stage in stages(arguments):
        began = time.monotonic()
        verdict, output = run(stage, 10 if arguments.emulate else 1)
        sound &= verdict == "passed" or not stage.required
        heading = f"## {stage.title}: {verdict} in {time.monotonic() - began:.0f} s"
        sections.append(f"{heading}\n\n```\n{output}\n```\n")
        print(sections[-1], flush=True)
        report.write_text("\n".join(sections))
        if verdict == "NO GPU":
            break
    print(f"Wrote {report}")
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
