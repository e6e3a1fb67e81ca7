import gzip
import math
import os
import struct
import time
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch.nn.functional import normalize

from ngp import InputError, NgpWarning
from ngp.io import read_splats, write_mesh, write_splats
from ngp.io.splats import spz
from ngp.mesh import icosphere
from ngp.reference.network.spherical_harmonics import spherical_harmonics
from ngp.splats import Splats
from ngp.splats.splats import tensors_of

SAMPLES = Path(__file__).with_name("samples")

quick = settings(
    max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)


def random_splats(n, degree=3, seed=0):
    generator = torch.Generator().manual_seed(seed)

    def uniform(*shape):
        return 2 * torch.rand(n, *shape, generator=generator) - 1

    harmonics = 0.9 * uniform((degree + 1) ** 2, 3)
    return Splats(5 * uniform(3), 2 * uniform(3) - 4, uniform(4), 4 * uniform(), harmonics)


def assert_alike(found, wanted, harmonics=1 / 256):
    """To within half of each of SPZ's steps."""
    for a, b, step in [
        (found.positions, wanted.positions, 2**-13),
        (found.log_scales, wanted.log_scales, 1 / 32),
        (found.opacities, wanted.opacities, 1 / 510),
        (found.harmonics[:, 0], wanted.harmonics[:, 0], 1 / 510 / 0.15),
        (found.harmonics[:, 1:], wanted.harmonics[:, 1:], harmonics),
    ]:
        torch.testing.assert_close(a, b, atol=1.01 * step, rtol=0)
    assert (normalize(found.rotations) * normalize(wanted.rotations)).sum(1).abs().min() > 0.99999


@pytest.fixture
def others():
    if not (folder := Path(os.environ.get("NGP_TEST_DATA", ""), "data/files/splats")).is_dir():
        pytest.skip("needs other tools' files in NGP_TEST_DATA")
    return folder


@quick
@given(st.integers(1, 40), st.integers(0, 3), st.integers(0, 2**31))
def test_ply_is_exact_and_spz_within_half_a_step(tmp_path, n, degree, seed):
    splats = random_splats(n, degree, seed)
    for name in ("a.ply", "a.SPZ"):
        write_splats(tmp_path / name, splats)
    assert all(map(torch.equal, tensors_of(read_splats(tmp_path / "a.ply")), tensors_of(splats)))
    assert_alike(read_splats(tmp_path / "a.SPZ"), splats)


def test_ply_has_the_layout_of_3dgs(tmp_path):
    splats = random_splats(2, degree=1)
    write_splats(tmp_path / "a.ply", splats.replace(positions=splats.positions.double()))
    header, _, body = (tmp_path / "a.ply").read_bytes().partition(b"end_header\n")
    names = "x y z nx ny nz f_dc_0 f_dc_1 f_dc_2".split() + [f"f_rest_{i}" for i in range(9)]  # noqa: SIM905
    names += ["opacity", *(f"scale_{i}" for i in range(3)), *(f"rot_{i}" for i in range(4))]
    assert header.decode().splitlines()[3:] == [f"property float {name}" for name in names]
    rows = np.frombuffer(body, "<f4").reshape(2, -1)
    assert np.array_equal(rows[:, 9:12], splats.harmonics[:, 1:, 0])  # All of red comes first.


def test_the_signs_of_the_harmonics_are_those_of_a_half_turn():
    directions = normalize(torch.tensor([[0.3, -0.5, 0.9]]))
    before, after = (spherical_harmonics(4, directions * torch.tensor([1, s, s])) for s in (1, -1))
    assert (after / before)[0, 1:].round().tolist() == spz._FLIP_HARMONICS[:, 0].tolist()


def test_the_files_of_the_first_release_with_splats_still_read():
    assert_alike(read_splats(SAMPLES / "version_3.spz"), read_splats(SAMPLES / "three.ply"))


def test_other_tools_files_of_one_scene_agree(others):
    ply, packed, rows = (
        read_splats(others / f"test-splat.3-points-from-train.{suffix}")
        for suffix in ("ply", "spz", "splat")
    )
    assert_alike(packed, ply, harmonics=9 / 128)  # Niantic's encoder keeps four bits.
    assert torch.equal(rows.positions, ply.positions)
    torch.testing.assert_close(rows.log_scales, ply.log_scales)
    torch.testing.assert_close(rows.colors, ply.colors, atol=0.005, rtol=0)
    torch.testing.assert_close(rows.opacities, ply.opacities, atol=0.005, rtol=0)
    torch.testing.assert_close(rows.rotations, normalize(ply.rotations), atol=0.01, rtol=0)

    two, three, four = (read_splats(others / f"minimal-v{n}.spz") for n in (2, 3, 4))
    assert all(map(torch.equal, tensors_of(three), tensors_of(four)))
    assert two.positions.abs().sum(0).tolist() == [2, 0, 2] and two.rotations[:, 0].min() > 0.999


def test_noisy_harmonics_are_rounded_until_a_splat_takes_29_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(spz, "_SMALL_FILE_BYTES", 0)
    splats = random_splats(10_000)
    splats = splats.replace(harmonics=splats.harmonics / 10)
    write_splats(tmp_path / "a.spz", splats)
    assert 24 < (tmp_path / "a.spz").stat().st_size / len(splats) <= 29
    assert_alike(read_splats(tmp_path / "a.spz"), splats, harmonics=12 / 128)


