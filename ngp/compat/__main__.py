"""`python -m ngp.compat script.py [arguments]` runs a script with the front ends installed.

Without a GPU, what the script asks of "cuda" runs on the CPU.
"""

import runpy
import sys
from functools import partial
from multiprocessing import spawn
from pathlib import Path
from typing import Any

from ngp.compat import install

_USAGE = "usage: python -m ngp.compat SCRIPT.py [ARGUMENTS]"


def main(arguments: list[str]) -> int:
    if arguments[:1] in (["-h"], ["--help"]):
        print(_USAGE)
        return 0
    if not arguments or not Path(arguments[0]).is_file():
        fault = f"error: {arguments[0]} is not a file\n" if arguments else ""
        print(fault + _USAGE, file=sys.stderr)
        return 2
    install(cuda_on_cpu=True)
    _install_in_workers()
    sys.argv, sys.path[0] = arguments, str(Path(arguments[0]).resolve().parent)
    runpy.run_path(arguments[0], run_name="__main__")
    return 0


class _Installation:
    def __reduce__(self) -> tuple[Any, ...]:
        return partial(install, cuda_on_cpu=True), ()


def _install_in_workers() -> None:
    """A spawned process, such as a DataLoader's on macOS and Windows, imports the script anew.

    It unpickles these settings just before.
    """
    settings = spawn.get_preparation_data
    spawn.get_preparation_data = lambda name: settings(name) | {"front ends": _Installation()}


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
