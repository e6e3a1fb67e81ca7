"""Builds the kernels for a target that this process cannot load, and sends launches there."""

import ctypes
import os
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch

ROOT = Path(__file__).parents[2]
FLAGS = "-std=c++17 -w -Wno-psabi -ffp-contract=fast -fno-math-errno -fno-strict-aliasing"


class Target(NamedTuple):
    compiler: str
    runner: str = ""


TARGETS = {
    "neon": Target("aarch64-linux-gnu-g++ -O1", "qemu-aarch64 -L /usr/aarch64-linux-gnu"),
    # AVX-512's lane logic for a CPU without it, with every memory access checked.
    # Checks by calls, and none of scopes, more than halve the time to compile.
    "wide": Target(
        "g++ -O1 -DNGP_LANES=16 -fsanitize=address -fno-sanitize-address-use-after-scope "
        "--param asan-instrumentation-with-call-threshold=0"
    ),
}


class Server:
    def __init__(self, target, folder):
        compiler = [*target.compiler.split(), *FLAGS.split(), f"-I{ROOT}"]
        prelude = folder / "prelude.h"  # precompiled, as in setup.py
        prelude.write_text('#include <algorithm>\n#include "ngp/cpu/kernels/host.h"\n')
        subprocess.run([*compiler, "-xc++-header", prelude, "-o", f"{prelude}.gch"], check=True)

        def compile_one(source):
            output = folder / f"{source.stem}.o"
            subprocess.run([*compiler, "-include", prelude, "-c", source, "-o", output], check=True)
            return output

        sources = [*(ROOT / "ngp/cpu/kernels").glob("*.cpp"), Path(__file__).with_name("serve.cpp")]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = list(pool.map(compile_one, sources))
        program = folder / "serve"
        subprocess.run([*compiler, *objects, "-rdynamic", "-ldl", "-o", program], check=True)
        self.process = subprocess.Popen(
            [*target.runner.split(), program], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )

    def entry_point(self, isa, name):
        """Stands in for `ngp.cpu.launch._entry_point`."""
        return lambda args, host: self._call(name, args._obj)

    def close(self):
        self.process.communicate()

    def _call(self, name, args):
        arrays = dict(_arrays(args, 0))
        offsets = struct.pack(f"{len(arrays)}q", *arrays)
        for blob in (f"ngp_{name}\0".encode(), bytes(args), offsets, *arrays.values()):
            self.process.stdin.write(struct.pack("q", len(blob)) + bytes(blob))
        self.process.stdin.flush()
        for array in arrays.values():
            assert self.process.stdout.readinto(array) == len(array), f"{name} crashed"
        return 0


def _arrays(filled, start):
    """The offset of each pointer in a struct and the structs within it, and its tensor's bytes."""
    for key, value in filled.given.items():
        offset = start + getattr(type(filled), key).offset
        if isinstance(value, ctypes.Structure):
            yield from _arrays(value, offset)
        elif isinstance(value, torch.Tensor) and value.data_ptr():
            yield offset, (ctypes.c_char * value.nbytes).from_address(value.data_ptr())
