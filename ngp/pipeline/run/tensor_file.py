"""Named tensors and a JSON header in one safetensors file, with a format version and a checksum."""

import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.io.files.atomic import write_atomically

REPLACE_IT = "Restore it from a copy, or train again."

_LONGEST_HEADER = 100_000_000  # in bytes, as in safetensors


@dataclass(frozen=True)
class TensorFormat:
    """One kind of file. Every version from 1 to the one that is written can be read."""

    name: str
    version: int
    header_key: str
    noun: str  # what messages call such a file
    layout_checked_from: int  # the first version whose checksum covers names, dtypes and shapes

    def write(self, file: Path, tensors: dict[str, Tensor], header: dict[str, Any]) -> None:
        tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        # NumPy's scalars, which settings may hold, are stored as plain numbers.
        header_text = json.dumps(header, default=lambda scalar: scalar.item())
        metadata = {
            "format": self.name,
            "format_version": str(self.version),
            self.header_key: header_text,
            "crc32": self._checksum(tensors, header_text, self.version),
        }
        write_atomically(file, safetensors.torch.save(tensors, metadata))

    def read(self, file: Path) -> tuple[dict[str, Tensor], dict[str, Any], int]:
        """The tensors, the header and the version. A damaged or foreign file is an `InputError`."""
        try:
            # safetensors itself opens only files whose paths are UTF-8.
            with file.open("rb") as stream:
                metadata = _read_metadata(stream)
                version = self._version(file, metadata)
                stream.seek(0)
                stored = safetensors.torch.load(stream.read())
            # Copies are aligned for the kernels.
            tensors = {name: stored.pop(name).clone() for name in list(stored)}
        except InputError:
            raise
        except (safetensors.SafetensorError, KeyError, ValueError, RecursionError) as error:
            raise InputError(
                f"{file} is damaged or not a {self.noun} ({error}). {REPLACE_IT}"
            ) from error
        except OSError as error:
            raise InputError(f"Cannot read {file}: {error.strerror or error}.") from error
        header_text = metadata.get(self.header_key, "")
        if not header_text or metadata.get("crc32") != self._checksum(
            tensors, header_text, version
        ):
            raise InputError(f"{file} is damaged: its checksum does not match. {REPLACE_IT}")
        return tensors, json.loads(header_text), version

    def _version(self, file: Path, metadata: dict[str, str]) -> int:
        if metadata.get("format") != self.name:
            raise InputError(
                f"{file} was not written by fused-ngp as a {self.noun}. Give a run of `ngp train`."
            )
        version = metadata.get("format_version")
        if version is None or version not in map(str, range(1, self.version + 1)):
            raise InputError(
                f"{file} has format version {version}, but this release reads only up to version "
                f"{self.version}. Upgrade fused-ngp to read it."
            )
        return int(version)

    def _checksum(self, tensors: dict[str, Tensor], header_text: str, version: int) -> str:
        """safetensors notices a cut-off file, but not changed bytes."""
        crc = zlib.crc32(header_text.encode())
        for name, tensor in sorted(tensors.items()):
            if version >= self.layout_checked_from:
                dtype = str(tensor.dtype).removeprefix("torch.")
                crc = zlib.crc32(f"{name} {dtype} {list(tensor.shape)}".encode(), crc)
            if tensor.numel():
                crc = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, crc)
        return f"{crc:08x}"


def _read_metadata(stream: BinaryIO) -> dict[str, str]:
    n_bytes = int.from_bytes(stream.read(8), "little")
    match json.loads(stream.read(n_bytes)) if n_bytes <= _LONGEST_HEADER else None:
        case {"__metadata__": dict(metadata)}:
            return metadata
        case dict():
            return {}
    raise ValueError("it has no header")
