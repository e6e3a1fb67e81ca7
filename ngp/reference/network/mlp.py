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
    "softplus": lambda x: functional.softplus(x, beta=10),
    "squareplus": lambda x: (x + (x * x + 0.04).sqrt()) / 2,
    "sine": torch.sin,
    "silu": functional.silu,
}


def mlp(shape: MlpShape, inputs: Tensor, weights: Tensor) -> Tensor:
    *hidden, last = shape.split(weights.to(inputs.dtype))
    for layer in hidden:
        inputs = ACTIVATION_FUNCTIONS[shape.activation](functional.linear(inputs, *layer))
    return ACTIVATION_FUNCTIONS[shape.output_activation](functional.linear(inputs, *last))


def mlp_double_backward(
    shape: MlpShape, inputs: Tensor, weights: Tensor, d_outputs: Tensor, tangents: Tensor
) -> tuple[Tensor, ...]:
    """The gradients of `tangents` . d_inputs by the inputs, the weights and `d_outputs`."""
    x, w, d_y = leaves = [x.detach().requires_grad_() for x in (inputs, weights, d_outputs)]
    d_inputs = torch.autograd.grad(mlp(shape, x, w), x, d_y, create_graph=True)
    return torch.autograd.grad(d_inputs, leaves, tangents, materialize_grads=True)
