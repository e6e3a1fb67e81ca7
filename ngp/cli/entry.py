"""Argument parsing, and the turning of errors and warnings into lines and exit codes."""

import io
import os
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress

import tyro

from ngp.cli.commands import COMMANDS
from ngp.errors import InputError, NgpError, NgpWarning
from ngp.pipeline.distributed.ranks import (
    own_rank,
    ranks_that_share,
    single_process,
    together,
)
from ngp.pipeline.interrupts import Terminated

_DESCRIPTION = "Train a radiance field from photos or a video, and render new views of it."
_OUT_OF_MEMORY = re.compile("can't allocate memory|out of memory")

_SHARED_COMMANDS = ("train", "eval", "render")  # The first rank runs any other alone.


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command. Returns 0, or 2 for bad input, 130 or 143 for a signal, and else 1."""
    command = next(iter(sys.argv[1:] if arguments is None else arguments), "")
    if own_rank() and command not in _SHARED_COMMANDS:
        return 0
    if isinstance(sys.stdout, io.TextIOWrapper):  # Paths are printed, and need not be valid text.
        is_utf_8 = sys.stdout.encoding.lower() == "utf-8"
        sys.stdout.reconfigure(errors="surrogateescape" if is_utf_8 else "backslashreplace")
    try:
        with warnings.catch_warnings(), _running(command):
            warnings.simplefilter("default", NgpWarning)
            warnings.showwarning = _show_warning
            tyro.extras.subcommand_cli_from_dict(
                COMMANDS,
                prog="ngp",
                description=_DESCRIPTION,
                args=arguments,
                config=(tyro.conf.DisallowNone, tyro.conf.FlagCreatePairsOff),
            )
    except KeyboardInterrupt as interrupt:
        _report_end(f"Interrupted. {interrupt}", interrupt)
        return 143 if isinstance(interrupt, Terminated) else 130
    except BrokenPipeError:
        # The reader, such as `head`, has left. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (NgpError, OSError) as error:
        _report_end(f"error: {error}", error)
        return 2 if isinstance(error, InputError | OSError) else 1
    except (MemoryError, RuntimeError) as error:
        # Torch has no class of its own for a CPU's allocator that fails.
        if not isinstance(error, MemoryError) and not _OUT_OF_MEMORY.search(str(error)):
            raise
        advice = "Use --downscale, or a smaller model or picture."
        _report_end(f"error: Out of memory. {advice} {error}", error)
        return 1
    return 0


@contextmanager
def _running(command: str) -> Iterator[None]:
    """The block in which `command` runs. Only the first rank's results are printed."""
    muted = redirect_stdout(io.StringIO()) if own_rank() else nullcontext()
    with muted, together() if command in _SHARED_COMMANDS else single_process():
        yield


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    if own_rank() == 0:
        _report(f"warning: {message}")


def _report_end(message: str, cause: BaseException) -> None:
    """What ends all ranks is printed by the first, before torchrun hears of it and stops that."""
    ranks = ranks_that_share(cause)
    if ranks.is_first:
        _report(message)
    with suppress(NgpError):
        ranks.barrier()


def _report(message: str) -> None:
    with suppress(OSError):
        print(" ".join(message.splitlines()).strip(), file=sys.stderr)
