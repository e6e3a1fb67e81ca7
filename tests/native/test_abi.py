import ctypes
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
import torch

from ngp.cpu.launch import Host
from ngp.cuda import abi as cuda_abi
from ngp.native import abi, inputs, mesh_abi
from ngp.native.marshal import Struct

ROOT = Path(__file__).parents[2]
MEMBERS = vars(abi) | vars(mesh_abi) | vars(cuda_abi)
MIRRORS = {Host} | {x for x in MEMBERS.values() if isinstance(x, Struct)}
C_NUMBERS = {
    ctypes.c_int32: "int32_t",
    ctypes.c_uint32: "uint32_t",
    ctypes.c_int64: "int64_t",
    ctypes.c_float: "float",
}


def test_every_mirror_has_the_layout_of_its_struct():
    claims = [
        f"sizeof(Camera) == 4 * {abi.CAMERA_FLOATS}",
        f"sizeof(Level) == 8 * {len(inputs.Level._fields)}",
        f"sizeof(RayState) == 4 * {abi.TAPE_RAY_FLOATS}",
        f"sizeof(Page) == 4 * {abi.PAGE_HEADER_FLOATS}",
        f"kTapeTile == {abi.TAPE_TILE} && kBlock == {abi.PAGE_SAMPLES}",
        f"kDensityChannel == {inputs.N_APPEARANCE_FEATURES}",
        f"kMinWeight == {inputs.MIN_WEIGHT}f && kMaxLogDensity == {inputs.MAX_LOG_DENSITY}f",
        f"kMapColumns == {inputs.MAP_COLUMNS}",
        f"kFinishColumns == {inputs.FINISH_COLUMNS}",
        f"kLookupFloats == {inputs.LOOKUP_FLOATS} && kTileSide == {inputs.TILE}",
    ]
    for index, name in (*enumerate(inputs.ACTIVATIONS), *enumerate(inputs.WRAPS)):
        claims.append(f"k{name.title().replace('_', '')} == {index}")
    for mirror in MIRRORS:
        claims.append(f"sizeof({mirror.name}) == {ctypes.sizeof(mirror.ctype)}")
        for member, kind in mirror.ctype._fields_:
            offset = getattr(mirror.ctype, member).offset
            declared = f"decltype({mirror.name}::{member})"
            claims.append(f"offsetof({mirror.name}, {member}) == {offset}")
            if kind is ctypes.c_void_p:
                claims.append(f"std::is_pointer_v<{declared}>")
            else:
                claims.append(f"std::is_same_v<{declared}, {C_NUMBERS.get(kind, kind.__name__)}>")
    source = '#include <cstddef>\n#include "ngp/cpu/kernels/trace.h"\n'
    source += '#include "ngp/cuda/kernels/abi.cuh"\nusing namespace ngp;\n'
    source += "".join(f"static_assert({claim});\n" for claim in claims)
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    command = [*compiler, "-std=c++17", "-w", "-fsyntax-only", f"-I{ROOT}", "-xc++", "-"]
    result = subprocess.run(command, input=source, text=True, capture_output=True, check=False)
    assert result.returncode == 0, result.stderr


def test_every_struct_has_a_mirror():
    headers = [*ROOT.glob("ngp/native/include/*abi.h"), ROOT / "ngp/cuda/kernels/abi.cuh"]
    declared = set(re.findall(r"^struct (\w+) \{", "".join(map(Path.read_text, headers)), re.M))
    passed_as_arrays = {"Level", "LatticeLevel", "Camera"}
    assert declared - passed_as_arrays == {mirror.name for mirror in MIRRORS} - {"Host"}


@pytest.mark.parametrize(
    ("origins", "error", "message"),
    [
        (torch.zeros(2, 3).double(), TypeError, "origins must be torch.float32, got torch.float64"),
        (torch.zeros(3, 3), ValueError, r"origins must have shape \[2, 3\], got \[3, 3\]"),
        (torch.zeros(3, 2).T, ValueError, "origins must be contiguous"),
        (torch.zeros(2, 3, device="meta"), ValueError, "must be on the device 'meta', got 'cpu'"),
        (None, TypeError, "origins must be a tensor"),
    ],
)
def test_a_tensor_that_a_kernel_would_misread_is_refused(origins, error, message):
    with pytest.raises(error, match=message):
        abi.Rays(n_rays=2, origins=origins, directions=torch.zeros(2, 3))
