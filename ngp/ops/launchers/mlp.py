"""Launchers of the mlp kernels."""

from torch import Tensor

from ngp.native import abi, structs
from ngp.native.inputs import MlpShape
from ngp.ops.launchers.launch import launch


def mlp(shape: MlpShape, inputs: Tensor, weights: Tensor) -> Tensor:
    n = inputs.shape[0]
    outputs = inputs.new_empty(n, shape.n_outputs)
    launch(
        abi.MlpForward(mlp=structs.mlp(shape, weights), n_rows=n, inputs=inputs, outputs=outputs)
    )
    return outputs


def mlp_backward(
    shape: MlpShape, inputs: Tensor, weights: Tensor, d_outputs: Tensor
) -> tuple[Tensor, Tensor]:
    launch(args := structs.mlp_backward(shape, inputs, weights, d_outputs))
    return args.given["d_inputs"], args.given["d_weights"]


def mlp_curvature(
    shape: MlpShape, inputs: Tensor, weights: Tensor, d_outputs: Tensor, tangents: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    paired = {"tangents": tangents, "output_tangents": d_outputs.new_empty(d_outputs.shape)}
    launch(args := structs.mlp_backward(shape, inputs, weights, d_outputs, **paired))
    return args.given["d_inputs"], args.given["d_weights"], args.given["output_tangents"]
