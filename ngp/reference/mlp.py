"""The multilayer perceptron."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from ngp.native.inputs import MlpShape

ACTIVATION_FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "none": lambda x: x,
    "relu": torch.relu,
    "leaky_relu": functional.leaky_relu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "exp": torch.exp,
}


def mlp(shape: MlpShape, inputs: Tensor, weights: Tensor) -> Tensor:
    *hidden, last = shape.split(weights.to(inputs.dtype))
    for layer in hidden:
        inputs = ACTIVATION_FUNCTIONS[shape.activation](functional.linear(inputs, *layer))
    return ACTIVATION_FUNCTIONS[shape.output_activation](functional.linear(inputs, *last))
