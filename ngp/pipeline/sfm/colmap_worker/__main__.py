import json
import os
import signal
import sys
import threading

from . import send


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # What Ctrl-C means is the parent's decision.
    job = json.loads(sys.stdin.buffer.readline())
    threading.Thread(target=_end_with_parent, daemon=True).start()

    from .reconstruction import reconstruct  # COLMAP is slow to load, so the watch comes first.

    send(reasons=reconstruct(**job))


def _end_with_parent() -> None:
    """However the parent ends, its end of stdin closes."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    main()
