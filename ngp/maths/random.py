"""The counter-based random numbers of native/include/random.h, as int64 tensors."""

import torch
from torch import Tensor

GOLDEN = 0x9E3779B9
_MASK = 0xFFFFFFFF


def scramble(x: Tensor) -> Tensor:
    x = ((x ^ (x >> 16)) * 0x85EBCA6B) & _MASK
    x = ((x ^ (x >> 13)) * 0xC2B2AE35) & _MASK
    return x ^ (x >> 16)


def random_bits(key: Tensor | int, index: Tensor | int) -> Tensor:
    return scramble(torch.as_tensor(key + index * GOLDEN) & _MASK)


def unit_from_bits(bits: Tensor) -> Tensor:
    return (bits >> 8).float() * 2**-24


def random_unit(key: Tensor, index: Tensor | int) -> Tensor:
    return unit_from_bits(random_bits(key, index))


def scale_below(bits: Tensor, limit: Tensor | int) -> Tensor:
    return (bits * limit >> 32) & _MASK
