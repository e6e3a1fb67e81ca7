"""Argument parsing, and the turning of errors and warnings into lines and exit codes."""

import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress

import tyro

from ngp.cli.commands import COMMANDS
from ngp.errors import InputError, NgpError, NgpWarning

__all__ = ["main"]

_DESCRIPTION = "Train a radiance field from posed photos, and render new views of it."


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command. Returns 0, or 2 for bad input, 130 for Ctrl-C and 1 for other failures."""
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
        return 130
    except BrokenPipeError:
        # The reader, such as `head`, has left. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (NgpError, OSError) as error:
        _report(f"error: {error}")
        return 2 if isinstance(error, InputError | OSError) else 1
    return 0


def _report(message: str) -> None:
    with suppress(OSError):
        print(" ".join(message.splitlines()).strip(), file=sys.stderr)
