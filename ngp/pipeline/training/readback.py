"""Numbers on their way from a device, so that the host need not stop for them."""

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
