"""The projection of splats as a differentiable operation."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ngp.native import structs
from ngp.native.splats import Gaussians, SplatView
from ngp.ops.core.launch import launch
from ngp.ops.core.operator import operator
from ngp.ops.core.self_test import CAMERA, Case, Cases, Random
from ngp.ops.core.single_use import Gradients, SingleUse, Tensors
from ngp.reference.raster import project_splats as reference


@operator
def _project_splats(splats: Gaussians, view: SplatView) -> tuple[Tensor, Tensor]:
    return launch(structs.ProjectSplats(splats=splats, view=view))


@operator
def _project_splats_backward(
    splats: Gaussians, view: SplatView, footprints: Tensor, depths: Tensor, d_footprints: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    results = {"footprints": footprints, "depths": depths, "d_footprints": d_footprints}
    return launch(structs.ProjectSplatsBackward(splats=splats, view=view, **results))


class ProjectSplats(SingleUse):
    title = "splat projection"
    argument_names = (*Gaussians._fields, "cameras")

    @staticmethod
    def kernel(*arguments: Any) -> Tensors:
        return _project_splats(*_grouped(arguments[:3], arguments[3:]))

    @staticmethod
    def reference(*arguments: Any) -> Tensors:
        return reference.project_splats(*_grouped(arguments[:3], arguments[3:]))

    @classmethod
    def recording_kernel(cls, spec: Any, *inputs: Tensor) -> tuple[Tensors, Tensors]:
        outputs = _project_splats(*_grouped(spec, inputs))
        return outputs, outputs

    @staticmethod
    def backward_kernel(
        spec: Any, saved: Tensors, d_outputs: Tensors, needed: Sequence[bool]
    ) -> Gradients:
        footprints, depths = saved[6:]
        return _project_splats_backward(*_grouped(spec, saved), footprints, depths, d_outputs[0])


class ProjectSplatsInTorch(ProjectSplats):
    """For the gradients that no kernel gives: by a camera, or through a lens that bends lines."""

    @staticmethod
    def suits(spec: Any, *inputs: Tensor) -> bool:
        return False


def _grouped(spec: Any, inputs: Tensors) -> tuple[Gaussians, SplatView]:
    return Gaussians(*inputs[:5]), SplatView(inputs[5], *spec)


def project_splats(splats: Gaussians, view: SplatView) -> tuple[Tensor, Tensor]:
    """Footprints [N, 9], and depths [N] that have no gradient and are 0 where nothing is drawn."""
    bends = view.lens_radius > 0 and any(x.requires_grad for x in splats)
    in_torch = torch.is_grad_enabled() and (bends or view.camera.requires_grad)
    function = ProjectSplatsInTorch if in_torch else ProjectSplats
    footprints, depths = function.run(tuple(view[1:]), *splats, view.camera)
    return footprints, depths.detach()


def tiny_splats(uniform: Random, normal: Random) -> tuple[Gaussians, SplatView]:
    """Some of them are outside the picture."""
    n = 70
    shapes = 0.8 * normal(n, 3), uniform(n, 3) * 2 - 3, normal(n, 4)
    camera = torch.tensor(CAMERA, dtype=torch.float32)
    return Gaussians(*shapes, 3 * normal(n), normal(n, 9, 3)), SplatView(camera, near=0.5)


def self_tests(uniform: Random, normal: Random) -> Cases:
    def project_splats_backward(splats: Gaussians, view: SplatView, d_footprints: Tensor) -> Any:
        return _project_splats_backward(splats, view, *_project_splats(splats, view), d_footprints)

    splats, view = tiny_splats(uniform, normal)
    yield Case(_project_splats, reference.project_splats, (splats, view._replace(lens_radius=0.7)))
    case = Case(_project_splats, lambda *x: reference.project_splats(*x)[0], (splats, view))
    yield case.backward(project_splats_backward, splats, normal(len(splats.positions), 9))
