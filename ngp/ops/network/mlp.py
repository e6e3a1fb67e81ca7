"""The fused MLP as a differentiable operation."""

from collections.abc import Sequence

from torch import Tensor

from ngp.cuda import mlp as cuda
from ngp.native.inputs import ACTIVATIONS, MlpShape
from ngp.ops.core.curvature import Curved
from ngp.ops.core.library import register
from ngp.ops.core.single_use import Gradients, Tensors
from ngp.ops.launchers import mlp as launchers
from ngp.reference.network import mlp as reference

MAX_ENDS, MAX_WIDTH, MAX_HIDDEN_LAYERS = 1024, 128, 16  # of the kernels

_forward = register(
    launchers.mlp, lambda shape, x, weights: x.new_empty(x.shape[0], shape.n_outputs)
)
_backward = register(
    launchers.mlp_backward,
    lambda shape, x, weights, _: (x.new_empty(x.shape), x.new_empty(weights.shape)),
)
_curvature = register(
    launchers.mlp_curvature,
    lambda shape, x, weights, d_outputs, _: tuple(
        x.new_empty(y.shape) for y in (x, weights, d_outputs)
    ),
)


class FusedMlp(Curved):
    title = "fused MLP"
    argument_names = ("inputs", "weights")

    @staticmethod
    def suits(spec: MlpShape, *inputs: Tensor) -> bool:
        return _is_fusable(spec) and (inputs[0].is_cpu or cuda.fits(spec, inputs[0].device))

    @staticmethod
    def twin(spec: MlpShape, *inputs: Tensor) -> Tensors:
        return (reference.mlp(spec, *inputs),)

    @staticmethod
    def kernel(spec: MlpShape, *inputs: Tensor) -> Tensors:
        return (_forward(spec, *inputs),)

    @staticmethod
    def backward_kernel(
        spec: MlpShape, saved: Tensors, d_outputs: Tensors, needed: Sequence[bool]
    ) -> Gradients:
        return _backward(spec, *saved, *d_outputs)

    @staticmethod
    def curvature_kernel(
        spec: MlpShape, saved: Tensors, tangents: Tensor, needed: Sequence[bool]
    ) -> Gradients:
        inputs, weights, d_outputs = saved
        return _curvature(spec, inputs, weights, d_outputs, tangents)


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
    return FusedMlp.run(shape, inputs.contiguous(), weights.contiguous())[0]
