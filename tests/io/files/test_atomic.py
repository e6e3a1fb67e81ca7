import errno
import os

import pytest

from ngp.errors import InputError
from ngp.io.files.atomic import atomic_path, check_writable, check_writable_folder, write_atomically
from ngp.io.files.outputs import claim_file


def test_the_file_changes_only_when_the_block_ends(tmp_path):
    path = tmp_path / "new" / "model"
    write_atomically(path, b"old")
    with atomic_path(path) as partial:
        partial.write_bytes(b"new")
        assert path.read_bytes() == b"old"
    assert path.read_bytes() == b"new"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("failure", "raised", "message"),
    [
        (OSError(errno.ENOSPC, "No space left"), InputError, "model: No space left"),
        (KeyboardInterrupt("stop"), KeyboardInterrupt, "stop"),
    ],
)
def test_a_failure_keeps_the_old_file_and_nothing_else(tmp_path, failure, raised, message):
    path = tmp_path / "model"
    path.write_bytes(b"old")
    with pytest.raises(raised, match=message), atomic_path(path) as partial:
        partial.write_bytes(b"ha")
        raise failure
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "link").symlink_to("real")
    write_atomically(tmp_path / "link", b"new")
    assert (tmp_path / "real").read_bytes() == b"new"


def test_claiming_a_bare_name_clears_only_its_own_leftovers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with atomic_path("model[1]") as partial:
        leftover = partial
    bystander = tmp_path / leftover.name.replace("[1]", "1")
    leftover.touch()
    bystander.touch()
    with claim_file("model[1]"):
        pass
    assert set(tmp_path.iterdir()) == {tmp_path / "model[1]", bystander}


def test_checking_a_folder_creates_it_empty(tmp_path):
    check_writable_folder(tmp_path / "a" / "b")
    assert not any((tmp_path / "a" / "b").iterdir())


@pytest.mark.parametrize(
    ("check", "name", "message"),
    [
        (check_writable, ".", "it is a folder"),
        (check_writable, "pipe", "a device or a pipe"),
        (check_writable, "file/a/b", "file is a file"),
        (check_writable_folder, "file", "file is a file"),
        (check_writable_folder, "x" * 300, "too long"),
    ],
    ids=["folder", "pipe", "under a file", "file", "long"],
)
def test_unusable_places_are_named(tmp_path, check, name, message):
    (tmp_path / "file").touch()
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match=message):
        check(tmp_path / name)
