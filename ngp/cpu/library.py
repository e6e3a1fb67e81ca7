"""Finds the build of the kernels that suits this CPU."""

import ctypes
import os
import sys
from functools import cache
from pathlib import Path

import torch

from ngp.errors import InputError, NgpError

_ISAS = ("baseline", "avx2", "avx512")
_SUFFIX = ".dll" if sys.platform == "win32" else ".so"


@cache
def load(isa: str) -> ctypes.CDLL:
    path = Path(__file__).with_name(f"libngp_{isa}{_SUFFIX}")
    if not path.exists():
        raise NgpError(
            f"the compiled kernels are missing: there is no {path}. Install the package with "
            "`pip install .`, or with `pip install -e .` to run it from its source folder."
        )
    return ctypes.CDLL(str(path))


@cache
def supported_isas() -> tuple[str, ...]:
    """The instruction sets that this CPU runs, slowest first. On Arm, "baseline" is NEON."""
    best = torch.backends.cpu.get_cpu_capability().lower()
    return _ISAS[: _ISAS.index(best) + 1 if best in _ISAS else 1]


@cache
def default_isa() -> str:
    """The fastest supported instruction set, or the one named by the variable NGP_ISA."""
    isa = os.environ.get("NGP_ISA") or supported_isas()[-1]
    if isa not in supported_isas():
        raise InputError(f"NGP_ISA is '{isa}', but this CPU runs {', '.join(supported_isas())}")
    return isa
