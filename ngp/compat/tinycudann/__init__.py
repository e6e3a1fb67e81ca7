"""tiny-cuda-nn's torch interface to the encodings and the MLP of `ngp.nn`.

A module holds one flat `params` in the original's layout, so state dicts pass both ways.
"""

from ngp.compat.tinycudann.modules import (
    Encoding,
    Network,
    NetworkWithInputEncoding,
    free_temporary_memory,
    supports_jit_fusion,
)

__all__ = [
    "Encoding",
    "Network",
    "NetworkWithInputEncoding",
    "free_temporary_memory",
    "supports_jit_fusion",
]
