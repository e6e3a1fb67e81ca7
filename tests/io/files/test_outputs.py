import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import trimesh
from PIL import Image

from ngp.errors import InputError
from ngp.io import read_mesh, write_mesh
from ngp.io.files import atomic
from ngp.io.files.atomic import all_or_none, write_atomically
from ngp.io.files.outputs import claim_file, claim_folder, claim_new_file
from ngp.mesh import Material, Texture, icosphere


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def painted(grey):
    texture = Texture(torch.full((2, 2, 3), grey))
    return icosphere(0).replace(uvs=torch.zeros(12, 2), materials=[Material(texture=texture)])


def grey_of(file):
    return round(float(read_mesh(file).materials[0].texture.image.float().mean()), 1)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no modes")
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_rewritten_file_keeps_its_permissions(tmp_path, mode):
    (file := tmp_path / "model").touch()
    file.chmod(mode)
    write_atomically(file, b"new")
    assert (stat.S_IMODE(file.stat().st_mode), file.read_bytes()) == (mode, b"new")


def test_files_change_together_or_not_at_all(tmp_path):
    write_atomically(tmp_path / "a", b"old")
    with pytest.raises(KeyboardInterrupt), all_or_none():
        write_atomically(tmp_path / "a", b"new")
        write_atomically(tmp_path / "b", b"new")
        raise KeyboardInterrupt
    assert contents(tmp_path) == {"a": b"old"}


@pytest.mark.parametrize("name", ["walk.mp4", "link.mp4", "hard.mp4", "here/../x/../walk.mp4"])
def test_an_input_is_known_under_any_name(tmp_path, name):
    (footage := tmp_path / "walk.mp4").touch()
    (tmp_path / "link.mp4").symlink_to("walk.mp4")
    (tmp_path / "hard.mp4").hardlink_to(footage)
    with pytest.raises(InputError, match="an input"), claim_file(tmp_path / name, [footage]):
        pass


@pytest.mark.parametrize("claim", [claim_file, claim_folder])
@pytest.mark.parametrize("length", [1, 250])
def test_a_second_writer_is_refused_and_nothing_is_left(tmp_path, claim, length, request):
    if length > 1:
        request.getfixturevalue("long_names")
    target = tmp_path / "new" / ("n" * length)

    def second():
        with claim(target):
            pass

    with ThreadPoolExecutor(1) as pool:
        with claim(target), pytest.raises(InputError, match="Another process is writing"):
            pool.submit(second).result()
        pool.submit(second).result()
    assert not os.listdir(tmp_path)


def test_a_name_that_was_free_is_not_taken_from_whoever_came_since(tmp_path):
    with pytest.raises(InputError, match="meanwhile"), claim_new_file(tmp_path / "mesh"):
        write_atomically(tmp_path / "mesh", b"ours")
        (tmp_path / "mesh").write_bytes(b"theirs")
    assert contents(tmp_path) == {"mesh": b"theirs"}


def test_an_obj_replaces_its_own_side_files(tmp_path):
    for grey in (0.2, 0.8):
        write_mesh(tmp_path / "fox.obj", painted(grey))
    assert contents(tmp_path).keys() == {"fox.obj", "fox.mtl", "fox.png"}
    assert grey_of(tmp_path / "fox.obj") == 0.8
    Image.open(tmp_path / "fox.png").verify()
    assert len(trimesh.load(tmp_path / "fox.obj").faces) == 20


@pytest.mark.parametrize("name", ["fox.mtl", "fox.png"])
@pytest.mark.parametrize("edited", [False, True])
def test_an_obj_keeps_clear_of_files_that_the_user_made_or_edited(tmp_path, name, edited):
    if edited:
        write_mesh(tmp_path / "fox.obj", painted(0.2))
    theirs = b"# mine\n" + contents(tmp_path).get(name, b"")
    (tmp_path / name).write_bytes(theirs)
    for _ in range(2):
        write_mesh(tmp_path / "fox.obj", painted(0.8))
    assert contents(tmp_path)[name] == theirs and grey_of(tmp_path / "fox.obj") == 0.8
    assert not list(tmp_path.glob("fox-3*"))


def test_other_objs_keep_their_textures(tmp_path):
    write_mesh(tmp_path / "a_b.obj", painted(0.2))
    (tmp_path / "a_b.obj").rename(tmp_path / "kept.obj")
    write_mesh(tmp_path / "a_b.obj", painted(0.4))
    write_mesh(tmp_path / "a b.obj", painted(0.8))
    greys = [grey_of(tmp_path / f"{stem}.obj") for stem in ("kept", "a_b", "a b")]
    assert greys == [0.2, 0.4, 0.8]


def test_a_disk_that_fills_up_leaves_the_old_obj_whole(tmp_path, monkeypatch):
    write_mesh(tmp_path / "fox.obj", painted(0.2))
    before, room = contents(tmp_path), iter([True, True, False])

    def sync(_):
        if not next(room):
            raise OSError("No space left")

    monkeypatch.setattr(atomic.os, "fsync", sync)
    with pytest.raises(InputError, match="No space left"):
        write_mesh(tmp_path / "fox.obj", painted(0.8))
    assert contents(tmp_path) == before
