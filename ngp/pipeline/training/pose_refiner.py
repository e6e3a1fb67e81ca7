"""Moves the training cameras towards where the field says that their photos were taken.

A training ray already tells its colour's error and its depth. With the slope of the photo at its
pixel, that makes a row of a Gauss-Newton system for its camera. So no ray is rendered twice, and
the fused kernels need no derivative by the rays.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.geometry.bounds import Bounds
from ngp.geometry.gauge import Gauge, pixel_flow
from ngp.geometry.lie import SE3
from ngp.native.training import PixelPool, RayBatch, RayScores
from ngp.pipeline.distributed.photo_share import PhotoShare
from ngp.pipeline.training.step import Stepped

_FIRST_STEP = 40  # Before it the field is fog, and its depths mean nothing.
_STEPS_PER_UPDATE = 8
_RAYS_PER_CAMERA_AND_STEP = 30
_HUBER_KNEE = 0.2

# The first half of a run is a search, in which these shrink. The second averages out its noise.
_SEARCH = 0.5
_FIRST_SPAN, _LAST_SPAN = 0.016, 0.0006  # in radians, to each side, over which slopes are taken
_FIRST_DAMPING, _LAST_DAMPING = 1.0, 3e-3  # Circling the subject waits until depths are sound.
_LAST_STEP_SIZE = 0.1


class _Rays(NamedTuple):
    images: Tensor
    places: Tensor
    directions: Tensor
    backgrounds: Tensor
    errors: Tensor
    distances: Tensor


class PoseRefiner:
    """Refines all ranks' `cameras`, and keeps their rows in `pool` up to date."""

    def __init__(self, pool: PixelPool, share: PhotoShare, bounds: Bounds) -> None:
        cameras, self._share = share.all_cameras, share
        if cameras.fisheye.any():
            raise InputError("The poses of fisheye cameras cannot be refined. Train without that.")
        self.cameras, self._pool, self._bounds = cameras, pool, bounds
        self._poses = bounds.normalize_poses(cameras.world_from_camera.detach().cpu())
        self._distance = max(1.0, float(self._poses[..., 3].norm(dim=1).median()))
        self._gauge = Gauge(self._poses, self._distance)
        self._pending: list[_Rays] = []

    @torch.no_grad()
    def observe(self, stepped: Stepped, step: int, progress: float) -> None:
        """Take note of a step's rays, and move the cameras once enough have come together."""
        if step < _FIRST_STEP:
            return
        n_kept = _RAYS_PER_CAMERA_AND_STEP * len(self._share)
        batch = RayBatch(*(x[:n_kept] for x in stepped.batch))
        scores, counts = RayScores.of(stepped.scores[:n_kept]), batch.pdf.isfinite()
        distances = scores.opacity * scores.depth + (1 - scores.opacity) * self._distance
        errors = scores.residual.where(counts[:, None], 0)  # Masked pixels pull nowhere.
        rays = batch.images, batch.places, batch.directions, batch.backgrounds, errors, distances
        # Rows past the step's rays hold anything. They become zeros, and then get no weight.
        is_real = torch.arange(len(errors), device=errors.device) < stepped.n_rays
        self._pending.append(
            _Rays(*(x.movedim(0, -1).where(is_real, 0).movedim(-1, 0) for x in rays))
        )
        if len(self._pending) == _STEPS_PER_UPDATE:
            self._update(_Rays(*map(torch.cat, zip(*self._pending, strict=True))), progress)
            self._pending = []

    def state_dict(self) -> dict[str, Any]:
        own = [[x.cpu().clone() for x in rays] for rays in self._pending]
        by_step = zip(*self._share.ranks.all_gather_object(own), strict=True)
        joined = (_Rays(*map(torch.cat, zip(*parts, strict=True))) for parts in by_step)
        pending = {str(k): rays._asdict() for k, rays in enumerate(joined)}
        return {"poses": self._poses, "pending": pending}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if not torch.equal(state["poses"], self._poses):  # Unmoved cameras keep their rounding.
            self._move_to(state["poses"])
        self._pending, device = [], self._pool.cameras.device
        for rays in state["pending"].values():
            own = self._share.is_own[rays["images"]]
            self._pending.append(_Rays(*(rays[name][own].to(device) for name in _Rays._fields)))

    def _update(self, rays: _Rays, progress: float) -> None:
        searched, averaged = min(1, progress / _SEARCH), max(0, progress - _SEARCH) / (1 - _SEARCH)
        span = _FIRST_SPAN * (_LAST_SPAN / _FIRST_SPAN) ** searched
        damping = _FIRST_DAMPING * (_LAST_DAMPING / _FIRST_DAMPING) ** searched
        hessian, gradient = self._normal_equations(rays, span)

        # In these units a turn and a shift move the subject's picture alike. A camera that few rays
        # have told about is damped like the others, and so stays.
        units = hessian.new_tensor([self._distance] * 3 + [1] * 3)
        hessian, gradient = hessian * units * units[:, None], gradient * units
        stiffness = hessian.diagonal(dim1=1, dim2=2).mean(dim=1)
        ridge = damping * (stiffness + stiffness.median()) / 2 + 1e-12
        steps = -torch.linalg.solve(hessian + ridge[:, None].expand(-1, 6).diag_embed(), gradient)
        moved = SE3.retract(self._poses, _LAST_STEP_SIZE**averaged * units * steps)

        self._move_to(self._share.ranks.broadcast(lambda: self._gauge.fix(moved)))

    def _move_to(self, poses: Tensor) -> None:
        self._poses = poses
        self._pool.cameras[:, :12] = self._poses.flatten(1).to(self._pool.cameras)
        world_from_camera = self._bounds.denormalize_poses(self._poses)
        self.cameras = replace(self.cameras, world_from_camera=world_from_camera)

    def _normal_equations(self, rays: _Rays, span: float) -> tuple[Tensor, Tensor]:
        """Each camera's Hessian [N, 6, 6] and gradient [N, 6], in float64 on the CPU."""
        pool, photos = self._pool, rays.images
        pose, focal, _, size = pool.cameras[photos].split([12, 2, 9, 2], dim=1)
        directions = (rays.directions[:, None] @ pose.unflatten(1, (3, 4))[..., :3])[:, 0]

        reach = (span * focal[:, None, :1]).round().clamp_min(1)
        around = rays.places[:, None] + reach * focal.new_tensor([[1, 0], [0, 1], [-1, 0], [0, -1]])
        columns, rows = around.clamp_min(0).minimum(size[:, None] - 1).long().unbind(-1)
        rgba = pool.pixels[pool.starts[photos, :1] + rows * size[:, :1].long() + columns] / 255
        colors = rays.backgrounds[:, None].lerp(rgba[..., :3], rgba[..., 3:])
        slopes = (colors[:, :2] - colors[:, 2:]) / (2 * reach)

        jacobian = slopes.mT @ pixel_flow(directions, rays.distances, focal)
        weights = _HUBER_KNEE / rays.errors.abs().clamp_min(_HUBER_KNEE)
        jacobian = jacobian.where(rays.distances[:, None, None] > 0, 0)
        terms = (weights[..., None] * jacobian).mT @ torch.cat(
            [jacobian, rays.errors[..., None]], -1
        )
        sums = terms.new_zeros(len(pool.cameras), 6, 7).index_add_(0, photos, terms)
        sums = self._share.ranks.all_reduce(sums.cpu().double().nan_to_num(0, 0, 0))
        return sums[..., :6], sums[..., 6]
