from pathlib import Path

import pytest

from ngp.viewer.source import Source


@pytest.mark.parametrize(("platform", "quote"), [("win32", '"'), ("linux", "'")])
@pytest.mark.parametrize("name", ["a b", "a&b", "a(1)", "a;b"])
def test_a_name_stays_one_word_in_the_systems_shell(monkeypatch, platform, quote, name):
    source = Source(Path(), Path(name))
    with monkeypatch.context() as patch:
        patch.setattr("sys.platform", platform)
        command = source.command("render", "--out", "a.mp4")
    assert command == f"ngp render {quote}{name}{quote} --out a.mp4"
