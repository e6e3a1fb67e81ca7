"""Run the Windows wheel under Wine, on Windows Python, and compare its score with this system's.

    make test-windows          # or test-windows-short
    python scripts/check_windows.py --tests tests/io/files

Needs Linux on x86-64, Wine and micromamba. All that it installs is in build/windows.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from build_wheels import ROOT, build_sdist, build_wheel

from ngp.ops import current_backend
from ngp.pipeline.bundled import DEMO_SCENE

HOME = ROOT / "build" / "windows"
PYTHON = HOME / "python" / "python.exe"
PACKAGES = PYTHON.parent / "Lib" / "site-packages"
CHECK_INSTALL = ROOT / "scripts" / "check_install.py"
TOLERANCE_DB = 0.2
N_SEEDS = 3  # Rounding alone can move one run's score by the tolerance.
# The short run scores about 22 dB. It is so short that rounding alone moves that by 0.4 dB.
SHORT_FLOOR_DB = 20

WINE = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")} | {
    "WINEPREFIX": str(HOME / "wine"),
    "WINEDEBUG": "-all",
    # Wine's C runtime lacks functions that numpy calls, so Python's own copy goes first. The rest
    # keeps Wine from offering downloads and from adding to the desktop's menus.
    "WINEDLLOVERRIDES": "ucrtbase,vcruntime140,vcruntime140_1,msvcp140=n,b;"
    "mscoree,mshtml,winemenubuilder.exe=",
    "KMP_AFFINITY": "disabled",  # Torch's OpenMP stops at Wine's account of the processors.
    "LC_ALL": "C.UTF-8",  # Wine then knows how files are named here. Its code page is 1252.
}

# Wine 8 lacks the library from which Rust, and so safetensors, gets random numbers.
BCRYPT_PRIMITIVES = """
unsigned char SystemFunction036(void* bytes, unsigned count);
int ProcessPrng(void* bytes, unsigned long long count) { return SystemFunction036(bytes, count); }
"""


def run(*command: object, **options: object) -> str:
    return subprocess.run(list(map(str, command)), check=True, text=True, **options).stdout


def start(*arguments: object, cwd: object = None) -> subprocess.Popen[str]:
    """Windows Python. It gets a pipe, since under Wine it cannot write to our files."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    command = ["wine", PYTHON, *arguments]
    return subprocess.Popen(
        command, env=WINE, cwd=cwd, encoding="cp1252", errors="replace", **streams
    )


def finish(process: subprocess.Popen[str], expect: int = 0) -> str:
    """Show what it prints, and return the last line."""
    line = ""
    with process:
        for line in process.stdout:
            print(line, end="", flush=True)
    if process.returncode != expect:
        sys.exit(f"FAILED: {process.args[2:]} ended with code {process.returncode}, not {expect}")
    return line


@contextmanager
def running_wine() -> Iterator[None]:
    """Keeps Wine's server up between commands, and ends it and its programs afterwards."""
    (HOME / "wine").mkdir(parents=True, exist_ok=True)
    run("wineserver", "--persistent", env=WINE)
    try:
        # The first command starts Wine's services, which would keep its pipes open.
        silent = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        run("wine", "winecfg", "-v", "win10", env=WINE, **silent)
        yield
    finally:
        subprocess.run(["wineserver", "--kill"], env=WINE, check=False)


def install_python() -> None:
    if PYTHON.exists():
        return
    source = "--channel", "conda-forge", "--override-channels", "--platform", "win-64"
    run("micromamba", "create", "--quiet", "--yes", "-p", PYTHON.parent, *source, "python=3.11")
    with TemporaryDirectory() as folder:
        Path(folder, "prng.c").write_text(BCRYPT_PRIMITIVES)
        Path(folder, "rng.def").write_text("LIBRARY advapi32.dll\nEXPORTS\nSystemFunction036\n")
        for command in (
            "cc -target x86_64-windows-gnu -O2 -c prng.c -o prng.o",
            "dlltool -m i386:x86-64 -d rng.def -l rng.lib",
            "lld-link -dll -noentry -export:ProcessPrng -out:bcryptprimitives.dll prng.o rng.lib",
        ):
            run(sys.executable, "-m", "ziglang", *command.split(), cwd=folder)
        shutil.copy(Path(folder, "bcryptprimitives.dll"), PYTHON.parent)


