"""One step of Adam on the splats that a picture showed."""

import torch
from torch import Tensor

from ngp.native import header, structs
from ngp.native.splats import Gaussians, SplatRule, SplatView
from ngp.ops.core.backend import is_native
from ngp.ops.core.launch import launch
from ngp.ops.core.operator import InPlace, operator
from ngp.ops.core.self_test import Case, Cases, Random
from ngp.ops.raster.project_splats import tiny_splats
from ngp.reference.raster.project_splats import project_splats
from ngp.reference.training import update_splats as reference


@operator
def _update_splats(
    view: SplatView,
    rule: SplatRule,
    footprints: Tensor,
    sums: Tensor,
    positions: InPlace,
    log_scales: InPlace,
    rotations: InPlace,
    opacity_logits: InPlace,
    harmonics: InPlace,
    moments: InPlace,
    uses: InPlace,
) -> None:
    splats = Gaussians(positions, log_scales, rotations, opacity_logits, harmonics)._asdict()
    picture = {"view": view, "footprints": footprints, "sums": sums}
    launch(structs.UpdateSplats(rule=rule, moments=moments, uses=uses, **picture, **splats))


def new_moments(splats: Gaussians) -> Tensor:
    return splats.positions.new_zeros(len(splats.positions), header.constant("kSplatMomentsSize"))


@torch.no_grad()
def update_splats(
    view: SplatView,
    rule: SplatRule,
    footprints: Tensor,
    sums: Tensor,
    splats: Gaussians,
    moments: Tensor,
    uses: Tensor,
) -> None:
    """Update the last three in place, from the `sums` of `compare_splats` on those `footprints`."""
    kernel = _update_splats if is_native(footprints) else reference.update_splats
    kernel(view, rule, footprints, sums, *splats, moments, uses)


def self_tests(uniform: Random, normal: Random) -> Cases:
    splats, view = tiny_splats(uniform, normal)
    footprints, depths = project_splats(splats, view)
    sums = normal(len(depths), 11) * (depths > 0)[:, None]
    rule = SplatRule(0.5, 0.4, 0.3, 0.6, 0.7, 0.8, 0.5, 0.9, 1e-3, 0.1, 0.3, 1.0)
    state = *splats, uniform(new_moments(splats).shape), uniform(len(depths), 2)
    yield Case(_update_splats, reference.update_splats, (view, rule, footprints, sums, *state))
