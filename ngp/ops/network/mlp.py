"""The fused MLP as a differentiable operation."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ngp.cuda import mlp as cuda
from ngp.native import structs
from ngp.native.inputs import ACTIVATIONS, MlpShape
from ngp.ops.core.double_backward import TwiceDifferentiable
from ngp.ops.core.launch import launch
from ngp.ops.core.operator import operator
from ngp.ops.core.self_test import (
    HALF,
    SAMPLE_MLP,
    Case,
    Cases,
    Random,
)
from ngp.ops.core.single_use import Gradients, Tensors
from ngp.reference.network import mlp as reference

MAX_ENDS, MAX_WIDTH, MAX_HIDDEN_LAYERS = 1024, 128, 16  # of the kernels


@operator
def _mlp(shape: MlpShape, inputs: Tensor, weights: Tensor) -> Tensor:
    return launch(structs.MlpForward(mlp=shape.struct(weights), inputs=inputs))


@operator
def _mlp_backward(
    shape: MlpShape, inputs: Tensor, weights: Tensor, d_outputs: Tensor
) -> tuple[Tensor, Tensor]:
    network = shape.struct(weights)
    return launch(structs.MlpBackward(mlp=network, inputs=inputs, d_outputs=d_outputs))


@operator
def _mlp_double_backward(
    shape: MlpShape, inputs: Tensor, weights: Tensor, d_outputs: Tensor, tangents: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    given = {"inputs": inputs, "d_outputs": d_outputs, "tangents": tangents}
    return launch(structs.MlpBackward(mlp=shape.struct(weights), output_tangents=True, **given))


class FusedMlp(TwiceDifferentiable):
    title = "fused MLP"
    argument_names = ("inputs", "weights")
    kernel = staticmethod(_mlp)
    reference = staticmethod(reference.mlp)

    @staticmethod
    def suits(spec: Any, *inputs: Tensor) -> bool:
        return _is_fusable(*spec) and (inputs[0].is_cpu or cuda.fits(spec[0], inputs[0].device))

    @staticmethod
    def backward_kernel(
        spec: Any, saved: Tensors, d_outputs: Tensors, needed: Sequence[bool]
    ) -> Gradients:
        return _mlp_backward(*spec, *saved, *d_outputs)

    @staticmethod
    def double_backward_kernel(
        spec: Any, saved: Tensors, tangents: Tensor, needed: Sequence[bool]
    ) -> Gradients:
        inputs, weights, d_outputs = saved
        return _mlp_double_backward(spec[0], inputs, weights, d_outputs, tangents)


def _is_fusable(shape: MlpShape) -> bool:
    """The kernels keep no activation's input, which the slopes of "sine" and "silu" need."""
    return (
        shape.activation in ACTIVATIONS
        and shape.output_activation in ACTIVATIONS
        and max(shape.n_inputs, shape.n_outputs) <= MAX_ENDS
        and shape.width <= MAX_WIDTH
        and shape.n_hidden_layers <= MAX_HIDDEN_LAYERS
    )


def mlp(shape: MlpShape, inputs: Tensor, weights: Tensor) -> Tensor:
    """The outputs [N, n_outputs] for `inputs` [N, n_inputs]. Both tensors get gradients."""
    return FusedMlp.run((shape,), inputs, weights)[0]


def self_tests(uniform: Random, normal: Random) -> Cases:
    inputs = normal(700, 32), 0.2 * normal(SAMPLE_MLP.n_weights)
    yield (case := Case(_mlp, reference.mlp, (SAMPLE_MLP, *inputs), HALF))
    yield case.backward(_mlp_backward, inputs, 1e-9 * normal(700, 16))
    smooth = MlpShape(16, 3, 32, 1, "softplus", "tanh", True)
    inputs = normal(300, 16), 0.2 * normal(smooth.n_weights)
    upstream = normal(300, 3), 1e-9 * normal(300, 16)
    yield Case(
        _mlp_double_backward, reference.mlp_double_backward, (smooth, *inputs, *upstream), HALF
    )
