"""Sampling through proposal networks."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from ngp.compat.nerfacc.estimators.base import AbstractEstimator
from ngp.errors import InputError
from ngp.ops.checks import check_choice
from ngp.volume import attenuate, proposal_loss, resample


class PropNetEstimator(AbstractEstimator):
    """Histograms are kept over s in [0, 1], which runs from the near to the far plane.

    Attributes:
        prop_cache: The edges and cumulative masses of each round of a `sampling` with
            `requires_grad`, until the next `compute_loss` uses them up. The last has no masses.
    """

    def __init__(
        self,
        optimizer: torch.optim.Optimizer | None = None,
        scheduler: torch.optim.lr_scheduler.LRScheduler | None = None,
    ) -> None:
        super().__init__()
        self.optimizer, self.scheduler = optimizer, scheduler
        self.prop_cache: list[tuple[Tensor, Tensor | None]] = []

    @torch.no_grad()
    def sampling(
        self,
        prop_sigma_fns: Sequence[Callable[[Tensor, Tensor], Tensor]],
        prop_samples: Sequence[int],
        num_samples: int,
        n_rays: int,
        near_plane: Tensor | float,
        far_plane: Tensor | float,
        sampling_type: str = "lindisp",
        stratified: bool = False,
        requires_grad: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """Starts and ends [R, num_samples]. Each function maps such a pair to densities."""
        check_choice("sampling_type", sampling_type, ("uniform", "lindisp"))
        if len(prop_sigma_fns) != len(prop_samples):
            raise InputError(
                f"got {len(prop_sigma_fns)} prop_sigma_fns but {len(prop_samples)} prop_samples"
            )
        if sampling_type == "lindisp" and not (torch.as_tensor(near_plane) > 0).all():
            raise InputError(f"'lindisp' sampling needs a positive near_plane, got {near_plane}")

        def intervals(s: Tensor) -> tuple[Tensor, Tensor]:
            if sampling_type == "uniform":
                t = s * far_plane + (1 - s) * near_plane
            else:
                t = 1 / (s / far_plane + (1 - s) / near_plane)
            return t[:, :-1], t[:, 1:]

        edges = cdfs = torch.tensor([0.0, 1.0], device=self.device).expand(n_rays, 2)
        rounds: list[tuple[Tensor, Tensor | None]] = []
        for sigma_fn, n in zip(prop_sigma_fns, prop_samples, strict=True):
            edges, _ = resample(edges, cdfs, n, stratified=stratified)
            starts, ends = intervals(edges)
            with torch.set_grad_enabled(requires_grad):
                cdfs = _cumulative(attenuate(sigma_fn(starts, ends), ends - starts)[0])
            rounds.append((edges, cdfs))
        edges, _ = resample(edges, cdfs, num_samples, stratified=stratified)
        if requires_grad:
            self.prop_cache = [*rounds, (edges, None)]
        return intervals(edges)

    @torch.enable_grad()
    def compute_loss(self, trans: Tensor, loss_scaler: float = 1.0) -> Tensor:
        """How far the proposals fall short of bounding the final transmittance [R, num_samples]."""
        rounds, self.prop_cache = self.prop_cache, []
        loss, cdfs = torch.zeros((), device=self.device), _cumulative(trans.detach())
        for edges, proposed in rounds:
            if proposed is not None:
                loss = loss + proposal_loss(rounds[-1][0], cdfs, edges, proposed).mean()
        return loss * loss_scaler

    @torch.enable_grad()
    def update_every_n_steps(
        self, trans: Tensor, requires_grad: bool = False, loss_scaler: float = 1.0
    ) -> float:
        """Train the proposal networks if `requires_grad`, and return their loss."""
        value = 0.0
        if requires_grad:
            if self.optimizer is None or not self.prop_cache:
                raise InputError(
                    "an update needs an optimizer, and a sampling(requires_grad=True) before it"
                )
            loss = self.compute_loss(trans, loss_scaler)
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            value = loss.item()
        if self.scheduler is not None:
            self.scheduler.step()
        return value


def get_proposal_requires_grad_fn(
    target: float = 5.0, num_steps: int = 1000
) -> Callable[[int], bool]:
    """Says at which steps to train the proposals. The pause grows to `target` over `num_steps`."""
    waited = 0

    def is_due(step: int) -> bool:
        nonlocal waited
        due = waited > target * min(step / num_steps, 1)
        waited = 1 if due else waited + 1
        return due

    return is_due


def _cumulative(transmittance: Tensor) -> Tensor:
    """The last interval takes all the light that is left."""
    return 1 - pad(transmittance, (0, 1))
