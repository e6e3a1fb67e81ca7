"""Ending and slowing the processes that do a job's work."""

import subprocess
import sys
from contextlib import suppress

import psutil

_NICENESS = 5
_KILL_SECONDS = 5


def kill(process: subprocess.Popen[bytes]) -> None:
    """End `process` and its children, and wait until they have let go of their files.

    On Windows a virtual environment's Python is a launcher, whose child does the work.
    """
    if process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            children = psutil.Process(process.pid).children(recursive=True)
            for child in children:
                child.kill()
            psutil.wait_procs(children, _KILL_SECONDS)
    process.kill()
    process.wait()


def lower_own_priority() -> None:
    process = psutil.Process()
    if sys.platform == "win32":
        process.nice(psutil.BELOW_NORMAL_PRIORITY_CLASS)
    else:
        process.nice(process.nice() + _NICENESS)
