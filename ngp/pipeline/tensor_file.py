"""Named tensors and a JSON header in one safetensors file, with a format version and a checksum."""

import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.io.atomic import write_atomically

__all__ = ["REPLACE_IT", "TensorFormat"]

REPLACE_IT = "Restore it from a copy, or train again."


@dataclass(frozen=True)
class TensorFormat:
    """One kind of file. Every version from 1 to the one that is written can be read."""

    name: str
    version: int
    header_key: str
    noun: str  # what messages call such a file

    def write(self, file: Path, tensors: dict[str, Tensor], header: dict[str, Any]) -> None:
        tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        # NumPy's scalars, which settings may hold, are stored as plain numbers.
        header_text = json.dumps(header, default=lambda scalar: scalar.item())
        metadata = {
            "format": self.name,
            "format_version": str(self.version),
            self.header_key: header_text,
            "crc32": _checksum(tensors, header_text),
        }
        write_atomically(file, safetensors.torch.save(tensors, metadata))

    def read(self, file: Path) -> tuple[dict[str, Tensor], dict[str, Any], int]:
        """The tensors, the header and the version. A damaged or foreign file is an `InputError`."""
        try:
            with safetensors.safe_open(file, framework="pt") as reader:
                metadata = reader.metadata() or {}
                version = self._version(file, metadata)
                names = reader.keys()
                # Copies are aligned for the kernels and outlive the file, unlike views of it.
                tensors = {name: reader.get_tensor(name).clone() for name in names}
        except safetensors.SafetensorError as error:
            raise InputError(
                f"{file} is damaged or not a {self.noun} ({error}). {REPLACE_IT}"
            ) from error
        except OSError as error:
            raise InputError(f"Cannot read {file}: {error.strerror or error}.") from error
        header_text = metadata.get(self.header_key, "")
        if not header_text or metadata.get("crc32") != _checksum(tensors, header_text):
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


def _checksum(tensors: dict[str, Tensor], header_text: str) -> str:
    """safetensors notices a cut-off file, but not changed bytes."""
    crc = zlib.crc32(header_text.encode())
    for name in sorted(tensors):
        if tensors[name].numel():
            crc = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, crc)
    return f"{crc:08x}"
