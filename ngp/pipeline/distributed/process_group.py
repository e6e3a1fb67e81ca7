"""`Ranks` on torch.distributed. Only a job of several processes imports this.

Every exchange begins with a handshake: an all-gather of one short row, whose first number says
whether its rank has failed. A rank that raises can so join whichever exchange the others have
reached, and all of them end there.
"""

import atexit
import os
import secrets
import socket
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import PrefixStore, Store
from torch.distributed.constants import default_pg_timeout
from torch.distributed.rendezvous import rendezvous

from ngp.errors import GpuError, InputError, NgpError, NgpWarning, TrainingError
from ngp.ops.core.backend import checked_device
from ngp.pipeline.distributed.collectives import Ranks
from ngp.pipeline.interrupts import Terminated

T = TypeVar("T")

_ROW_LENGTH = 12
_POLL_SECONDS = 0.01
# What an error is to the other ranks: the first of these that it is an instance of.
_KINDS = (InputError, TrainingError, GpuError, Terminated, KeyboardInterrupt, OSError)


class ProcessGroup(Ranks):
    """All ranks of the default group. They talk in groups of their own, and leave that one free."""

    def __init__(self) -> None:
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self._hosts: Any = dist.new_group(backend="gloo")
        self._gpus: dict[torch.device, Any] = {}

    def own_device(self, device: torch.device | str) -> torch.device:
        if str(device) == "cuda" and "LOCAL_RANK" in os.environ and torch.cuda.device_count() > 1:
            device = f"cuda:{os.environ['LOCAL_RANK']}"
        return checked_device(device)

    def all_gather_numbers(self, *numbers: float) -> list[Sequence[float]]:
        with self._exchange(numbers) as columns:
            return columns

    def all_gather_object(self, value: T) -> list[T]:
        with self._exchange():
            return self._all_values(value)

    def gather_object(self, value: T) -> list[T]:
        values: Any = [None] * self.size if self.is_first else None
        with self._exchange():
            dist.gather_object(value, values, dst=0, group=self._hosts)
        return values or []

    def broadcast(self, compute: Callable[[], T]) -> T:
        box: list[Any] = [compute() if self.is_first else None]
        kept = box[0]
        with self._exchange():
            dist.broadcast_object_list(box, src=0, group=self._hosts)
        return kept if self.is_first else box[0]

    def all_gather(self, tensor: Tensor) -> Tensor:
        group, own = self._route(tensor)
        stacked = own.new_empty(self.size, *own.shape)
        with self._exchange():
            dist.all_gather(list(stacked), own, group=group)
        self.n_bytes += (self.size - 1) * own.nbytes
        return stacked.to(tensor.device)

    def all_reduce(self, tensor: Tensor) -> Tensor:
        group, own = self._route(tensor)
        with self._exchange():
            dist.all_reduce(own, group=group)
        self.n_bytes += 2 * (self.size - 1) * own.nbytes // self.size
        return own.to(tensor.device)

    @contextmanager
    def pooled_warnings(self) -> Iterator[None]:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", NgpWarning)
            yield
        pooled = self.gather_object(
            [(str(warning.message), warning.category) for warning in caught]
        )
        for message, category in dict.fromkeys(entry for some in pooled for entry in some):
            warnings.warn(message, category, stacklevel=4)

    @contextmanager
    def shared_errors(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if self._hosts is not None and error is not self.shared_error:
                self.shared_error = error
                with self._contact():
                    self._handshake(True, ())
                    self._all_values(_for_others(error, self.rank))
            raise
        self.barrier()

    @contextmanager
    def _exchange(self, numbers: Sequence[float] = ()) -> Iterator[list[Sequence[float]]]:
        with self._contact():
            failures, *columns = self._handshake(False, numbers)
            if not any(failures):
                yield columns
                return
            self.shared_error = next(filter(None, self._all_values(None)))
        assert self.shared_error is not None
        raise self.shared_error

    @contextmanager
    def _contact(self) -> Iterator[None]:
        """After half an exchange the ranks are out of step. Hanging up tells that to the others."""
        if self._hosts is None:
            raise NgpError("The processes have lost contact. Start them all again.")
        try:
            yield
        except BaseException as error:
            dist.destroy_process_group(self._hosts)
            self._hosts = None
            if not isinstance(error, RuntimeError):
                raise
            raise NgpError(
                f"Rank {self.rank} has lost contact with another process, which may have been "
                f"killed. A training run goes on from its last save with --resume. ({error})"
            ) from error

    def _handshake(self, failed: bool, numbers: Sequence[float]) -> list[Sequence[float]]:
        row = [float(failed), *numbers]
        own = torch.tensor(row + [0] * (_ROW_LENGTH - len(row)), dtype=torch.float64, device="cpu")
        rows = own.new_empty(self.size, _ROW_LENGTH)
        dist.all_gather(list(rows), own, group=self._hosts)
        return rows.T[: len(row)].tolist()

    def _all_values(self, value: Any) -> list[Any]:
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value, group=self._hosts)
        return values

    def _route(self, tensor: Tensor) -> tuple[Any, Tensor]:
        """The group to send `tensor` through, and the tensor on that group's kind of device."""
        device = tensor.device
        if tensor.is_cuda and device not in self._gpus:
            self._gpus[device] = self._nccl_group(device)
        if (group := self._gpus.get(device)) is not None:
            return group, tensor.contiguous()
        return self._hosts, tensor.cpu().contiguous()

    def _nccl_group(self, device: torch.device) -> Any:
        """None if NCCL is missing, or ranks share a GPU, which it refuses. Then the hosts relay."""
        if not all(self.all_gather_object(dist.is_nccl_available())):
            return None
        gpu = socket.gethostname(), str(torch.cuda.get_device_properties(device).uuid)
        if len(set(self.all_gather_object(gpu))) < self.size:
            return None
        torch.cuda.set_device(device)
        return dist.new_group(backend="nccl")


