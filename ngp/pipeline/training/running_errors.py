"""Running means of the training rays' errors, kept without making the host wait for a GPU."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


class Readback:
    """Queues the copy of a small tensor. Once the host has waited for later work, it is free."""

    def __init__(self, tensor: Tensor) -> None:
        self._copy = tensor.detach().to("cpu", non_blocking=True)
        on_gpu = tensor.is_cuda
        self._arrival = torch.cuda.current_stream(tensor.device).record_event() if on_gpu else None

    def get(self) -> Any:
        """The values, as `Tensor.tolist` gives them."""
        if self._arrival is not None:
            self._arrival.synchronize()
        return self._copy.tolist()


class RunningErrors:
    """A batch's sums count only once a mean is asked for, so that the host need not wait."""

    def __init__(self, first_error: float) -> None:
        self._unread: tuple[int, Readback] | None = None  # the last batch's size and sums
        self._mean_error, self._mean_square, self._n_scored = first_error, 1.0, 0

    @property
    def mean(self) -> float:
        """Of the rays as they are drawn."""
        self.count(self.take())
        return self._mean_error

    @property
    def psnr(self) -> float:
        """Over all pixels."""
        self.count(self.take())
        return -10 * math.log10(max(self._mean_square, 1e-12))

    def note(self, n_rays: int, sums: Tensor) -> None:
        """Keep a batch's `sums` [3], of errors, weighted squares and weights."""
        self.count(self.take())
        self._unread = n_rays, Readback(sums)

    def take(self) -> Sequence[float]:
        """The size and the sums of the batch that was last noted, to be added up and counted."""
        unread, self._unread = self._unread, None
        return (unread[0], *unread[1].get()) if unread else (0, 0, 0, 0)

    def count(self, batch: Sequence[float]) -> None:
        n_rays, total, weighted_squares, total_weight = batch
        if not total_weight or not math.isfinite(total):
            return
        self._mean_error += 0.05 * (total / n_rays - self._mean_error)
        self._n_scored += 1
        mean_square = weighted_squares / total_weight
        self._mean_square += max(0.05, 1 / self._n_scored) * (mean_square - self._mean_square)

    def state(self) -> list[float]:
        return [self.mean, self._mean_square, self._n_scored]

    def restore(self, state: Sequence[float]) -> None:
        self._unread, (self._mean_error, self._mean_square) = None, state[:2]
        self._n_scored = int(state[2])
