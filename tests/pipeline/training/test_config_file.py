import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ngp.errors import InputError
from ngp.pipeline.training.config import ModelConfig, TrainConfig
from ngp.pipeline.training.config_file import preset_names, read_config


@pytest.fixture
def read(tmp_path):
    def read(content):
        file = tmp_path / "mine.toml"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_config(TrainConfig, file)

    return read


def test_a_file_changes_only_what_it_names(read):
    assert read("") == TrainConfig()
    config = read("\ufefflearning_rate = 1\nfit_exposure = false\n[model]\nn_levels = 4\n")
    assert config == TrainConfig(ModelConfig(n_levels=4), learning_rate=1.0, fit_exposure=False)
    assert type(config.learning_rate) is float


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("rate = 1", "unknown key 'rate'. Did you mean 'learning_rate'"),
        ("[model]\nlevels = 1", "unknown key 'model.levels'. Did you mean 'model.n_levels'"),
        ("n_levels = 1", "Did you mean 'model.n_levels'"),
        ("learning_rate = '1'", "Expected `float`, got `str` - at `learning_rate`"),
        ("learning_rate = nan", "learning_rate must be positive"),
        ("depth_weight = inf", "depth_weight"),
        ("learning_rate = " + "9" * 400, "out of range - at `learning_rate`"),
        ("fit_exposure = 1", "Expected `bool`, got `int` - at `fit_exposure`"),
        ("model.n_levels = true", "Expected `int`, got `bool` - at `model.n_levels`"),
        ("model.n_levels = 1.5", "Expected `int`, got `float` - at `model.n_levels`"),
        ("model = 3", "Expected a table, got `int` - at `model`"),
        ("model.n_levels = 0", "n_levels must be"),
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
        read_config(TrainConfig, "nowhere")
    with pytest.raises(InputError, match="cannot be read"):
        read_config(TrainConfig, tmp_path)


@pytest.mark.parametrize("name", preset_names())
def test_every_preset_is_a_valid_training_config(name):
    assert isinstance(read_config(TrainConfig, name), TrainConfig)


KEYS = st.sampled_from(
    ["learning_rate", "fit_exposure", "model", "model.n_levels", "batch_size", "x.y"]
)
VALUES = st.sampled_from(["1", "-1", "1e400", "true", "'s'", "[1]", "{}", "{a=1}", "1979-05-27"])
LINES = st.lists(st.builds("{} = {}".format, KEYS, VALUES), max_size=3).map("\n".join)


@given(content=LINES | st.binary(max_size=30))
def test_any_content_gives_a_config_or_an_input_error(read, content):
    with contextlib.suppress(InputError):
        assert isinstance(read(content), TrainConfig)


def test_a_file_may_name_its_format_and_a_newer_one_asks_for_an_upgrade(tmp_path):
    file = tmp_path / "config.toml"
    file.write_text("format_version = 1\nlearning_rate = 0.5")
    assert read_config(TrainConfig, file).learning_rate == 0.5
    file.write_text("format_version = 2\nlearning_rate = 0.5")
    with pytest.raises(InputError, match="version 2.*Upgrade"):
        read_config(TrainConfig, file)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_file_reads_the_same_from_any_editor(read, encoding, newline):
    text = "# Für die Küche\nlearning_rate = 0.25\n".replace("\n", newline)
    assert read(text.encode(encoding)).learning_rate == 0.25
