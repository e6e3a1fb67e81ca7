"""State dicts of models that DistributedDataParallel or torch.compile has wrapped."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from ngp.errors import InputError

_WRAPPERS = ("module", "_orig_mod")


def load_weights(model: nn.Module, state: Mapping[str, Any]) -> None:
    """`model.load_state_dict(state)`, whichever parts of either were wrapped."""
    keys = {_bare(key): key for key in model.state_dict()}
    if len(keys) < len(model.state_dict()):
        raise InputError("the model has keys that differ only by 'module': use load_state_dict")
    model.load_state_dict({keys.get(_bare(key), key): value for key, value in state.items()})


def _bare(key: str) -> str:
    *path, name = key.split(".")
    return ".".join([*(part for part in path if part not in _WRAPPERS), name])
