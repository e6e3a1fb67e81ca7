"""CUDA tensors for a CPU build of torch.

Each operation runs as its CPU version. What remains of a GPU is what a program can get wrong about
one: tensors of two devices do not mix, and everything that would make the host wait is counted.
"""

import ctypes
import threading
import time
from functools import cache, partial
from types import SimpleNamespace

import torch
from torch import Tensor

from tests.emulator import graphs

aten = torch.ops.aten

# Their results, or their results' sizes, are needed on the host.
_WAITING = ("_local_scalar_dense", "nonzero", "masked_select", "bincount", "equal")
_WAITING += ("_unique2", "unique_consecutive", "unique_dim")
_INDEXING = ("index", "_index_put_impl_")


class Stream:
    cuda_stream = 0

    def __init__(self, devices):
        self._devices = devices

    def record_event(self):
        waits, n_before = self._devices.waits, len(self._devices.waits)
        # Any wait since then has also waited for the event.
        return SimpleNamespace(synchronize=lambda: len(waits) > n_before or waits.append("event"))


class Event:
    def __init__(self, enable_timing=False):
        self._time = None

    def record(self, stream=None):
        self._time = time.perf_counter()

    def elapsed_time(self, end):
        return 1e3 * (end._time - self._time)


class TorchDevices:
    """Attributes:
    waits: The name of each operation so far that made the host wait.
    stream: Torch's current stream.
    """

    def __init__(self, library):
        library.install()
        library.relabel.argtypes = ctypes.c_void_p, ctypes.c_int
        self.waits, self.stream = graphs.Waits(), Stream(self)
        self._library, self._lock = library, threading.RLock()
        self._libraries = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
        self._libraries[0].fallback(self._run, "CUDA")
        self._libraries[1].impl("copy_", self._copy, "CUDA")
        vars(torch.cuda).update(
            _lazy_init=lambda: None,
            is_available=lambda: True,
            is_current_stream_capturing=lambda: False,
            device_count=lambda: 2,
            current_device=lambda: 0,
            current_stream=lambda device=None: self.stream,
            synchronize=lambda device=None: self.waits.append("synchronize"),
            Event=Event,
            _sleep=lambda n_cycles: None,
            get_device_properties=lambda device: SimpleNamespace(multi_processor_count=2),
        )
        graphs.install()

    def _copy(self, target, source, non_blocking=False):
        if target.is_cuda != source.is_cuda and not non_blocking:
            self.waits.append("copy_")
        if graphs.Graph.recording is not None:
            again = partial(self._copy, target, source)
            return graphs.record_operation(aten.copy_.default, again, target)
        copy = partial(aten.copy_.default, target, source)
        return self._on_host(copy, [x for x in (target, source) if isinstance(x, Tensor)], None)

    def _run(self, operation, *args, **kwargs):
        name, tensor_positions = _signature(operation)
        if graphs.Graph.recording is not None and name not in _WAITING:
            again = partial(self._run, operation, *args, **kwargs)
            return graphs.record_operation(operation, again, args[0])
        args = list(args)
        # The dispatcher hands on a tensor that stands for a Python number as that number.
        for k in tensor_positions:
            if k < len(args) and not isinstance(args[k], Tensor):
                args[k] = self._as_tensor(args[k])
        tensors = _tensors([*args, *kwargs.values()])
        indices = _tensors(args[1]) if name in _INDEXING else []
        needs_count = operation is aten.repeat_interleave.Tensor and "output_size" not in kwargs
        if (
            name in _WAITING
            or needs_count
            or any(x.is_cpu or x.dtype == torch.bool for x in indices)
        ):
            self.waits.append(name)

        devices = {
            x.get_device()
            for x in tensors
            if x.is_cuda or (x.ndim and all(x is not i for i in indices))
        }
        if kwargs.get("device") is not None:
            devices, kwargs["device"] = {kwargs["device"].index or 0}, "cpu"
        if len(devices) > 1 or kwargs.get("generator") is not None:
            raise RuntimeError(f"Expected all tensors and generators of {name} on one device")
        result = self._on_host(partial(operation, *args, **kwargs), tensors, devices.pop())
        if name in ("empty", "empty_strided") and result.numel():  # Unwritten memory reads as NaN.
            ctypes.memset(result.data_ptr(), 0xFF, result.untyped_storage().nbytes())
        return result

    def _as_tensor(self, value):
        tensor = torch.tensor(value, dtype=type(value), device="cpu")
        self._library.mark_as_number(ctypes.c_void_p(tensor._cdata))
        return tensor

    def _on_host(self, call, tensors, index):
        relabel = self._library.relabel
        with self._lock:
            moved = [(x._cdata, x.get_device()) for x in tensors if x.is_cuda]
            for address, _ in moved:
                relabel(address, -1)
            try:
                result = call()
            finally:
                for address, former in moved:
                    relabel(address, former)
            given = set(map(id, tensors))
            for x in _tensors([result]):
                if id(x) not in given:
                    relabel(x._cdata, index)
            return result


@cache
def _signature(operation):
    """An operation's name, and the positions of the arguments that are tensors."""
    kinds = [str(parameter.type) for parameter in operation._schema.arguments]
    positions = [k for k, kind in enumerate(kinds) if kind == "Tensor"]
    return operation.overloadpacket.__name__, positions


def _tensors(values):
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            found += _tensors(value)
    return found
