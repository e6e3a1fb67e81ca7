import errno
import os
import sys
import threading

import pytest

from ngp.errors import InputError
from ngp.io.files.atomic import (
    all_or_none,
    atomic_path,
    check_writable,
    check_writable_folder,
    write_atomically,
)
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


def test_a_file_that_is_open_for_a_moment_is_replaced(tmp_path):
    write_atomically(path := tmp_path / "model", b"old")
    threading.Timer(0.05, path.open("rb").close).start()
    write_atomically(path, b"new")
    assert path.read_bytes() == b"new"


@pytest.mark.skipif(sys.platform != "win32", reason="other systems replace any file")
def test_an_open_or_read_only_file_is_refused_and_nothing_changes(tmp_path):
    write_atomically(path := tmp_path / "model", b"old")
    with path.open("rb"):
        with pytest.raises(InputError, match="another program has it open"):
            check_writable(path)
        with pytest.raises(InputError, match="another program has it open"), all_or_none():
            write_atomically(tmp_path / "texture", b"new")
            write_atomically(path, b"new")
    path.chmod(0o444)
    with pytest.raises(InputError, match="read-only"):
        write_atomically(path, b"new")
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"old"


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
        (check_writable_folder, "x" * 300, "too long|syntax is incorrect|Invalid name"),
    ],
    ids=["folder", "pipe", "under a file", "file", "long"],
)
def test_unusable_places_are_named(tmp_path, check, name, message, request):
    if len(name) > 255:
        request.getfixturevalue("long_names")
    (tmp_path / "file").touch()
    if name == "pipe":
        if not hasattr(os, "mkfifo"):
            pytest.skip("Windows keeps no pipes in folders")
        os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match=message):
        check(tmp_path / name)
