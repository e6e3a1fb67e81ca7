"""The `ngp` command."""

from ngp.cli.entry import main

__all__ = ["main"]
