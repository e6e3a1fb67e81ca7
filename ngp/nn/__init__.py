"""Encodings, the fused MLP and their optimizer, as ordinary torch modules.

Inputs may have any leading dimensions and floating dtype. A module's `dtype` is how its weights
are stored; it computes and returns float32, or float64 (in plain torch) if that is its dtype.
Float16 weights get float32 gradients, and need `SparseAdam`.
"""

from ngp.maths.density import bounded_exp
from ngp.nn.adam import SparseAdam
from ngp.nn.grid_encoding import HashGrid, Lattice
from ngp.nn.mlp import FusedMLP
from ngp.nn.spherical_harmonics import SphericalHarmonics
from ngp.nn.waves import Frequency, OneBlob, TriangleWave
from ngp.nn.wrappers import load_weights

__all__ = [
    "Frequency",
    "FusedMLP",
    "HashGrid",
    "Lattice",
    "OneBlob",
    "SparseAdam",
    "SphericalHarmonics",
    "TriangleWave",
    "bounded_exp",
    "load_weights",
]
