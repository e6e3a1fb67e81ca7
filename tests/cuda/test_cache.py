import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from ngp.cuda import cache

# Writes an entry over and over, and fails if it ever reads one that is not whole.
WRITER = """
import importlib.util, sys
spec = importlib.util.spec_from_file_location("cache", sys.argv[1])
cache = importlib.util.module_from_spec(spec)
spec.loader.exec_module(cache)
entry = cache.path_for("cubin", "shared")
for _ in range(200):
    cache.write(entry, sys.argv[2].encode() * 100_000)
    found = cache.read(entry)  # Windows opens no file while it is being replaced.
    assert (found is None and sys.platform == "win32") or len(set(found)) == 1
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NGP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_an_entry_is_found_by_its_causes():
    cache.write(cache.path_for("cubin", "mlp", 90), b"code")
    assert cache.read(cache.path_for("cubin", "mlp", 90)) == b"code"
    assert cache.read(cache.path_for("cubin", "mlp", 86)) is None


@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[:-1], lambda x: b"C" + x[1:]])
def test_a_damaged_entry_counts_as_missing(damage):
    cache.write(entry := cache.path_for("cubin"), b"code")
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.read(entry) is None


def test_a_folder_that_cannot_be_written_is_no_error(folder):
    folder.write_text("a file in the folder's place")
    cache.write(entry := cache.path_for("cubin"), b"code")
    assert cache.read(entry) is None


def test_processes_that_share_the_folder_see_only_whole_entries(folder):
    commands = [[sys.executable, "-c", WRITER, cache.__file__, letter] for letter in "abcd"]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(subprocess.call, commands)) == [0] * 4
    assert len(list(folder.iterdir())) == 1
