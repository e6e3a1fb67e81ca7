"""Launchers of kernels/spherical_harmonics.cpp."""

from torch import Tensor

from ngp.cpu.launch import launch
from ngp.native import abi
from ngp.native.memory import empty


def spherical_harmonics(degree: int, directions: Tensor) -> Tensor:
    n = directions.shape[0]
    values = empty(n, degree**2)
    launch(
        abi.SphericalHarmonicsForward(
            degree=degree, n_directions=n, directions=directions, values=values
        )
    )
    return values


def spherical_harmonics_backward(degree: int, directions: Tensor, d_values: Tensor) -> Tensor:
    d_directions = empty(*directions.shape)
    launch(
        abi.SphericalHarmonicsBackward(
            degree=degree,
            n_directions=directions.shape[0],
            directions=directions,
            d_values=d_values,
            d_directions=d_directions,
        )
    )
    return d_directions