def test_a_scene_far_from_the_origin_keeps_its_digits_or_is_refused(tmp_path):
    splats = random_splats(50)
    far = splats.replace(positions=splats.positions.double() + 5e6)
    write_splats(tmp_path / "a.ply", far)
    assert torch.equal(read_splats(tmp_path / "a.ply").positions, far.positions)
    with pytest.raises(InputError, match="reaches 5e.06 from the origin.*PLY and HTML"):
        write_splats(tmp_path / "a.spz", far)

    millimetres = Splats(1000 * splats.positions, splats.log_scales + 7, *tensors_of(splats)[2:])
    write_splats(tmp_path / "a.spz", millimetres)
    assert (read_splats(tmp_path / "a.spz").positions - millimetres.positions).abs().max() < 1e-3
    millimetres.log_scales[:5] = 7
    with pytest.warns(NgpWarning, match="10% of the splats"):
        write_splats(tmp_path / "a.spz", millimetres)


def test_what_no_file_can_hold_is_refused_and_the_old_file_stays(tmp_path):
    (file := tmp_path / "a.ply").write_text("old")
    splats = random_splats(3)
    splats.rotations[2, 1] = math.nan
    for path, given_splats, message in [
        (file, splats, "splat 2 is not finite"),
        (file, splats[:0], "no splats"),
        (tmp_path / "a.obj", splats[:2], "end in .ply or .spz"),
    ]:
        with pytest.raises(InputError, match=message):
            write_splats(path, given_splats)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_an_infinite_logit_is_opaque_and_a_nan_is_left_out(tmp_path):
    write_splats(file := tmp_path / "a.ply", random_splats(3, degree=0))
    header, end, body = file.read_bytes().partition(b"end_header\n")
    rows = np.frombuffer(body, "<f4").reshape(3, -1).copy()
    rows[0, 9], rows[1, 0] = math.inf, math.nan
    file.write_bytes(header + end + rows.tobytes())
    with pytest.warns(NgpWarning, match="left out 1 splats"):
        splats = read_splats(file)
    assert len(splats) == 2 and splats.opacities[0] == 1


def spz_header(count, version=3, degree=0):
    return struct.pack("<4sIIBBBB", b"NGSP", version, count, degree, 12, 0, 0)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a PLY, SPZ or .splat file"),
        (b"<!doctype html>", "not a PLY, SPZ or .splat file"),
        (b"version https://git-lfs", "git lfs pull"),
        (gzip.compress(b"ply\nformat ascii 1.0\n"), "Unpack it first"),
        (gzip.compress(spz_header(0)), "holds no splats"),
        (gzip.compress(spz_header(1, version=9)), "version 9"),
        (gzip.compress(spz_header(1, degree=200)), "damaged"),
        (gzip.compress(spz_header(2) + bytes(20)), "cut off"),
        (gzip.compress(spz_header(1) + bytes(20))[:-2], "cut off"),
        (gzip.compress(spz_header(1) + bytes(20_000_000), 1), "damaged"),
        (gzip.compress(spz_header(2**32 - 1)), "over the limit of 50,000,000"),
        (gzip.compress(spz_header(40_000_000, degree=3)), "GB of memory"),
        (spz_header(5, version=4) + bytes(16), "cut off"),
        (b"ply\nformat ascii 1.0\nelement vertex 999999999999\nend_header\n", "over the limit"),
        (
            b"ply\nformat ascii 1.0\nelement vertex 0\nproperty uint packed_position\nend_header\n",
            "compressed PLY",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_by_name(tmp_path, content, message):
    (tmp_path / "bad.spz").write_bytes(content)
    with pytest.raises(InputError, match=message) as caught:
        read_splats(tmp_path / "bad.spz")
    assert "bad.spz" in str(caught.value)


def test_a_mesh_a_folder_and_a_file_over_the_budget_are_refused(tmp_path, monkeypatch):
    write_mesh(file := tmp_path / "mesh.ply", icosphere(1))
    with pytest.raises(InputError, match="lack f_dc_0.*a mesh"):
        read_splats(file)
    with pytest.raises(InputError, match="Cannot read"):
        read_splats(tmp_path)
    monkeypatch.setenv("NGP_MEMORY_GB", "0.1")
    os.truncate(file, 50_000_000)
    began = time.process_time()
    with pytest.raises(InputError, match="over the budget"):
        read_splats(file)
    assert time.process_time() - began < 1


@settings(quick, max_examples=300)
@given(st.sampled_from(["three.ply", "version_3.spz", "unpacked", "version_4"]), st.data())
def test_a_damaged_file_reads_or_is_refused(tmp_path, kind, data):
    content = bytearray((SAMPLES / (kind if "." in kind else "version_3.spz")).read_bytes())
    if "." not in kind:
        content = bytearray(gzip.decompress(content))
    if kind == "version_4":
        content = as_version_4(content)
        (tmp_path / "a").write_bytes(content)
        assert_alike(read_splats(tmp_path / "a"), read_splats(SAMPLES / "three.ply"))
    places = st.integers(0, len(content) - 1)
    for place, byte in data.draw(st.lists(st.tuples(places, st.integers(0, 255)), max_size=4)):
        content[place] = byte
    content = content[: data.draw(st.none() | places)]
    (tmp_path / "a").write_bytes(gzip.compress(content) if kind == "unpacked" else content)
    with suppress(InputError), warnings.catch_warnings(action="ignore", category=NgpWarning):
        assert all(tensor.isfinite().all() for tensor in tensors_of(read_splats(tmp_path / "a")))


def as_version_4(unpacked):
    import zstandard

    streams = np.split(np.frombuffer(unpacked[16:], np.uint8), 3 * np.cumsum([9, 1, 3, 3, 4]))
    frames = [zstandard.compress(stream.tobytes()) for stream in streams]
    table = [struct.pack("<QQ", len(a), len(b)) for a, b in zip(frames, streams, strict=True)]
    header = b"NGSP\4\0\0\0" + unpacked[8:15] + struct.pack("<BI12x", 6, 32)
    return bytearray(b"".join([header, *table, *frames]))
