"""The fully fused multilayer perceptron."""

import torch
from torch import Tensor, nn

from ngp.native.inputs import ACTIVATIONS, MlpShape
from ngp.ops.checks import as_rows, check_choice, check_integer, check_storage
from ngp.ops.network.mlp import MAX_ENDS, MAX_HIDDEN_LAYERS, MAX_WIDTH, mlp


class FusedMLP(nn.Module):
    """Maps [..., n_inputs] to [..., n_outputs] in one kernel. Inputs and weights get gradients.

    Args:
        n_inputs: Up to 1024.
        n_outputs: Up to 1024.
        width: Of the hidden layers, from 16 to 128. A multiple of 16 wastes nothing.
        n_hidden_layers: Up to 16.
        activation: "relu", "leaky_relu", "sigmoid", "tanh", "exp", "softplus", "squareplus" or
            "none". Softplus and squareplus are sharpened to f(10 x) / 10.
        output_activation: One of the same.
        bias: Whether the layers have biases, which start at zero.
        dtype: How the weights are stored. Train float16 weights with `SparseAdam`.
        generator: The source of the initial weights; torch's own by default.

    Attributes:
        weights: The one flat parameter. `layers()` gives views of it.

    Internal: `shape`.
    """

    def __init__(
        self,
        n_inputs: int,
        n_outputs: int,
        *,
        width: int = 64,
        n_hidden_layers: int = 1,
        activation: str = "relu",
        output_activation: str = "none",
        bias: bool = False,
        dtype: torch.dtype = torch.float32,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        check_choice("activation", activation, ACTIVATIONS)
        check_choice("output_activation", output_activation, ACTIVATIONS)
        check_storage(dtype)
        self.shape = MlpShape(
            check_integer("n_inputs", n_inputs, 1, MAX_ENDS),
            check_integer("n_outputs", n_outputs, 1, MAX_ENDS),
            check_integer("width", width, 16, MAX_WIDTH),
            check_integer("n_hidden_layers", n_hidden_layers, 0, MAX_HIDDEN_LAYERS),
            activation,
            output_activation,
            bool(bias),
        )
        self.weights = nn.Parameter(torch.zeros(self.shape.n_weights, dtype=dtype))
        for matrix, _ in self.shape.split(self.weights.detach()):
            nn.init.xavier_uniform_(matrix, generator=generator)

    @property
    def n_outputs(self) -> int:
        return self.shape.n_outputs

    def layers(self) -> list[tuple[Tensor, Tensor | None]]:
        """Each layer's matrix [outputs, inputs] and biases, as `torch.nn.Linear` holds them."""
        return self.shape.split(self.weights)

    def forward(self, inputs: Tensor) -> Tensor:
        rows = as_rows("inputs", inputs, self.shape.n_inputs, self.weights)
        outputs = mlp(self.shape, rows, self.weights)
        return outputs if inputs.ndim == 2 else outputs.view(*inputs.shape[:-1], self.n_outputs)

    def extra_repr(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.shape._asdict().items())
