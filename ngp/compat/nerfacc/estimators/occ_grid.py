"""Sampling through an occupancy grid."""

import warnings
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ngp.compat.nerfacc.estimators.base import AbstractEstimator
from ngp.compat.nerfacc.pack import packed_info_of
from ngp.compat.nerfacc.volrend import render_visibility_from_alpha, render_visibility_from_density
from ngp.errors import InputError, NgpWarning
from ngp.volume import OccupancyCascade, traverse

Probe = Callable[[Tensor, Tensor, Tensor], Tensor]


class OccGridEstimator(OccupancyCascade, AbstractEstimator):
    DIM = 3

    def __init__(
        self,
        roi_aabb: Tensor | Sequence[float],
        resolution: Tensor | Sequence[int] | int = 128,
        levels: int = 1,
    ) -> None:
        super().__init__(roi_aabb, resolution, n_boxes=levels)
        self.levels, self.cells_per_lvl = levels, self.binaries[0].numel()
        self._has_warned = False
        self.to(self.aabbs.device)

    @property
    def grid_indices(self) -> Tensor:
        return torch.arange(self.cells_per_lvl, device=self.device)

    @property
    def grid_coords(self) -> Tensor:
        return self.coordinates_of(self.grid_indices)

    @torch.no_grad()
    def sampling(
        self,
        rays_o: Tensor,
        rays_d: Tensor,
        sigma_fn: Probe | None = None,
        alpha_fn: Probe | None = None,
        near_plane: float = 0.0,
        far_plane: float = 1e10,
        t_min: Tensor | None = None,
        t_max: Tensor | None = None,
        render_step_size: float = 1e-3,
        early_stop_eps: float = 1e-4,
        alpha_thre: float = 0.0,
        stratified: bool = False,
        cone_angle: float = 0.0,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The rays, starts and ends [S] of the steps in occupied cells.

        With a function of (starts, ends, rays), hidden and faint samples are dropped.
        """
        near = torch.full(rays_o.shape[:1], near_plane, device=rays_o.device, dtype=torch.float32)
        near = near if t_min is None else near.clamp(min=t_min)
        near = near + torch.rand_like(near) * render_step_size if stratified else near
        far = torch.full_like(near, far_plane)
        far = far if t_max is None else far.clamp(max=t_max)
        found = traverse(
            rays_o,
            rays_d,
            self.binaries,
            self.aabbs,
            step=max(render_step_size, 0),
            cone=cone_angle,
            near=near,
            far=far,
        )
        rays, starts, ends = found.ray_indices, found.starts, found.ends
        if not len(rays):
            self._warn_if_empty()
        probe = sigma_fn if sigma_fn is not None else alpha_fn
        if probe is None or not len(rays) or (alpha_thre <= 0 and early_stop_eps <= 0):
            return rays, starts, ends

        amounts = probe(starts, ends, rays)
        if amounts.shape != starts.shape:
            raise InputError(
                f"sigma_fn or alpha_fn must return shape [{len(rays)}], got {list(amounts.shape)}"
            )
        least_alpha = min(alpha_thre, float(self.occs.mean())) if alpha_thre > 0 else 0.0
        rules = packed_info_of(found.offsets), None, None, early_stop_eps, least_alpha
        if sigma_fn is not None:
            visible = render_visibility_from_density(starts, ends, amounts, *rules)
        else:
            visible = render_visibility_from_alpha(amounts, *rules)
        kept = visible.nonzero()[:, 0]
        return rays[kept], starts[kept], ends[kept]

    def update_every_n_steps(
        self,
        step: int,
        occ_eval_fn: Callable[[Tensor], Tensor],
        occ_thre: float = 1e-2,
        ema_decay: float = 0.95,
        warmup_steps: int = 256,
        n: int = 16,
    ) -> None:
        if not self.training:
            raise RuntimeError("update_every_n_steps is for training. In eval mode, call _update.")
        if step % n == 0:
            self._update(step, occ_eval_fn, occ_thre, ema_decay, warmup_steps)

    def mark_invisible_cells(
        self,
        K: Tensor,
        c2w: Tensor,
        width: int,
        height: int,
        near_plane: float = 0.0,
        chunk: int = 32**3,
    ) -> None:
        self.forbid_unseen(K, c2w, width, height, near=near_plane, chunk=chunk)

    def _update(
        self,
        step: int,
        occ_eval_fn: Callable[[Tensor], Tensor],
        occ_thre: float = 0.01,
        ema_decay: float = 0.95,
        warmup_steps: int = 256,
    ) -> None:
        self.update(
            occ_eval_fn, threshold=occ_thre, decay=ema_decay, everywhere=step < warmup_steps
        )

    def _warn_if_empty(self) -> None:
        if not self._has_warned and not self.binaries.any():
            self._has_warned = True
            warnings.warn(
                "The occupancy grid is empty, so rays get no samples and show the background. It "
                "starts so: call update_every_n_steps first, with a field that has some density.",
                NgpWarning,
                stacklevel=4,
            )
