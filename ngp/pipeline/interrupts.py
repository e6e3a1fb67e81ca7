"""Ctrl-C and SIGTERM, put off until a step and a save are done."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_DEFAULTS: dict[int, Any] = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
}
if sys.platform == "win32":  # Ctrl-Break is the only request to end that another program can send.
    _DEFAULTS[signal.SIGBREAK] = signal.SIG_DFL


class Terminated(KeyboardInterrupt):
    """SIGTERM, as a scheduler sends it, or Ctrl-Break ended the work."""


@contextmanager
def deferred_interrupts(*, relayed: bool = False) -> Iterator[list[type[KeyboardInterrupt]]]:
    """Yields a list, to which the first signal adds the exception that the caller should raise.

    A second one has its usual effect at once. Handlers that the caller has installed stay in place.
    If `relayed`, SIGTERM may come twice, from a scheduler and through torchrun, and counts once.
    """
    pending: list[type[KeyboardInterrupt]] = []
    on_main_thread = threading.current_thread() is threading.main_thread()
    ours = [n for n in _DEFAULTS if on_main_thread and signal.getsignal(n) is _DEFAULTS[n]]

    def restore() -> None:
        for number in ours:
            signal.signal(number, _DEFAULTS[number])

    def defer(number: int, _: object) -> None:
        if not (relayed and number == signal.SIGTERM):
            restore()
        pending.append(KeyboardInterrupt if number == signal.SIGINT else Terminated)

    for number in ours:
        signal.signal(number, defer)
    try:
        yield pending
    finally:
        restore()
