import ctypes
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

from ngp.cpu.launch import Host
from ngp.native import grid_encoding, header, inputs, structs

ROOT = Path(__file__).parents[2]
RAYS = {"origins": torch.zeros(2, 3), "directions": torch.zeros(2, 3)}


def kernel_arguments():
    """The structs that the CPU's entry points take, and those within them."""
    text = "".join(map(Path.read_text, ROOT.glob("ngp/cpu/kernels/*.cpp")))
    found = [structs.named(rest.split(")")[0]) for rest in text.split("\nNGP_KERNEL(")[1:]]
    for struct in found:
        found += struct.structs.values()
    return set(found)


def test_the_compiler_reads_the_headers_as_we_do():
    claims = [f"kMinWeight == {inputs.MIN_WEIGHT}f && kMaxLogDensity == {inputs.MAX_LOG_DENSITY}f"]
    claims += [f"kFinishColumns == {header.constant('kFinishColumns')}"]
    claims += [f"kMapColumns == {header.constant('kMapColumns')}"]
    found = kernel_arguments()
    for mirror in (Host, *(struct.ctype for struct in found)):
        name = mirror.__name__
        claims.append(f"sizeof({name}) == {ctypes.sizeof(mirror)}")
        for member, kind in mirror._fields_:
            claims.append(f"offsetof({name}, {member}) == {getattr(mirror, member).offset}")
            claims.append(f"sizeof({name}::{member}) == {ctypes.sizeof(kind)}")
    source = '#include <cstddef>\n#include "ngp/cpu/kernels/lanes.h"\n'
    source += "".join(f'#include "ngp/native/include/{struct.stem}.h"\n' for struct in found)
    source += "using namespace ngp;\n" + "".join(f"static_assert({claim});\n" for claim in claims)
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    if not shutil.which(compiler[0]):
        pytest.skip("needs a C++ compiler")
    command = [*compiler, "-std=c++17", "-w", "-fsyntax-only", f"-I{ROOT}", "-xc++", "-"]
    result = subprocess.run(command, input=source, text=True, capture_output=True, check=False)
    assert result.returncode == 0, result.stderr


def test_the_constants_that_python_needs_at_import_are_the_headers():
    assert header.constant("kTapeTile") == inputs.TAPE_TILE
    assert header.constant("kChannels") == inputs.N_CHANNELS
    assert header.constant("kRayInputs") == inputs.N_RAY_INPUTS
    assert header.constant("kPaired") == grid_encoding.PAIRED
    assert list(map(structs._enum_value, inputs.WRAPS)) == [0, 1, 2, 3]
    assert list(map(structs._enum_value, inputs.ACTIVATIONS)) == list(range(8))


def test_sizes_are_inferred_and_outputs_are_allocated_as_declared():
    cells, box = torch.zeros(4, 4, 4, dtype=torch.uint8), torch.zeros(2, 3)
    volume = inputs.Volume(cells, box, True, 0.5, 0.0)
    args = structs.March(volume=volume, rays=RAYS, n_samples=5, points=True)
    offsets, points = args.results
    assert (args.volume.resolution, args.rays.n_rays, args.distances) == (4, 2, None)
    assert (offsets.tolist(), offsets.dtype) == ([0, 0, 0], torch.int64)
    assert points.shape == (5, 3) and args.points == points.data_ptr()
    assert (args.struct.launch.size(args), args.struct.launch.unit) == (2, "warps")


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"origins": torch.zeros(2, 3).double()}, TypeError, "must be torch.float32, got .*64"),
        ({"origins": torch.zeros(3, 3)}, ValueError, r"directions must have shape \[3, 3\], got"),
        ({"origins": torch.zeros(())}, ValueError, "origins must have shape"),
        ({"n_rays": 3}, ValueError, r"origins must have shape \[3, 3\], got \[2, 3\]"),
        ({"origins": torch.zeros(3, 2).T}, ValueError, "origins must be contiguous"),
        ({"origins": torch.zeros(2, 3, device="meta")}, ValueError, "device 'meta', got 'cpu'"),
        ({"origins": None}, TypeError, "origins must be a tensor"),
        ({"colors": None}, TypeError, "Rays has no .*colors"),
    ],
)
def test_a_tensor_that_a_kernel_would_misread_is_refused(change, error, message):
    with pytest.raises(error, match=message):
        structs.Rays(**RAYS | change)


def test_a_number_that_nothing_tells_must_be_given():
    with pytest.raises(TypeError, match="Resize needs its height"):
        structs.Resize(picture=torch.zeros(1, 1, 3), width=2)


def test_a_pointer_without_a_shape_is_refused(monkeypatch):
    monkeypatch.setitem(header.index().structs, "Bare", [("bare", "", "  float* data;\n")])
    with pytest.raises(SyntaxError, match="float. data"):
        header.declaration("Bare")
