"""Queues the kernel of a struct, as its header says."""

import re
from collections.abc import Callable
from functools import cache
from importlib import import_module
from operator import attrgetter

from ngp.cuda.compiler import Program
from ngp.cuda.driver import WARP, run
from ngp.native.structs import Filled, Struct

_N_THREADS = 256
_THREADS_IN = {"threads": 1, "warps": WARP, "blocks": _N_THREADS}
_BLOCK_SCAN_BYTES = 4 * _N_THREADS // WARP


def launch(args: Filled) -> None:
    _launcher(args.struct)(args)


@cache
def _launcher(struct: Struct) -> Callable[[Filled], None]:
    """If the header gives no launch, `MlpForward` in mlp.h has `ngp.cuda.mlp.mlp_forward`."""
    if struct.launch is None:
        name = re.sub(r"\B([A-Z])", r"_\1", struct.name).lower()
        return getattr(import_module(f"ngp.cuda.{struct.stem}"), name)
    size, unit, members = struct.launch
    macros = [(member.rpartition(".")[2].upper(), attrgetter(member)) for member in members]

    def launch_one(args: Filled) -> None:
        sizes = tuple((name, read(args)) for name, read in macros)
        program = Program(struct.stem, sizes, _N_THREADS, _BLOCK_SCAN_BYTES)
        run(program, args, size(args) * _THREADS_IN[unit])

    return launch_one
