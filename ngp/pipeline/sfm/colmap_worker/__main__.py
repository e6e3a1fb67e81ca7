import json
import os
import signal
import sys
import threading

from . import send


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # What Ctrl-C means is the parent's decision.
    job = json.loads(sys.stdin.buffer.readline())
    # On Windows, a library that looks at stdin as it loads would wait for the read below.
    pipe = os.dup(sys.stdin.fileno())
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
    threading.Thread(target=_end_with_parent, args=[pipe], daemon=True).start()

    from .reconstruction import reconstruct  # COLMAP is slow to load, so the watch comes first.

    send(reasons=reconstruct(**job))


def _end_with_parent(pipe: int) -> None:
    """However the parent ends, its end of the pipe closes."""
    os.read(pipe, 1)
    os._exit(1)


if __name__ == "__main__":
    main()
