"""What the manual shows is promised to users, so it changes only on purpose.

    NGP_RECORD=1 python -m pytest tests/test_public_surface.py

records a change in public_surface.txt. docs/contributing.md says when one is allowed.
"""

import ast
import os
import shutil
from pathlib import Path

import pytest

from tests import public_surface

RECORD = Path(__file__).with_name("public_surface.txt")


def promises(lines):
    """Maps each promise that the lines make to its line.

    A signature promises its required arguments together, so that none can join them, and each
    optional one alone: with its default, and its place if it has one.
    """
    made = {}
    for line in lines:
        name, bracket, rest = line.partition("(")
        if not bracket:
            made[line] = line
            continue
        signature = ast.parse(f"def f({rest}: pass").body[0].args
        places = [(i, argument.arg) for i, argument in enumerate(signature.args)]
        n_required = len(places) - len(signature.defaults)
        defaults = [None] * n_required + signature.defaults + signature.kw_defaults
        arguments = places + [("*", argument.arg) for argument in signature.kwonlyargs]
        pairs = list(zip(arguments, defaults, strict=True))
        facts = [frozenset(argument for argument, default in pairs if default is None)]
        facts += [(argument, ast.unparse(default)) for argument, default in pairs if default]
        facts += [kind for kind in ("vararg", "kwarg") if getattr(signature, kind)]
        made |= {(name, fact): line for fact in facts}
    return made


def broken(recorded, current):
    """The recorded lines that make a promise which the current ones do not keep."""
    kept = promises(current)
    return sorted({line for promise, line in promises(recorded).items() if promise not in kept})


def test_the_surface_is_the_recorded_one(sphere_dataset, sphere_run, tmp_path):
    run = shutil.copytree(sphere_run, tmp_path / "run")
    current = [
        *public_surface.python_names(),
        *public_surface.command_line(),
        *public_surface.json_keys(sphere_dataset, run, tmp_path),
        *public_surface.settings(),
    ]
    if os.environ.get("NGP_RECORD"):
        RECORD.write_text("".join(f"{line}\n" for line in current))
    recorded = RECORD.read_text("utf-8").splitlines()
    record = "run `NGP_RECORD=1 python -m pytest tests/test_public_surface.py`"
    if lost := broken(recorded, current):
        advice = f"Restore these, or give the upgrade step in CHANGELOG.md and {record}:"
        pytest.fail("\n".join([advice, *lost]), pytrace=False)
    if added := broken(current, recorded):
        advice = f"These become promises. Make them private, or {record}:"
        pytest.fail("\n".join([advice, *added]), pytrace=False)


@pytest.mark.parametrize(
    ("changed", "is_kept"),
    [
        ("f(a, b=1, *, c=2, d=3)", True),
        ("f(a, b=1, e=None, *, d=3, c=2, g='x')", True),
        ("g(a, b=1, *, c=2, d=3)", False),
        ("f(x, b=1, *, c=2, d=3)", False),
        ("f(a, b=1, *, c=2)", False),
        ("f(a, b=2, *, c=2, d=3)", False),
        ("f(a, *, b=1, c=2, d=3)", False),
        ("f(a, e=None, b=1, *, c=2, d=3)", False),
        ("f(a, b=1, *, c=2, d=3, e)", False),
    ],
)
def test_a_signature_may_only_gain_optional_arguments(changed, is_kept):
    recorded = ["f(a, b=1, *, c=2, d=3)"]
    assert broken(recorded, [changed]) == ([] if is_kept else recorded)
