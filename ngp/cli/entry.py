"""Argument parsing, and the turning of errors and warnings into lines and exit codes."""

import os
import re
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress

import tyro

from ngp.cli.commands import COMMANDS
from ngp.errors import InputError, NgpError, NgpWarning
from ngp.pipeline.interrupts import Terminated

__all__ = ["main"]

_DESCRIPTION = "Train a radiance field from photos or a video, and render new views of it."
_OUT_OF_MEMORY = re.compile("can't allocate memory|out of memory")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command. Returns 0, or 2 for bad input, 130 or 143 for a signal, and else 1."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", NgpWarning)
            warnings.showwarning = lambda message, *_, **__: _report(f"warning: {message}")
            tyro.extras.subcommand_cli_from_dict(
                COMMANDS,
                prog="ngp",
                description=_DESCRIPTION,
                args=arguments,
                config=(tyro.conf.DisallowNone, tyro.conf.FlagCreatePairsOff),
            )
    except KeyboardInterrupt as interrupt:
        _report(f"Interrupted. {interrupt}")
        return 143 if isinstance(interrupt, Terminated) else 130
    except BrokenPipeError:
        # The reader, such as `head`, has left. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (NgpError, OSError) as error:
        _report(f"error: {error}")
        return 2 if isinstance(error, InputError | OSError) else 1
    except (MemoryError, RuntimeError) as error:
        # Torch has no class of its own for a CPU's allocator that fails.
        if not isinstance(error, MemoryError) and not _OUT_OF_MEMORY.search(str(error)):
            raise
        _report(f"error: Out of memory. Use --downscale, or a smaller model or picture. {error}")
        return 1
    return 0


def _report(message: str) -> None:
    with suppress(OSError):
        print(" ".join(message.splitlines()).strip(), file=sys.stderr)
