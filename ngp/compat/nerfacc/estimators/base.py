"""What estimators share."""

import torch
from torch import nn

from ngp.compat.missing import Partial


class AbstractEstimator(Partial, nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("_marker", torch.empty(0), persistent=False)

    @property
    def device(self) -> torch.device:
        return self.get_buffer("_marker").device
