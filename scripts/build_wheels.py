"""Build the sdist, and from it the wheels of every platform, on this one machine.

    make wheels
    python scripts/build_wheels.py [TAG ...]

Each wheel's libraries are then read. They must be for its processor, export every kernel, and need
only what every system with its tag has.
"""

import argparse
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

import lief
from build import ProjectBuilder
from pyproject_hooks import quiet_subprocess_runner

ROOT = Path(__file__).resolve().parents[1]
TAGS = ("manylinux_2_28_x86_64", "manylinux_2_28_aarch64", "macosx_11_0_arm64", "win_amd64")

_SYSTEM_LIBRARY = re.compile(
    r"lib(c|m|dl|pthread)\.so\.\d|/usr/lib/libSystem\.B\.dylib|(ucrtbase|ntdll)\.dll"
)


def build_sdist(out: Path) -> Path:
    return Path(ProjectBuilder(ROOT, runner=quiet_subprocess_runner).build("sdist", out))


def build_wheel(sdist: Path, tag: str, out: Path, isas: str = "") -> Path:
    """The checked wheel, with kernels for all of its instruction sets or only for `isas`."""
    settings = {"NGP_WHEEL": tag, "NGP_WHEEL_ISAS": isas}

    def runner(command: list[str], cwd: str, extra_environ: dict[str, str]) -> None:
        quiet_subprocess_runner(command, cwd, extra_environ | settings)

    with tempfile.TemporaryDirectory() as folder:
        shutil.unpack_archive(sdist, folder)
        (source,) = Path(folder).iterdir()
        wheel = Path(ProjectBuilder(source, runner=runner).build("wheel", out))
    if found := list(faults(wheel, tag)):
        wheel.unlink()
        sys.exit("\n".join([f"{wheel.name} is wrong:", *found]))
    return wheel


def faults(wheel: Path, tag: str) -> Iterator[str]:
    sources = "".join(file.read_text("utf-8") for file in ROOT.glob("ngp/cpu/kernels/*.cpp"))
    kernels = {f"ngp_{name}" for name in re.findall(r"NGP_KERNEL\((\w+)\)", sources)}
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if "/libngp_" in name]
        libraries = {name: lief.parse(archive.read(name)) for name in names}
    if not libraries:
        yield "It has no kernels."
    for name, library in libraries.items():
        exported = {function.name.lstrip("_") for function in library.exported_functions}
        if missing := kernels - exported:
            yield f"{name} lacks {', '.join(sorted(missing))}."
        for needed in library.abstract.libraries:
            needed = getattr(needed, "name", needed)
            is_own_name = Path(needed).name == Path(name).name  # Mach-O lists that too.
            if not is_own_name and not _SYSTEM_LIBRARY.fullmatch(needed):
                yield f"{name} needs {needed}."
        if not _suits(library, tag):
            yield f"{name} is for another processor or system, or a newer one."


def _suits(library: lief.Binary, tag: str) -> bool:
    processor = "ARM64" if tag.endswith(("aarch64", "arm64")) else "X86_64"
    if library.abstract.header.architecture.name != processor:
        return False
    oldest = [int(number) for number in re.findall(r"_(\d+)(?=_)", tag)]
    match library:
        case lief.ELF.Binary() if tag.startswith("manylinux"):
            needs = library.symbols_version_requirement
            glibcs = [one.name for need in needs for one in need.get_auxiliary_symbols()]
            return all(list(map(int, re.findall(r"\d+", one))) <= oldest for one in glibcs)
        case lief.MachO.Binary() if tag.startswith("macosx"):
            # Apple silicon loads no unsigned code.
            return library.has_code_signature and list(library.build_version.minos)[:2] <= oldest
    return isinstance(library, lief.PE.Binary) and tag.startswith("win")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tags", nargs="*", default=TAGS, metavar="TAG", help=", ".join(TAGS))
    parser.add_argument("--out", type=Path, default=Path("dist"))
    arguments = parser.parse_args()
    if unknown := set(arguments.tags) - set(TAGS):
        parser.error(f"there is no wheel for {', '.join(unknown)}; choose from {', '.join(TAGS)}")
    print(sdist := build_sdist(arguments.out), flush=True)
    for tag in arguments.tags:
        print(build_wheel(sdist, tag, arguments.out), flush=True)


if __name__ == "__main__":
    main()
