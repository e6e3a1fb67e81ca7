"""The manual's examples run and its links lead somewhere. docs/contributing.md has the rules."""

import functools
import inspect
import re
import shlex
import shutil
import sys
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from urllib.parse import unquote

import pytest
import torch

import ngp
from ngp.cli import main
from ngp.cli.commands import COMMANDS
from ngp.pipeline.training.config_file import read_config
from tests import room

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / name for name in ("README.md", "CHANGELOG.md", "assets/README.md")]
PAGES += sorted(ROOT.glob("docs/*.md"))
FRONT_ENDS = ("nerfacc", "pytorch3d", "theseus", "tinycudann")
FENCE = re.compile(
    r"^(?P<skip><!-- not run: .+ -->\n+)?```(?P<kind>\w*)\n(?P<code>(?s:.*?))^```$", re.M
)

TINY = ngp.TrainConfig(batch_size=2048, march_steps=24, occupancy_resolution=32)
# Arguments that replace the examples' own, once those have been checked against the signature.
BUDGETS = {
    "ngp.Trainer.__init__": {"seconds": None, "steps": 80, "config": TINY},
    "ngp.pipeline.scene.meshing.extraction.Options.__init__": {
        "resolution": 24,
        "texture_size": 64,
        "refine_steps": 2,
    },
    "ngp.splat": {"seconds": None, "steps": 5},
    "ngp.camera_path": {"n_frames": 2},
    "ngp.run_demo": {"n_frames": 2},
}
MAX_ITERATIONS = 20  # of a loop over `range`


def write_ball(path, dataset):
    ball = ngp.mesh.icosphere(1)
    painted = ngp.mesh.Material(texture=ngp.mesh.Texture(torch.rand(4, 4, 3)))
    ngp.io.write_mesh(path, ball.replace(uvs=ball.vertices[:, :2].abs(), materials=[painted]))


def write_walk(path, dataset):
    if not find_spec("pycolmap"):  # Its OpenMP may clash with torch's, so it is not imported.
        pytest.skip("needs pycolmap")
    with ngp.io.VideoWriter(path) as video:
        for picture in room.photograph(room.arc(4, (192, 144), radians=0.4), detail=80)[0]:
            video.write(picture)


# What examples may read, and how each is made from the tiny dataset.
FILES = {
    "my_scene": lambda path, dataset: shutil.copytree(dataset, path),
    "assets/demo": lambda path, dataset: shutil.copytree(dataset, path),
    "new.png": lambda path, dataset: shutil.copy(dataset / "train/r_00.png", path),
    "intel.g2o": lambda path, _: path.write_text("EDGE_SE2 0 1 1 0 0 1 0 0 1 0 1\n"),
    "cow.obj": write_ball,
    "walk.mp4": write_walk,
}


def blocks(page, *kinds):
    return [block for block in FENCE.finditer(page.read_text("utf-8")) if block["kind"] in kinds]


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def pages_with(*kinds):
    pages = [page for page in PAGES if not kinds or blocks(page, *kinds)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def shrunk(function, budget):
    @functools.wraps(function)
    def call(*args, **kwargs):
        given = inspect.signature(function).bind(*args, **kwargs)
        given.arguments.update(budget)
        return function(*given.args, **given.kwargs)

    return call


@pytest.fixture
def tiny_world(page, sphere_dataset, sphere_run, tmp_path, monkeypatch):
    """A working folder with the files that the page reads, where all budgets are tiny."""
    monkeypatch.chdir(tmp_path)
    code = "".join(block["code"] for block in blocks(page, "python"))
    for name, make in FILES.items():
        if f'"{name}"' in code:
            make(Path(name), sphere_dataset)
    for run in set(re.findall(r'load\("(runs/\w+)"', code)):
        if code.partition(f'"{run}"')[0].endswith("load("):
            shutil.copytree(sphere_run, run)
    for name, budget in BUDGETS.items():
        monkeypatch.setattr(name, shrunk(resolve_name(name), budget))
    monkeypatch.setattr("ngp.pipeline.demo.DEMO_SCENE", sphere_dataset)

    # Other tests import the real libraries, which `ngp.compat.install()` replaces.
    def take_peers():
        names = [name for name in sys.modules if name.split(".")[0] in FRONT_ENDS]
        return {name: sys.modules.pop(name) for name in names}

    originals = take_peers()
    yield
    take_peers()
    sys.modules.update(originals)


@pages_with("python")
def test_python_runs(page, tiny_world):
    namespace = {"__name__": "__main__", "ngp": ngp, "torch": torch}
    namespace["range"] = lambda *limits: range(*limits)[:MAX_ITERATIONS]
    for block in blocks(page, "python"):
        # Blank lines in front make a traceback show the page's own lines.
        lines_before = block.string.count("\n", 0, block.start("code"))
        program = compile("\n" * lines_before + block["code"], str(page), "exec")
        if block["skip"]:
            for name in re.findall(r"\bngp(?:\.\w+)+", block["code"]):
                resolve_name(name)
            continue
        error = re.search(r"# raises (ngp\.\w+)", block["code"])
        with pytest.raises(resolve_name(error[1])) if error else nullcontext():
            exec(program, namespace)


@pages_with("sh")
def test_commands_parse(page, monkeypatch):
    for name, command in COMMANDS.items():
        monkeypatch.setitem(COMMANDS, name, functools.wraps(command)(lambda *_, **__: None))
    script = "".join(block["code"] for block in blocks(page, "sh")).replace("\\\n", " ")
    for line in script.splitlines():
        words = shlex.split(re.split(r" (?:[|&>]|\d>)", line)[0], comments=True)
        if "ngp" in words and "--help" not in words:
            assert main(words[words.index("ngp") + 1 :]) == 0, line
        if words[:1] == ["make"]:
            assert re.search(
                rf"^\.PHONY:.* {words[1]}( |$)", (ROOT / "Makefile").read_text("utf-8"), re.M
            )
        for word in words:
            assert not word.startswith(("scripts/", "tests/")) or (ROOT / word).exists(), line


@pages_with("toml")
def test_config_files_load(page, tmp_path):
    for block in blocks(page, "toml"):
        (tmp_path / "config.toml").write_text(block["code"])
        assert read_config(ngp.TrainConfig, tmp_path / "config.toml") != ngp.TrainConfig()


@pages_with()
def test_links_lead_somewhere(page):
    def is_there(link):
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page))
    assert [link for link in links if not is_there(link)] == []


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pages_with()
def test_no_block_escapes_by_its_language(page):
    kinds = {block["kind"] for block in FENCE.finditer(page.read_text("utf-8"))}
    assert kinds <= {"python", "sh", "toml", "json", "text", "cpp", ""}
    assert "```" not in prose(page)


def test_the_readme_links_to_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [
        page.name for page in PAGES[1:] if f"({page.relative_to(ROOT).as_posix()})" not in readme
    ] == []
