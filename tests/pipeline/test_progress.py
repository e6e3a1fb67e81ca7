import io
from types import SimpleNamespace

import pytest

from ngp.pipeline import progress
from ngp.pipeline.progress import ProgressBar


@pytest.fixture
def run_for_25_seconds(monkeypatch):
    """Runs 5,000 steps under a bar on a false clock, and returns how often the status was read."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)

    def run(**options):
        reads = []
        with ProgressBar("Training", lambda: reads.append(1) or "PSNR 30", **options) as bar:
            for step in range(1, 5001):
                clock.now = step / 200
                bar.update(step / 5000)
        return len(reads)

    return run


def test_a_log_gets_a_plain_line_every_ten_seconds(run_for_25_seconds, capsys):
    assert run_for_25_seconds() == 3
    out, err = capsys.readouterr()
    assert out == ""
    assert err.splitlines() == [
        "Training 40%: PSNR 30, 0:15 left",
        "Training 80%: PSNR 30, 0:05 left",
        "Training 100%: PSNR 30, took 0:25",
    ]


def test_a_terminal_gets_a_bar_five_times_a_second(run_for_25_seconds, capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert 115 <= run_for_25_seconds() <= 126
    out, err = capsys.readouterr()
    assert out == ""
    assert "\x1b[" in err and "PSNR 30, 0:15 left" in err


def test_a_disabled_bar_is_silent(run_for_25_seconds, capsys):
    assert run_for_25_seconds(enabled=False) == 0
    assert capsys.readouterr() == ("", "")


def test_a_closed_log_does_not_end_the_work(run_for_25_seconds, monkeypatch):
    closed = io.StringIO()
    closed.close()
    monkeypatch.setattr("sys.stderr", closed)
    assert run_for_25_seconds() == 3
