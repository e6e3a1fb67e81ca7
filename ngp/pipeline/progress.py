"""Progress on stderr: a bar in a terminal, an occasional plain line in a log."""

import contextlib
import sys
import time
from collections.abc import Callable
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from ngp.pipeline.distributed.ranks import own_rank

_BAR_INTERVAL = 0.2
_LINE_INTERVAL = 10.0


class ProgressBar:
    """A context manager that shows the share done, a status and the time left.

    It draws only inside `update`, so no thread competes with the kernels for a core.

    Args:
        label: What is being done.
        status: Gives a short text, such as the PSNR so far. Called only when drawing.
        enabled: Whether to show anything. Of several ranks, only the first does.
    """

    def __init__(
        self, label: str, status: Callable[[], str] = str, *, enabled: bool = True
    ) -> None:
        self._label = label
        self._status = status
        self._enabled = enabled and sys.stderr is not None and own_rank() == 0
        console = Console(stderr=True)
        self._bar = Progress(
            TextColumn("{task.description}"),
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.fields[details]}"),
            console=console,
            auto_refresh=False,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task(label, total=1.0, details="")
        self._live = self._enabled and (console.is_interactive or console.is_jupyter)
        self._interval = _BAR_INTERVAL if self._live else _LINE_INTERVAL
        self._done = 0.0
        self._first: tuple[float, float] | None = None  # The time and share of the first update.
        self._began = self._drawn = time.monotonic()

    def __enter__(self) -> Self:
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._done > 0:
            self._draw(f"took {_clock(time.monotonic() - self._began)}")
        if self._live:
            self._bar.stop()

    def update(self, done: float) -> None:
        """Record the share done, 0..1. Between drawings this only reads the clock."""
        self._done = min(done, 1.0)
        now = time.monotonic()
        # The pace counts from the first update, which may include time spent on setting up.
        first_time, first_done = self._first = self._first or (now, done)
        if now - self._drawn >= self._interval and first_done < done < 1:
            self._drawn = now
            self._draw(f"{_clock((now - first_time) * (1 - done) / (done - first_done))} left")

    def _draw(self, timing: str) -> None:
        if not self._enabled:
            return
        details = ", ".join(filter(None, [self._status(), timing]))
        if self._live:
            self._bar.update(self._task, completed=self._done, details=details, refresh=True)
        else:
            say(f"{self._label} {self._done:.0%}: {details}")


def say(line: str, *, enabled: bool = True) -> None:
    """Print one line of progress."""
    if enabled and sys.stderr is not None and own_rank() == 0:
        with contextlib.suppress(OSError, ValueError):  # A closed log must not end the work.
            print(line, file=sys.stderr, flush=True)


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"
