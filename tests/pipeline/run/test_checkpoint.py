import shutil
from pathlib import Path

import pytest
import safetensors
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from ngp.errors import InputError, TrainingError
from ngp.io import read_image
from ngp.nn import FusedMLP, HashGrid
from ngp.pipeline.evaluation.metrics import psnr
from ngp.pipeline.run.checkpoint import CHECKPOINT_NAME, is_run, load, save, to_state
from ngp.pipeline.train import train


@pytest.fixture
def file(sphere_run, tmp_path):
    shutil.copy(sphere_run / CHECKPOINT_NAME, tmp_path)
    return tmp_path / CHECKPOINT_NAME


def rewrite_metadata(file, **changes):
    with safetensors.safe_open(file, framework="pt") as reader:
        metadata = reader.metadata() | changes
    file.write_bytes(safetensors.torch.save(safetensors.torch.load(file.read_bytes()), metadata))


@pytest.mark.parametrize("name", ["folder", "deep/mine.safetensors"])
def test_a_saved_scene_loads_and_renders_the_same(sphere_dataset, tmp_path, name):
    scene = train(sphere_dataset, steps=20, progress=False)
    assert not is_run(tmp_path / name)
    file = save(scene, tmp_path / name)
    assert is_run(tmp_path / name) and is_run(file)
    loaded = load(tmp_path / name)
    file.write_bytes(b"The scene must not depend on the file any more.")
    assert (loaded.step, loaded.seconds) == (20, scene.seconds)
    assert loaded.provenance == scene.provenance
    assert torch.equal(loaded.render(scene.cameras[:2]), scene.render(scene.cameras[:2]))


def test_a_failed_save_keeps_the_old_checkpoint(scene, file, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    before = file.read_bytes()
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(InputError, match="No space left"):
        save(scene, file)
    assert list(file.parent.iterdir()) == [file]
    assert file.read_bytes() == before


@pytest.mark.parametrize("name", [".", "nowhere", "nowhere.safetensors"])
def test_a_missing_checkpoint_is_named(tmp_path, name):
    with pytest.raises(InputError, match="is not a run: .*safetensors does not exist"):
        load(tmp_path / name)


@pytest.mark.parametrize("n_bytes", [0, 5, 100, -1])
def test_a_cut_off_file_is_refused(file, n_bytes):
    file.write_bytes(file.read_bytes()[:n_bytes])
    with pytest.raises(InputError, match=f"{CHECKPOINT_NAME} is damaged"):
        load(file.parent)


def test_changed_weights_are_noticed(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)
    with pytest.raises(InputError, match="checksum"):
        load(file)


@pytest.mark.parametrize(
    ("old", "new"), [(b'sizes"', b'sizet"'), (b'"F64"', b'"I64"'), (b"[16,4,4]", b"[4,16,4]")]
)
def test_the_checksum_covers_names_dtypes_and_shapes(file, old, new):
    data = file.read_bytes()
    start = data.index(b'"cameras.')
    file.write_bytes(data[:start] + data[start:].replace(old, new, 1))
    with pytest.raises(InputError, match="checksum"):
        load(file)


def test_another_programs_file_is_refused(file):
    safetensors.torch.save_file({"weight": torch.zeros(3)}, file)
    with pytest.raises(InputError, match="not written by fused-ngp"):
        load(file)


def test_a_newer_format_asks_for_an_upgrade(file):
    rewrite_metadata(file, format_version="4")
    with pytest.raises(InputError, match="version 4.*Upgrade"):
        load(file)


def test_a_state_that_does_not_fit_is_refused(scene, file, monkeypatch):
    monkeypatch.setattr(
        "ngp.pipeline.run.checkpoint.to_state", lambda _: ({"x": torch.zeros(3)}, {})
    )
    with pytest.raises(InputError, match="does not describe a scene"):
        load(save(scene, file))


@given(place=st.floats(0, 1, exclude_max=True), flipped_bits=st.integers(1, 255))
def test_a_changed_header_byte_is_refused_or_harmless(scene, file, place, flipped_bits):
    with file.open("r+b") as stream:
        offset = int(place * (8 + int.from_bytes(stream.read(8), "little")))

        def flip():
            stream.seek(offset)
            byte = stream.read(1)[0]
            stream.seek(offset)
            stream.write(bytes([byte ^ flipped_bits]))
            stream.flush()

        flip()
        try:
            assert to_state(load(file))[1] == to_state(scene)[1]
        except InputError as error:
            assert str(file) in str(error)
        finally:
            flip()


def test_replaced_parts_come_back_as_they_were(file):
    scene = load(file)
    scene.field.grid = HashGrid(n_levels=4, n_features=8, log2_table_size=9)
    scene.field.ray_mlp = FusedMLP(31, 3, width=48, activation="tanh", bias=True, dtype=torch.half)
    loaded = load(save(scene, file))
    assert torch.equal(loaded.render(scene.cameras[0]), scene.render(scene.cameras[0]))


def test_a_loaded_occupancy_grid_updates_like_the_live_one(sphere_dataset, tmp_path):
    live = train(sphere_dataset, tmp_path, steps=60, progress=False).field
    loaded = load(tmp_path).field
    assert live.occupancy.forbidden.any()
    assert torch.equal(loaded.occupancy.forbidden, live.occupancy.forbidden)
    loaded.occupancy.update(lambda points: torch.zeros(len(points)))
    assert (
        loaded.occupancy.occupied >= (live.occupancy.occupied & ~live.occupancy.forbidden)
    ).all()


def test_weights_that_are_not_finite_do_not_replace_a_checkpoint(file):
    scene, before = load(file), file.read_bytes()
    scene.field.grid.table.data[5] = torch.inf
    with pytest.raises(TrainingError, match="not finite"):
        save(scene, file)
    assert file.read_bytes() == before


def test_a_stored_checkpoint_of_format_1_renders_as_it_did():
    """The two files are a promise to users: they are never made again."""
    folder = Path(__file__).with_name("format_1")
    scene, stored = load(folder), read_image(folder / "first_view.png")
    found = scene.render(scene.cameras[0])[0]
    assert scene.step == 400
    assert psnr(found, torch.as_tensor(stored)[..., :3] / 255) > 35  # the marcher may be retuned
