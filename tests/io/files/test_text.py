import pytest
from hypothesis import given
from hypothesis import strategies as st

from ngp.errors import InputError
from ngp.io.files.text import decode_text

LINE = "1 0.5 0.5 0.5 0.5 0 0 4 1 {}.jpg\n\n"


@given(st.text(st.characters(exclude_categories=["Cc", "Cs"])), st.sampled_from([LINE, " {}"]))
def test_valid_utf_8_is_always_read_as_utf_8(name, around):
    text = around.format(name)
    assert decode_text(text.encode(), "a") == decode_text(text.encode("utf-8-sig"), "a") == text


@pytest.mark.parametrize(
    "encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be", "cp1252"]
)
@pytest.mark.parametrize("name", ["a", "été", "Größe 90°", "ÁôíàÁÊÅÑ"])
def test_what_windows_saves_is_read(encoding, name):
    assert decode_text(LINE.format(name).encode(encoding), "a") == LINE.format(name)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_one_accent_far_into_a_file_counts(encoding):
    text = "v 1 2 3\n" * 100_000 + "usemtl café\n"
    assert decode_text(text.encode(encoding), "a") == text


def test_no_bytes_are_no_text_and_a_picture_is_refused():
    assert decode_text(b"", "a") == ""
    with pytest.raises(InputError, match="a.png is not text"):
        decode_text(b"\x89PNG\r\n\x1a\n\0\0", "a.png")
