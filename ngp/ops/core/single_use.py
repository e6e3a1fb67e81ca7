"""The autograd Function that every differentiable operation is built on.

Inputs and workspaces all go through `save_for_backward`, so backward frees them, and torch notices
when an optimizer has changed a weight since. Either way a second backward gets a StaleGraphError.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ngp.ops.checks import compute_dtype
from ngp.ops.core import stale_graph
from ngp.ops.core.backend import is_native

Tensors = Sequence[Tensor]
Gradients = Sequence[Tensor | None]


class SingleUse(torch.autograd.Function):
    """An operation on a tuple of constants, its `spec`, and some tensors.

    Attributes:
        title, argument_names: What errors call the operation and its tensors.
        kernel: A static method from `(*spec, *tensors)` to one tensor or several.
        reference: The same in plain torch. It stands in where no kernel applies, which by default
            includes second derivatives.
    """

    title: ClassVar[str]
    argument_names: ClassVar[tuple[str, ...]]
    kernel: ClassVar[Any]
    reference: ClassVar[Any]

    def __init_subclass__(cls) -> None:
        # torch.compile traces these two only if they are static methods.
        def forward(ctx: Any, spec: Any, *inputs: Tensor | None) -> Tensors:
            return cls.record(ctx, spec, *inputs)

        def backward(ctx: Any, *d_outputs: Tensor) -> Gradients:
            return cls.differentiate(ctx, *d_outputs)

        cls.forward, cls.backward = staticmethod(forward), staticmethod(backward)  # type: ignore[method-assign]

    @classmethod
    def recording_kernel(cls, spec: Any, *inputs: Any) -> tuple[Tensors, Tensors]:
        """The outputs, and the workspace that `backward_kernel` gets after the inputs."""
        return _several(cls.kernel(*spec, *inputs)), ()

    @staticmethod
    def backward_kernel(
        spec: Any, saved: Tensors, d_outputs: Tensors, needed: Sequence[bool]
    ) -> Gradients:
        """The gradients by the first inputs. The rest have none."""
        raise NotImplementedError

    @classmethod
    def differentiable_gradients(
        cls, ctx: Any, saved: Tensors, d_outputs: Tensors, needed: Sequence[bool]
    ) -> Gradients:
        """What backward gives after a kernel's forward, if `create_graph` is set."""
        return cls.reference_gradients(ctx.spec, saved[: len(needed)], d_outputs, needed)

    @classmethod
    def has_kernels(cls, spec: Any, *inputs: Any) -> bool:
        return all(is_native(x) for x in inputs if x is not None) and cls.suits(spec, *inputs)

    @staticmethod
    def suits(spec: Any, *inputs: Any) -> bool:
        """Whether the kernels can take this call, and give every gradient that it needs."""
        return True

    @classmethod
    def run(cls, spec: Any, *inputs: Tensor | None) -> Tensors:
        inputs = tuple([x if x is None else x.contiguous() for x in inputs])
        if forward_ad._current_level >= 0:  # A kernel would drop the tangents.
            return cls._reference_outputs(spec, inputs)
        if torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in inputs):
            if not torch.compiler.is_compiling():
                stale_graph.check_inputs(cls.title, cls.argument_names, inputs)
                _widen_gradients(inputs)
            elif any(x is not None and x.dtype == torch.float16 for x in inputs):
                # A compiled graph would round their gradients to float16.
                return torch.compiler.disable(cls.run)(spec, *inputs)
            elif not cls.has_kernels(spec, *inputs):
                return cls._reference_outputs(
                    spec, inputs
                )  # The compiler differentiates it by itself.
            return cls.apply(spec, *inputs)
        if cls.has_kernels(spec, *inputs):
            return _several(cls.kernel(*spec, *inputs))
        return cls._reference_outputs(spec, inputs)

    @classmethod
    def record(cls, ctx: Any, spec: Any, *inputs: Tensor | None) -> Tensors:
        ctx.spec, ctx.native = spec, cls.has_kernels(spec, *inputs)
        if not torch.compiler.is_compiling():
            ctx.origin = stale_graph.Origin.of_caller(cls.title)
        if ctx.native:
            outputs, workspace = cls.recording_kernel(spec, *inputs)
        else:
            outputs, workspace = cls._reference_outputs(spec, inputs), ()
        ctx.save_for_backward(*inputs, *workspace)
        return tuple(outputs)

    @classmethod
    def differentiate(cls, ctx: Any, *d_outputs: Tensor) -> Gradients:
        saved, needed = stale_graph.saved_tensors(ctx), ctx.needs_input_grad[1:]
        if ctx.native and not torch.is_grad_enabled():
            contiguous = [d_output.contiguous() for d_output in d_outputs]
            found = cls.backward_kernel(ctx.spec, saved, contiguous, needed)
            return None, *found, *[None] * (len(needed) - len(found))
        if ctx.native:
            return None, *cls.differentiable_gradients(ctx, saved, d_outputs, needed)
        return None, *cls.reference_gradients(ctx.spec, saved, d_outputs, needed)

    @classmethod
    def _reference_outputs(cls, spec: Any, inputs: Sequence[Any]) -> Tensors:
        with torch.autocast(inputs[0].device.type, enabled=False):
            return _several(cls.reference(*spec, *inputs))

    @classmethod
    def reference_gradients(
        cls, spec: Any, inputs: Tensors, d_outputs: Tensors, needed: Sequence[bool]
    ) -> Gradients:
        create_graph = torch.is_grad_enabled()
        with torch.enable_grad():
            # Aliases keep these derivatives partial when one input was computed from another.
            inputs = [
                x.view_as(x).to(compute_dtype(x)) if need else x
                for x, need in zip(inputs, needed, strict=True)
            ]
            wanted = [x for x, need in zip(inputs, needed, strict=True) if need]
            outputs = cls._reference_outputs(spec, inputs)
            live = [
                k for k, y in enumerate(outputs) if y.requires_grad and d_outputs[k] is not None
            ]
            found = torch.autograd.grad(
                [outputs[k] for k in live],
                wanted,
                [d_outputs[k] for k in live],
                create_graph=create_graph,
                materialize_grads=True,
            )
        gradients = iter(found)
        return [next(gradients) if need else None for need in needed]


def _several(results: Tensor | Tensors) -> Tensors:
    return (results,) if isinstance(results, Tensor) else results


def _widen_gradients(inputs: Sequence[Tensor | None]) -> None:
    """Float16 parameters get float32 gradients: those of a mean loss mostly underflow float16.

    It is set here, as copying, pickling or casting a module loses it.
    """
    for x in inputs:
        if isinstance(x, torch.nn.Parameter) and x.dtype == torch.float16 and x.grad is None:
            x.grad_dtype = torch.float32


class _Guard(torch.autograd.Function):
    """Makes a second backward pass meet one of our errors first, and not one of torch's."""

    @staticmethod
    def forward(ctx: Any, result: Tensor, title: str) -> Tensor:
        ctx.origin = stale_graph.Origin.of_caller(title)
        ctx.save_for_backward(result.new_empty(0))
        return result.detach()  # Unlike a view, it may be edited in place.

    @staticmethod
    def backward(ctx: Any, d_result: Tensor) -> tuple[Tensor, None]:
        stale_graph.saved_tensors(ctx)
        return d_result, None


def guarded(result: Tensor, title: str) -> Tensor:
    """The `result` of the operation `title`, whose last steps are torch's."""
    return _Guard.apply(result, title) if result.requires_grad else result
