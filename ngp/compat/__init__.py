"""Front ends that let programs written for other libraries run on this one, unchanged.

Call `install()` before their imports, or run `python -m ngp.compat script.py`.
"""

import sys
import warnings
from importlib import import_module

from ngp.compat.cuda_on_cpu import run_cuda_on_cpu
from ngp.compat.missing import explain_missing_names
from ngp.errors import NgpWarning
from ngp.ops.core.stale_graph import explain_every_backward

__all__ = ["install"]

_FRONT_ENDS = ("nerfacc", "pytorch3d", "theseus", "tinycudann")


def install(*, cuda_on_cpu: bool = False) -> None:
    """Make the originals' names import our front ends, whether or not they are installed.

    From then on, a backward pass that reaches a tensor kept from an earlier batch names it.

    Args:
        cuda_on_cpu: On a machine without a GPU, run on the CPU what the program asks of "cuda".
    """
    explain_every_backward()
    if cuda_on_cpu:
        run_cuda_on_cpu()
    for name in _FRONT_ENDS:
        front_end = import_module(f"{__name__}.{name}")
        if sys.modules.get(name, front_end) is not front_end:
            warnings.warn(
                f"{name} was imported before ngp.compat.install(), and code that holds it keeps "
                "the original. Call install() first.",
                NgpWarning,
                stacklevel=2,
            )
        # Submodules too, or importing one by the original's name would run its file again.
        for key, module in list(sys.modules.items()):
            if f"{key}.".startswith(f"{front_end.__name__}."):
                sys.modules[key.removeprefix(f"{__name__}.")] = module
                explain_missing_names(module)
