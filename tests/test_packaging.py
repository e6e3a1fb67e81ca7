import subprocess
import sys
import tomllib
from pathlib import Path

from ngp.cuda.compiler import sources

ROOT = Path(__file__).parents[1]
SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]


def test_pyproject_lists_every_package():
    folders = {".".join(file.parent.relative_to(ROOT).parts) for file in ROOT.glob("ngp/**/*.py")}
    assert set(SETTINGS["packages"]) == folders | set(SETTINGS["package-dir"])


def test_the_wheel_holds_all_that_nvrtc_compiles():
    data = SETTINGS["package-data"].items()
    patterns = [f"{package.replace('.', '/')}/{glob}" for package, globs in data for glob in globs]
    assert sources() and all(any(map(Path(name).match, patterns)) for name in sources())


def test_importing_ngp_needs_none_of_nvidias_libraries_and_reads_no_header():
    code = (
        "import sys, torch\n"
        "sys.modules['cuda.bindings'] = sys.modules['cuda'] = None\n"
        "import ngp\n"
        "assert not ngp.native.header.sources.cache_info().misses"
    )
    assert subprocess.call([sys.executable, "-c", code]) == 0
