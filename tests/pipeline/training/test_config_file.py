import contextlib
from dataclasses import dataclass, field

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ngp.errors import InputError
from ngp.pipeline.training.config import TrainConfig
from ngp.pipeline.training.config_file import preset_names, read_config


@dataclass(frozen=True)
class Grid:
    n_levels: int = 8
    finest: float | None = None

    def __post_init__(self):
        if self.n_levels < 1:
            raise InputError("n_levels must be positive.")


@dataclass(frozen=True)
class Config:
    rate: float = 0.1
    name: str = "a"
    half: bool = True
    grid: Grid = field(default_factory=lambda: Grid(n_levels=4))
    coarse: Grid | None = None


@pytest.fixture
def read(tmp_path):
    def read(content):
        file = tmp_path / "mine.toml"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_config(Config, file)

    return read


def test_a_file_changes_only_what_it_names(read):
    assert read("") == Config()
    config = read("\ufeffrate = 1\nhalf = false\n[grid]\nfinest = 2.5\n[coarse]\n")
    assert config == Config(rate=1.0, half=False, grid=Grid(4, 2.5), coarse=Grid())
    assert type(config.rate) is float


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("rat = 1", "unknown key 'rat'. Did you mean 'rate'"),
        ("[grid]\nlevels = 1", "unknown key 'grid.levels'. Did you mean 'grid.n_levels'"),
        ("finest = 1", "Did you mean 'grid.finest'"),
        ("rate = '1'", "'rate' must be a finite number"),
        ("rate = nan", "'rate' must be a finite number"),
        ("rate = " + "9" * 400, "'rate' must be a finite number"),
        ("half = 1", "'half' must be true or false"),
        ("grid.n_levels = true", "'grid.n_levels' must be an integer"),
        ("grid.n_levels = 1.5", "'grid.n_levels' must be an integer"),
        ("grid = 3", "'grid' must be a table"),
        ("grid.n_levels = 0", "must be positive"),
        ("\nrate = ", "not valid TOML"),
        ("rate = " + "9" * 5000, "not valid TOML"),
        ("rate = " + "[" * 5000 + "]" * 5000, "nested too deeply"),
        ("a." * 30_000 + "a = 1", "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_errors_name_the_file_and_the_key(read, content, message):
    with pytest.raises(InputError, match=f"mine.toml: .*{message}"):
        read(content)


def test_a_missing_file_lists_the_presets_and_a_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match=f"nowhere: no such .*{preset_names()[0]}"):
        read_config(Config, "nowhere")
    with pytest.raises(InputError, match="cannot be read"):
        read_config(Config, tmp_path)


@pytest.mark.parametrize("name", preset_names())
def test_every_preset_is_a_valid_training_config(name):
    assert isinstance(read_config(TrainConfig, name), TrainConfig)


KEYS = st.sampled_from(["rate", "name", "half", "grid", "grid.n_levels", "coarse.finest", "x.y"])
VALUES = st.sampled_from(["1", "-1", "1e400", "true", "'s'", "[1]", "{}", "{a=1}", "1979-05-27"])
LINES = st.lists(st.builds("{} = {}".format, KEYS, VALUES), max_size=3).map("\n".join)


@given(content=LINES | st.binary(max_size=30))
def test_any_content_gives_a_config_or_an_input_error(read, content):
    with contextlib.suppress(InputError):
        assert isinstance(read(content), Config)


def test_a_file_may_name_its_format_and_a_newer_one_asks_for_an_upgrade(tmp_path):
    file = tmp_path / "config.toml"
    file.write_text("format_version = 1\nrate = 0.5")
    assert read_config(Config, file).rate == 0.5
    file.write_text("format_version = 2\nrate = 0.5")
    with pytest.raises(InputError, match="version 2.*Upgrade"):
        read_config(Config, file)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_file_reads_the_same_from_any_editor(read, encoding, newline):
    text = "# Für die Küche\nrate = 0.25\n".replace("\n", newline)
    assert read(text.encode(encoding)).rate == 0.25
