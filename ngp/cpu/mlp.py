"""Launchers of kernels/mlp.cpp."""

from torch import Tensor

from ngp.cpu.launch import launch
from ngp.native import abi, structs
from ngp.native.inputs import MlpShape
from ngp.native.memory import empty


def mlp(shape: MlpShape, inputs: Tensor, weights: Tensor) -> Tensor:
    n = inputs.shape[0]
    outputs = empty(n, shape.n_outputs)
    launch(
        abi.MlpForward(mlp=structs.mlp(shape, weights), n_rows=n, inputs=inputs, outputs=outputs)
    )
    return outputs


def mlp_backward(
    shape: MlpShape, inputs: Tensor, weights: Tensor, d_outputs: Tensor
) -> tuple[Tensor, Tensor]:
    d_inputs, d_weights = empty(*inputs.shape), empty(*weights.shape)
    launch(
        abi.MlpBackward(
            mlp=structs.mlp(shape, weights),
            n_rows=inputs.shape[0],
            inputs=inputs,
            d_outputs=d_outputs,
            d_inputs=d_inputs,
            d_weights=d_weights,
        )
    )
    return d_inputs, d_weights
