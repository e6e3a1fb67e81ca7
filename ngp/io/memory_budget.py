"""How much memory decoded photos may take."""

import math
import os
from contextlib import suppress
from pathlib import Path

from ngp.errors import InputError

__all__ = ["check_fits"]

_VARIABLE = "NGP_MEMORY_GB"
_SHARE_OF_MACHINE = 0.75
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def check_fits(what: str, n_bytes: int, downscale: int) -> None:
    """Refuse photos that take `n_bytes` at this `downscale`, if that is over the budget."""
    if n_bytes > (budget := _budget()):
        enough = math.ceil(downscale * math.sqrt(n_bytes / budget))
        raise InputError(
            f"{what} need {n_bytes / 1e9:.3g} GB of memory, over the budget of {budget / 1e9:.3g} "
            f"GB. Use --downscale {enough}, or set a larger budget in {_VARIABLE}."
        )


def _budget() -> float:
    if text := os.environ.get(_VARIABLE):
        with suppress(ValueError):
            if float(text) >= 1e-9:
                return float(text) * 1e9
        raise InputError(f"{_VARIABLE} must be a positive number such as 1.5, not {text!r}.")
    limits = [math.inf]
    with suppress(AttributeError, ValueError):  # Not every system can tell.
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    return _SHARE_OF_MACHINE * min(limits)
