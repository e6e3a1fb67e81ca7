"""Check the CUDA backend on a GPU, time it, and write a report. It takes under 10 minutes.

    python scripts/check_gpu.py --out runs/gpu --scene data/fox

For a machine without a network, pack what it lacks beforehand, and take that folder along:

    python scripts/check_gpu.py --pack build/kit --scene data/fox
    python scripts/check_gpu.py --kit build/kit --out runs/gpu

Each stage has processes of its own, so one that crashes or overruns costs only its part of the
report. Whatever a stage leaves out, the report names, and the exit code is then not 0.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
NO_GPU, LEFT_OUT = 69, 75  # exit codes of a stage
_NO_TESTS = 5  # pytest's, for a share that has none
_VERDICTS = "NO GPU", "FAILED", "TIMED OUT", "INCOMPLETE", "passed"  # from the worst
_MOST_SHARES = 8


class Stage(NamedTuple):
    title: str
    commands: list[list[str]]  # python's arguments, which run at once
    seconds: float
    required: bool = True


def stages(arguments: argparse.Namespace) -> list[Stage]:
    emulate = ["--emulate"] * arguments.emulate
    options = ["--device", arguments.device, "--out", str(arguments.out.resolve()), *emulate]
    scene = ["--scene", str(arguments.scene.resolve())] if arguments.scene else []
    pytest = ["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "-k", arguments.tests]
    if not os.environ.get("NGP_TEST_DATA"):  # PyTorch3D's recorded answers are there.
        pytest.append("--ignore=tests/compat/test_pytorch3d_oracle.py")
    # The tests' time goes to compiling some hundred programs, which cores can share.
    n_shares = max(1, min(_MOST_SHARES, (os.cpu_count() or 1) // 2))
    shares = [
        [*pytest, "--gpu", arguments.device, *emulate, f"--share={k}/{n_shares}"]
        for k in range(n_shares)
    ]

    def own(name: str, *more: str) -> list[list[str]]:
        return [["-m", "scripts.gpu_check", name, *options, *more]]

    return [
        Stage("Self test", own("self_test"), 40),
        Stage("Tests", shares, 170),
        Stage("Demo scene", own("quality"), 50),
        Stage("Real scene", own("real", *scene), 60),
        Stage("A step", own("steps", *scene), 50),
        Stage("Kernels and their references", own("kernels"), 70),
        Stage("The CPU's cores", own("cores", *scene), 60),
        Stage("Peers", own("peers"), 60, required=False),
    ]


def run(command: list[str], seconds: float) -> tuple[str, str]:
    """How a process ended, and what it printed."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            code = subprocess.run(
                [sys.executable, "-u", *command],
                cwd=ROOT,
                stdout=log,
                stderr=log,
                timeout=seconds,
                check=False,
            ).returncode
            known = {0: "passed", NO_GPU: "NO GPU", LEFT_OUT: "INCOMPLETE"}
            verdict = known.get(0 if code == _NO_TESTS and "pytest" in command else code, "FAILED")
        except subprocess.TimeoutExpired:
            verdict = "TIMED OUT"
        log.seek(0)
        output = log.read().strip()
    has_skipped = verdict == "passed" and re.search("^SKIPPED", output, re.MULTILINE)
    return "INCOMPLETE" if has_skipped else verdict, output


def check(arguments: argparse.Namespace) -> bool:
    arguments.out.mkdir(parents=True, exist_ok=True)
    report, sound, patience = arguments.out / "report.md", True, 10 if arguments.emulate else 1
    rehearsal = "A rehearsal on the emulator: its times mean nothing"
    sections = [f"# {rehearsal if arguments.emulate else 'GPU check'}\n"]
    for stage in stages(arguments):
        began, limits = time.monotonic(), [patience * stage.seconds] * len(stage.commands)
        with ThreadPoolExecutor(len(stage.commands)) as pool:
            verdicts, outputs = zip(*pool.map(run, stage.commands, limits), strict=True)
        verdict = min(verdicts, key=_VERDICTS.index)
        sound &= verdict == "passed" or not stage.required
        heading = f"## {stage.title}: {verdict} in {time.monotonic() - began:.0f} s"
        sections.append("\n".join([heading, "", "```", *outputs, "```", ""]))
        print(sections[-1], flush=True)
        report.write_text("\n".join(sections))
        if verdict == "NO GPU":
            break
    print(f"Wrote {report}")
    return sound


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--out", type=Path, default=Path("runs/gpu"), help="the report's folder")
    add("--device", default="cuda:0")
    add("--scene", type=Path, help="a real capture, with poses")
    add("--tests", default="", help="run only the tests that match, as pytest -k")
    add("--emulate", action="store_true", help="rehearse on the emulator, tiny")
    add("--pack", type=Path, metavar="FOLDER", help="only pack a kit, with --scene made small")
    add("--python", default="3.12", help="the version that --pack takes wheels for")
    add("--kit", type=Path, metavar="FOLDER", help="use its packages, kernels and scene")
    arguments = parser.parse_args()
    sys.path.insert(0, str(ROOT))
    from scripts.gpu_check import kit

    if arguments.pack:
        kit.pack(arguments.pack, arguments.scene, arguments.python)
        return 0
    with tempfile.TemporaryDirectory() as site:
        if arguments.kit:
            scene = kit.unpack(arguments.kit, Path(site))
            arguments.scene = arguments.scene or scene
        return 0 if check(arguments) else 1


if __name__ == "__main__":
    sys.exit(main())