def install_packages(*requirements: str) -> None:
    """By uv, since pip would read the requirements' markers as they hold on Linux."""
    system = "--python-platform", "x86_64-pc-windows-msvc", "--python-version", "3.11"
    install = sys.executable, "-m", "uv", "pip", "install", "--quiet", "--only-binary", ":all:"
    run(*install, *system, "--target", PACKAGES, "--reinstall-package", "fused-ngp", *requirements)


def check_short_run() -> None:
    score = json.loads(finish(start(CHECK_INSTALL, "--short")))
    if score["backend"] != current_backend() or score["psnr"] < SHORT_FLOOR_DB:
        sys.exit(f"FAILED: it must use {current_backend()}, and reach {SHORT_FLOOR_DB} dB")


def compare_scores() -> None:
    differences = []
    for seed in range(N_SEEDS):
        scoring = CHECK_INSTALL, f"--seed={seed}", "--score-only"
        there = json.loads(finish(start(*(scoring if seed else [CHECK_INSTALL]))))
        here = json.loads(run(sys.executable, *scoring, stdout=subprocess.PIPE))
        print(f"Wine:  {there}\nLinux: {here}", flush=True)
        if there["backend"] != here["backend"]:
            sys.exit("FAILED: the two must use one backend")
        differences.append(there["psnr"] - here["psnr"])
    if abs(fmean(differences)) > TOLERANCE_DB:
        sys.exit(f"FAILED: their means must agree within {TOLERANCE_DB} dB")


def check_commands() -> None:
    """Each in a process of its own, and with a Ctrl-C from outside, which Wine makes of SIGINT."""
    with TemporaryDirectory(prefix="Zoë's café ") as folder:
        finish(start("-m", "ngp", "demo", cwd=folder))
        training = start(
            "-m", "ngp", "train", DEMO_SCENE, "--out", "é", "--seconds", "600", cwd=folder
        )
        while training.poll() is None and not Path(folder, "é", "preview.png").exists():
            time.sleep(0.1)
        training.send_signal(signal.SIGINT)
        finish(training, expect=130)


def run_tests(wheel: Path, arguments: list[str]) -> None:
    """The tests import the checkout, so that gets the wheel's kernels."""
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(ROOT, [name for name in archive.namelist() if name.endswith(".dll")])
    finish(start("-m", "pytest", *arguments, cwd=ROOT))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--torch", default="torch", help="the requirement for torch")
    parser.add_argument("--wheel", type=Path, help="one that is built already")
    parts = parser.add_mutually_exclusive_group()
    parts.add_argument("--short", action="store_true", help="only a small run, on one library")
    parts.add_argument("--tests", nargs=argparse.REMAINDER, help="only pytest, with what follows")
    arguments = parser.parse_args()
    if missing := [name for name in ("wine", "micromamba") if not shutil.which(name)]:
        parser.error(f"install {' and '.join(missing)} first")

    isas = current_backend() if arguments.short else ""
    if arguments.short:
        os.environ["CXXFLAGS"] = "-Xclang -O1"  # It compiles faster.
    wheel = arguments.wheel or build_wheel(build_sdist(HOME), "win_amd64", HOME, isas)
    install_python()
    install_packages(arguments.torch, f"{wheel}{'' if arguments.short else '[dev]'}")
    with running_wine():
        if arguments.short:
            check_short_run()
            return
        if arguments.tests is None:
            check_commands()
            compare_scores()
        run_tests(wheel, arguments.tests or [])


if __name__ == "__main__":
    main()
