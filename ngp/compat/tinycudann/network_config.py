"""A network's settings, its shape and its weights."""

import math

import torch
from torch import Tensor

from ngp.compat.tinycudann.settings import Settings
from ngp.errors import InputError
from ngp.native.inputs import MlpShape

_ACTIVATIONS = {
    "None": "none",
    "ReLU": "relu",
    "LeakyReLU": "leaky_relu",
    "SiLU": "silu",
    "Exponential": "exp",
    "Sine": "sine",
    "Sigmoid": "sigmoid",
    "Squareplus": "squareplus",
    "Softplus": "softplus",
    "Tanh": "tanh",
}
_FUSED = ("FullyFusedMLP", "MegakernelMLP")
_FUSED_WIDTHS = (16, 32, 64, 128)
_TILE = 16


def read_network(n_inputs: int, n_outputs: int, settings: Settings) -> MlpShape:
    """The shape of the stored weights, whose inputs and outputs are padded to whole tiles."""
    kind = settings.name("otype", "CutlassMLP", (*_FUSED, "CutlassMLP", "MLP"))
    width, n_hidden_layers = settings.count("n_neurons", 128), settings.count("n_hidden_layers", 5)
    if kind in _FUSED and (width not in _FUSED_WIDTHS or not n_hidden_layers):
        raise InputError(
            f"{kind} needs 'n_neurons' of 16, 32, 64 or 128 and a hidden layer, got {width} and "
            f"{n_hidden_layers}. CutlassMLP takes other sizes."
        )
    if not width or not n_inputs:
        raise InputError(f"a network needs neurons and inputs, got {width} and {n_inputs}")
    activation = _ACTIVATIONS[settings.name("activation", "ReLU", _ACTIVATIONS)]
    last = _ACTIVATIONS[settings.name("output_activation", "None", _ACTIVATIONS)]
    settings.warn_of_typos()
    n_inputs, n_outputs = (n + -n % _TILE for n in (n_inputs, n_outputs))
    return MlpShape(n_inputs, n_outputs, width, n_hidden_layers, activation, last, False)


def initialize(shape: MlpShape, weights: Tensor, generator: torch.Generator) -> None:
    """Glorot's rule, or SIREN's for sines."""
    for layer, (matrix, _) in enumerate(shape.split(weights)):
        n_out, n_in = matrix.shape
        bound = math.sqrt(6 / (n_in + n_out))
        if shape.activation == "sine":
            bound = math.sqrt(6 / n_in) if layer else 30 / n_in
        matrix.uniform_(-bound, bound, generator=generator)


def with_ones_as_biases(shape: MlpShape, weights: Tensor, n_inputs: int) -> tuple[MlpShape, Tensor]:
    """The same network for just its first `n_inputs`, given that the others are 1."""
    if n_inputs == shape.n_inputs:
        return shape, weights[: shape.n_weights]
    parts = []
    for layer, (matrix, _) in enumerate(shape.split(weights)):
        n_kept = matrix.shape[1] if layer else n_inputs
        parts += [matrix[:, :n_kept].flatten(), matrix[:, n_kept:].sum(dim=1)]
    return shape._replace(n_inputs=n_inputs, has_biases=True), torch.cat(parts)
