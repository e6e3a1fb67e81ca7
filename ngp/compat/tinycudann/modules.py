"""The three modules."""

import copy
import gc
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ngp.compat.missing import Partial
from ngp.compat.tinycudann.encoders import Encoder, Identity
from ngp.compat.tinycudann.encoding_config import read_encoder
from ngp.compat.tinycudann.network_config import initialize, read_network, with_ones_as_biases
from ngp.compat.tinycudann.settings import Settings
from ngp.errors import InputError, NgpWarning
from ngp.native.inputs import MlpShape
from ngp.native.memory import large_empty
from ngp.nn.grid_encoding import INITIAL_RANGE
from ngp.ops.checks import as_rows, check_integer
from ngp.ops.network.mlp import mlp

Config = Mapping[str, Any]


def free_temporary_memory() -> None:
    """Workspaces are torch's own tensors, so this only collects garbage."""
    gc.collect()


def supports_jit_fusion() -> bool:
    return False


class Description(NamedTuple):
    """What programs read from `native_tcnn_module`."""

    settings: dict[str, Any]

    def hyperparams(self) -> dict[str, Any]:
        return copy.deepcopy(self.settings)


class Module(Partial, nn.Module):
    """Maps [..., n_input_dims] to [..., n_output_dims] of `dtype`.

    Arithmetic is float32, or float64 after `.double()`. The input and `params` get derivatives of
    any order. `params` holds the network's weights and then the encoding's.
    """

    _dtype: torch.dtype | None = None

    def __init__(
        self,
        n_input_dims: int,
        n_output_dims: int,
        encoder: Encoder,
        network: MlpShape | None,
        description: dict[str, Any],
        seed: int,
        dtype: torch.dtype | None,
    ) -> None:
        super().__init__()
        if dtype not in (None, torch.float16, torch.float32):
            raise InputError(f"dtype must be None, torch.float16 or torch.float32, got {dtype}")
        self.n_input_dims, self.n_output_dims = n_input_dims, n_output_dims
        self.seed, self._dtype = seed, dtype
        self.jit_fusion = False
        self.native_tcnn_module = Description(description)
        # Surplus outputs are the last rows of the last matrix, so the rest is a network too.
        self._network = network and network._replace(n_outputs=n_output_dims)
        self._encoder = encoder

        n_weights = network.n_weights if network else 0
        params = large_empty((n_weights + encoder.n_params,), torch.float32)
        generator = torch.Generator().manual_seed(int(seed))
        if network:
            initialize(network, params, generator)
        params[n_weights:].uniform_(-INITIAL_RANGE, INITIAL_RANGE, generator=generator)
        self.params = nn.Parameter(params.to(_birthplace()))
        self.loss_scale = 128.0 if self.dtype == torch.float16 else 1.0

    @property
    def dtype(self) -> torch.dtype:
        """By default float16 on a GPU. On a CPU no scaler would keep its small gradients alive."""
        return self._dtype or (torch.float32 if self.params.is_cpu else torch.float16)

    @dtype.setter
    def dtype(self, dtype: torch.dtype) -> None:
        self._dtype = dtype

    def forward(self, x: Tensor) -> Tensor:
        if isinstance(x, Tensor) and x.is_cpu and self.params.is_cuda:
            warnings.warn("The input is on the CPU, and is moved to the GPU.", NgpWarning, 2)
            x = x.to(self.params.device)
        rows = as_rows("x", x, self.n_input_dims, self.params)
        params, network = self.params.to(rows.dtype), self._network
        if network is None:
            outputs, _ = self._encoder.encode(rows, params, 0)
            if not len(params):  # They join the graph too, or DistributedDataParallel would wait.
                outputs = outputs + params.sum()
        elif isinstance(self._encoder, Identity) and rows.is_cpu:
            # Padding would copy the batch. On a GPU that is cheaper than the launches to avoid it.
            features, weights = self._encoder.encode(rows, params, 0)
            network, weights = with_ones_as_biases(network, weights, self.n_input_dims)
            outputs = mlp(network, features, weights)
        else:
            n_padding = network.n_inputs - self._encoder.n_outputs
            features, weights = self._encoder.encode(rows, params, n_padding)
            outputs = mlp(network, features, weights[: network.n_weights])
        dtype = torch.float64 if rows.dtype == torch.float64 else self.dtype
        outputs = outputs.to(dtype)
        return outputs.contiguous().view(*x.shape[:-1], self.n_output_dims)

    def extra_repr(self) -> str:
        return (
            f"n_input_dims={self.n_input_dims}, n_output_dims={self.n_output_dims}, "
            f"seed={self.seed}, dtype={self.dtype}, hyperparams={self.native_tcnn_module.settings}"
        )

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        # The machine that trained it may have rounded some levels' sizes the other way.
        stored = state_dict.get(prefix + "params")
        if isinstance(stored, Tensor) and (surplus := stored.numel() - self.params.numel()):
            wanted = self._encoder.n_params + surplus
            if fitting := next(
                (e for e in self._encoder.roundings() if e.n_params == wanted), None
            ):
                self._encoder, self.params.grad = fitting, None
                self.params.data = large_empty(stored.shape, self.params.dtype, self.params.device)
        super()._load_from_state_dict(state_dict, prefix, *args)


class Encoding(Module):
    def __init__(
        self,
        n_input_dims: int,
        encoding_config: Config,
        seed: int = 1337,
        dtype: torch.dtype | None = None,
    ) -> None:
        n_inputs = _width("n_input_dims", n_input_dims)
        settings = Settings("encoding_config", encoding_config)
        encoder = read_encoder(n_inputs, settings)
        super().__init__(n_inputs, encoder.n_outputs, encoder, None, settings.resolved, seed, dtype)
        self.encoding_config, self.precision = encoding_config, self.dtype


class _EncodedNetwork(Module):
    def __init__(
        self,
        n_input_dims: int,
        n_output_dims: int,
        encoding_config: Config,
        network_config: Config,
        seed: int = 1337,
        dtype: torch.dtype | None = None,
    ) -> None:
        n_inputs = _width("n_input_dims", n_input_dims)
        n_outputs = _width("n_output_dims", n_output_dims)
        encoder = read_encoder(n_inputs, first := Settings("encoding_config", encoding_config))
        second = Settings("network_config", network_config)
        network = read_network(encoder.n_outputs, n_outputs, second)
        description: dict[str, Any] = {"encoding": first.resolved, "network": second.resolved}
        description["otype"] = "NetworkWithInputEncoding"
        super().__init__(n_inputs, n_outputs, encoder, network, description, seed, dtype)
        self.encoding_config, self.network_config = encoding_config, network_config


class NetworkWithInputEncoding(_EncodedNetwork):
    """Unlike the original, it takes a `dtype` for its output."""


class Network(_EncodedNetwork):
    """Unlike the original, it takes a `dtype` for its output."""

    def __init__(
        self,
        n_input_dims: int,
        n_output_dims: int,
        network_config: Config,
        seed: int = 1337,
        dtype: torch.dtype | None = None,
    ) -> None:
        identity = {"otype": "Identity"}
        super().__init__(n_input_dims, n_output_dims, identity, network_config, seed, dtype)


def _width(name: str, value: int) -> int:
    return check_integer(name, value, 1, 2**20)


def _birthplace() -> torch.device:
    """A GPU if there is one, as programs for the original expect."""
    device = torch.get_default_device()
    return torch.device("cuda") if device.type == "cpu" and torch.cuda.is_available() else device