def join() -> ProcessGroup:
    """The ranks of the default group, which is started first if the program has not done so."""
    try:
        if not dist.is_initialized():
            _start_default_group()
            atexit.register(_leave)
        return _ranks_of(dist.group.WORLD)
    except (RuntimeError, ValueError) as error:
        raise NgpError(
            f"Cannot reach the other processes ({error}). Start all of them with torchrun, or "
            "unset WORLD_SIZE to run this one alone."
        ) from error


def _start_default_group() -> None:
    store, rank, size = next(rendezvous("env://"))
    # Torchrun's store outlives a restart, and with it the addresses of the workers that died.
    fresh = PrefixStore(_new_name(PrefixStore("ngp", store), rank, size), store)
    dist.init_process_group("gloo", store=fresh, rank=rank, world_size=size)


def _new_name(store: Store, rank: int, size: int) -> str:
    """A name that these ranks agree on, whatever their predecessors left in the `store`.

    Machines count restarts differently, so that count will not do. Each rank asks under a random
    token, and the first answers whichever tokens it finds until all have confirmed.
    """
    token = secrets.token_hex(8)
    if rank:
        store.set(f"token/{rank}", token)
        name = store.get(f"answer/{token}").decode()
        store.set(f"{name}/{rank}", "confirmed")
        return name
    deadline = time.monotonic() + default_pg_timeout.total_seconds()
    for other in range(1, size):
        while not store.check([f"{token}/{other}"]):
            if time.monotonic() > deadline:
                raise dist.DistStoreError(f"rank {other} did not start")
            store.set(f"answer/{store.get(f'token/{other}').decode()}", token)
            time.sleep(_POLL_SECONDS)
    return token


@cache
def _ranks_of(default_group: object) -> ProcessGroup:
    return ProcessGroup()


def _leave() -> None:
    _ranks_of.cache_clear()
    if dist.is_initialized():
        dist.destroy_process_group()


def _for_others(error: BaseException, rank: int) -> BaseException:
    kind = next((kind for kind in _KINDS if isinstance(error, kind)), None)
    if kind is None:
        return NgpError(f"Rank {rank} failed with {type(error).__name__}: {error}")
    return kind(f"On rank {rank}: {error}" if rank and str(error) else str(error))
