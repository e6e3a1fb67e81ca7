import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ngp.errors import InputError
from ngp.io.files.json_file import as_number, as_size, read_json


@pytest.fixture
def read(tmp_path):
    def write_and_read(content):
        path = tmp_path / "file.json"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_json(path)

    return write_and_read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_encodings_are_detected(read, encoding):
    assert read('{"name": "été"}'.encode(encoding)) == {"name": "été"}


def test_a_file_name_of_raw_bytes_survives(read):
    assert read(json.dumps({"name": "caf\udce9"})) == {"name": "caf\udce9"}


def test_comments_and_trailing_commas_go_but_strings_stay(read):
    text = '// a "note\n{"a": "x//y /* z */ ,]", /* two\nlines */ "b": [1, 2, // last\n],}'
    assert read(text) == {"a": "x//y /* z */ ,]", "b": [1, 2]}


def test_undoubled_backslashes_are_kept(read):
    assert read(r'{"a": "C:\users\me\\1.png"}') == {"a": r"C:\users\me\1.png"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "line 1, column 1.*empty or cut off"),
        ('{"frames": [\n1,', "line 2, column 3.*cut off"),
        ('/* one\ntwo */ {"a" 1}', "line 2, column 13"),
        ("[1, 2]", "JSON object"),
        (b"\x89PNG\r\n\x1a\n\0\0", "not text"),
        pytest.param("[" * 100_000, "depth exceeded", id="deep"),
    ],
)
def test_errors_name_the_file_and_the_place(read, content, message):
    with pytest.raises(InputError, match=f"file.json.*{message}"):
        read(content)


def test_numbers_may_be_strings():
    assert as_number(" 1.5e1", "fl_x") == 15
    assert as_size("1920.0", "w") == 1920


@pytest.mark.parametrize("value", ["1,5", 7.5, 0, True, None, [8], "nan", 10**400])
def test_bad_sizes_are_refused_by_key(value):
    with pytest.raises(InputError, match='"w"'):
        as_size(value, "w")


@given(st.dictionaries(st.text('/*,]}"\\u\n é'), st.lists(st.text('/*,]}"\\u\n é')), min_size=1))
def test_decoration_never_changes_the_content(read, document):
    plain = json.dumps(document, indent=1)
    decorated = plain[:-1].replace("\n", ' /* " */ // "\n') + ",}"
    assert read(decorated) == document


@given(st.text('{}[]",:/*\\1a \n'))
def test_any_text_gives_an_object_or_an_input_error(read, text):
    try:
        assert isinstance(read("{" + text), dict)
    except InputError as error:
        assert "file.json" in str(error)
