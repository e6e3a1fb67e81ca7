"""Reads the kernels' argument structs from their C++ source, each when it is first needed.

    struct March {  // GPU: rays.n_rays warps, compiled for volume.contracted
      Volume volume;
      Rays rays;
      int64_t* offsets;  // [rays.n_rays + 1] zeroed
      int64_t n_samples;
      float* points;  // [n_samples, 3] optional: in the unit cube
    };

A pointer is a contiguous tensor: an input if it is const, and else an output. Its comment gives
its shape, then any of these traits, and after a colon whatever else there is to say.

    optional                  It may be null.
    zeroed, ones              The output arrives filled with them.
    in place                  The caller supplies the output, and the kernel updates it.
    float                     Its dtype, where the pointer's type does not tell.
    float or Half by storage  The same, chosen by another member.

A pointer to a struct of numbers has one more dimension, which holds them. The comment on the first
line gives a GPU's launch in threads, warps or blocks, and the members that become macros, such as
NGP_CONTRACTED. Sizes are arithmetic on members and on constants.
"""

import math
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

_PACKAGE = Path(__file__).parents[1]

_STRUCT = re.compile(r"^struct (\w+) \{(?: +// GPU: (.*))?\n((?:  .*\n|\n)*?)\};", re.MULTILINE)
_MEMBER = re.compile(r"  (const )?(\w+)(\*?) ([^;]+);(?: +// (.*))?")
_ARRAY = re.compile(r"\[(.*?)\] ?([^:]*)(?::.*)?")
_LAUNCH = re.compile(r"(.+) (threads|warps|blocks)(?:, compiled for (.+))?")
_CONSTANT = re.compile(r"^constexpr \w+ (k\w+) = ([^;]+);", re.MULTILINE)
_ENUM = re.compile(r"^enum (\w+)[^{]*\{([^}]+)\}", re.MULTILINE)


class Member(NamedTuple):
    name: str
    type: str
    n_elements: int = 1
    shape: tuple[str, ...] | None = None  # of a pointer
    traits: tuple[str, ...] = ()
    is_const: bool = False


class Launch(NamedTuple):
    size: Callable[[Any], int]
    unit: str
    macros: tuple[str, ...]


class Declaration(NamedTuple):
    stem: str  # of its file
    members: list[Member]
    launch: Launch | None


class _Index(NamedTuple):
    """Each name's definitions. One that Python asks for must have just one."""

    structs: dict[str, list[tuple[str, ...]]]
    constants: dict[str, list[str]]
    enums: set[str]


@cache
def sources() -> dict[str, str]:
    """Every file that a GPU's program may include, by the name that includes it."""
    files = [*_PACKAGE.glob("cuda/kernels/*.cu*"), *_PACKAGE.glob("native/include/*.h")]
    return {
        f"ngp/{file.relative_to(_PACKAGE).as_posix()}": file.read_text(encoding="utf-8")
        for file in sorted(files)
    }


@cache
def index() -> _Index:
    found = _Index({}, {}, set())
    for path, text in sources().items():
        for name, launch, body in _STRUCT.findall(text):
            found.structs.setdefault(name, []).append((Path(path).stem, launch, body))
        constants = _CONSTANT.findall(text)
        for enum, body in _ENUM.findall(text):
            values = re.findall(r"(k\w+)(?: = (\d+))?", body)
            found.enums.add(enum)
            constants += [(key, value or str(k)) for k, (key, value) in enumerate(values)]
        for key, value in constants:
            found.constants.setdefault(key, []).append(value)
    return found


@cache
def constant(name: str) -> int:
    """An integer `constexpr`, or an enum's value."""
    (expression,) = index().constants[name]
    return formula(expression)(None)


def formula(expression: str) -> Callable[[Any], Any]:
    """A function of a filled struct, from integer arithmetic in C."""

    def in_python(word: re.Match[str]) -> str:
        return str(constant(word[0])) if re.match("k[A-Z]", word[0]) else f"args.{word[0]}"

    body = re.sub(r"\b(?!ceil_div)[a-z][\w.]*", in_python, expression).replace("/", "//")
    return eval(f"lambda args: {body}", {"ceil_div": lambda n, k: -(-n // k)})


def declaration(name: str) -> Declaration:
    ((stem, launch, body),) = index().structs[name]
    lines = [line for line in body.splitlines() if line and not line.lstrip().startswith("//")]
    members = [member for line in lines for member in _members(line)]
    if not launch:
        return Declaration(stem, members, None)
    size, unit, macros = _parts(_LAUNCH, launch)
    return Declaration(stem, members, Launch(formula(size), unit, _listed(macros)))


def _members(line: str) -> list[Member]:
    const, kind, pointer, names, comment = _parts(_MEMBER, line)
    if pointer:
        shape, traits = _parts(_ARRAY, comment or line)
        return [Member(names, kind, 1, _listed(shape), _listed(traits), bool(const))]
    declarators = (re.findall(r"\w+", declarator) for declarator in _listed(names))
    return [Member(name, kind, math.prod(map(int, sizes))) for name, *sizes in declarators]


def _parts(pattern: re.Pattern[str], text: str) -> tuple[str, ...]:
    if not (found := pattern.fullmatch(text)):
        raise SyntaxError(f"a kernel's struct has '{text}', which {__name__} cannot read")
    return found.groups("")


def _listed(text: str) -> tuple[str, ...]:
    return tuple(text.split(", ")) if text else ()
