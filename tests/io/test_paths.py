import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ngp.errors import InputError, NgpWarning
from ngp.io.files.repairs import Repairs
from ngp.io.paths import PathResolver


@pytest.fixture
def resolve(tmp_path):
    def create_and_find(listed, *on_disk):
        folder = tmp_path / "scene"
        folder.mkdir(exist_ok=True)
        for name in on_disk:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).touch()
        repairs = Repairs("scene")
        resolver = PathResolver(folder, repairs)
        found = resolver.find(listed)
        repairs.warn()
        return found and resolver.name_of(found)

    return create_and_find


@pytest.mark.parametrize(
    ("listed", "on_disk"),
    [
        ("./..\\\\data\\rgb/1.png", ["../data/rgb/1.png"]),
        ("images\r_0.png", ["images/r_0.png"]),
        ("./r_0", ["r_0.png", "r_0_depth_0001.png", "r_0.exr"]),
        ("r_0", ["r_0.png", "r_0/other.png"]),
        ("r_0.001", ["r_0.001.png", "r_0.png"]),
        ("a.jpg", ["a.jpg", "a.png"]),
        ("a.jpg", ["a.jpg.png", "a.png"]),
        ("my photos/été 1.png", ["my photos/été 1.png"]),
    ],
)
def test_ordinary_names_resolve_silently(resolve, listed, on_disk):
    assert resolve(listed, *on_disk) == on_disk[0]


@pytest.mark.parametrize(
    ("listed", "on_disk", "message"),
    [
        ("a.jpg", ["a.png"], "another extension"),
        ("Images/IMG_1.JPG", ["images/img_1.jpg"], "case"),
        ("été.png", [unicodedata.normalize("NFD", "été.png")], "Unicode"),
        ("C:\\me\\cam0\\1.png", ["cam0/1.png", "1.png"], "instead of: C:/me/"),
        ("/no-such-root/images/1", ["images/1.png"], "instead of: /no-such-root/"),
    ],
)
def test_repaired_names_are_reported(resolve, listed, on_disk, message):
    with pytest.warns(NgpWarning, match=message):
        assert resolve(listed, *on_disk) == on_disk[0]


def test_an_absolute_path_that_exists_is_used(resolve, tmp_path):
    elsewhere = tmp_path / "1.png"
    elsewhere.touch()
    assert resolve(str(elsewhere), "1.png") == elsewhere.as_posix()


def test_one_relative_path_is_never_shortened(resolve):
    assert resolve("cam1/1.png", "cam0/1.png", "1.png") is None


def test_the_working_folder_plays_no_part(resolve, tmp_path, monkeypatch):
    (tmp_path / "1.png").touch()
    monkeypatch.chdir(tmp_path)
    assert resolve("1.png") is None


def test_two_candidates_are_an_error(resolve):
    with pytest.raises(InputError, match="ambiguous.*a.jpg, a.png"):
        resolve("a", "a.png", "a.jpg")


@given(st.text("./\\:ab\0 "))
def test_any_name_gives_a_file_or_nothing(resolve, tmp_path, listed):
    found = resolve(listed, "a/b")
    assert found is None or (tmp_path / "scene" / found).is_file()
