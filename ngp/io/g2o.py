"""Pose graphs in g2o's text format, in the plane or in space."""

import math
import os
import reprlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.geometry.lie import SE2, SE3, SO3, RigidGroup
from ngp.io.files.atomic import write_atomically
from ngp.io.files.text import read_text
from ngp.solver import PoseGraph


class _Dialect(NamedTuple):
    group: RigidGroup
    vertex: str
    edge: str
    pose_width: int


_PLANE = _Dialect(SE2, "VERTEX_SE2", "EDGE_SE2", 3)
_SPACE = _Dialect(SE3, "VERTEX_SE3:QUAT", "EDGE_SE3:QUAT", 7)
_DIALECTS = {tag: dialect for dialect in (_PLANE, _SPACE) for tag in (dialect.vertex, dialect.edge)}


def read_g2o(path: str | os.PathLike[str]) -> PoseGraph:
    """Read vertices, edges and FIX lines, in any order. Poses are sorted by id.

    A pose that has no vertex line is NaN. Any other kind of vertex or edge is an error, since
    a graph without it would have another solution.
    """
    lines = _Lines()
    for number, (tag, *words) in _words_by_line(Path(path)):
        try:
            lines.add(tag.upper(), words)
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
    if lines.dialect is None or not lines.ends:
        raise InputError(f"{path} has no {_PLANE.edge} or {_SPACE.edge} lines. Give a g2o graph.")

    group, width = lines.dialect.group, lines.dialect.pose_width
    ids = sorted({*lines.vertices, *(end for pair in lines.ends for end in pair)})
    position = {number: i for i, number in enumerate(ids)}
    if unknown := lines.fixed - position.keys():
        raise InputError(f"{path} fixes pose {min(unknown)}, which it does not hold. Remove that.")
    vertices = [lines.vertices.get(number, [math.nan] * width) for number in ids]
    edges = torch.tensor(lines.edges, dtype=torch.float64)
    information = edges.new_empty(len(edges), group.dof, group.dof)
    rows, columns = torch.triu_indices(group.dof, group.dof)
    information[:, rows, columns] = information[:, columns, rows] = edges[:, width:]
    return PoseGraph(
        group=group,
        ids=ids,
        poses=_elements(group, torch.tensor(vertices, dtype=torch.float64)),
        edges=torch.tensor([[position[i], position[j]] for i, j in lines.ends]),
        measurements=_elements(group, edges[:, :width]),
        information=information,
        fixed=tuple(sorted(position[number] for number in lines.fixed)),
    )


def write_g2o(path: str | os.PathLike[str], graph: PoseGraph) -> None:
    """Write the whole graph, atomically and with all digits. NaN poses get no vertex line."""
    dialect, ids = _PLANE if graph.group.n_dims == 2 else _SPACE, graph.ids
    rows, columns = torch.triu_indices(graph.group.dof, graph.group.dof)
    edges = torch.cat([_numbers(graph.measurements), graph.information[:, rows, columns]], dim=1)
    lines = [
        [dialect.vertex, number, *pose]
        for number, pose in zip(ids, _numbers(graph.poses).tolist(), strict=True)
        if not any(map(math.isnan, pose))
    ]
    lines += [["FIX", ids[i]] for i in graph.fixed]
    lines += [
        [dialect.edge, ids[i], ids[j], *numbers]
        for (i, j), numbers in zip(graph.edges.tolist(), edges.tolist(), strict=True)
    ]
    write_atomically(path, "".join(" ".join(map(str, line)) + "\n" for line in lines).encode())


@dataclass
class _Lines:
    dialect: _Dialect | None = None
    vertices: dict[int, list[float]] = field(default_factory=dict)
    ends: list[list[int]] = field(default_factory=list)
    edges: list[list[float]] = field(default_factory=list)
    fixed: set[int] = field(default_factory=set)

    def add(self, tag: str, words: list[str]) -> None:
        if tag == "FIX":
            self.fixed.update(map(_id, words))
            return
        if tag.startswith("PARAMS_"):  # Sensors' offsets and lenses serve only other kinds of edge.
            return
        if (dialect := _DIALECTS.get(tag)) is None:
            raise InputError(
                f"{reprlib.repr(tag)} is not supported. Keep only {', '.join(_DIALECTS)} and FIX."
            )
        if self.dialect not in (None, dialect):
            raise InputError(f"{tag} mixes 2D and 3D poses. Split the file.")
        self.dialect, dof = dialect, dialect.group.dof

        n_ids, n_weights = (2, dof * (dof + 1) // 2) if tag == dialect.edge else (1, 0)
        if len(words) != (expected := n_ids + dialect.pose_width + n_weights):
            raise InputError(f"{tag} takes {expected} numbers, got {len(words)}. Correct the line.")
        ids, numbers = list(map(_id, words[:n_ids])), list(map(_number, words[n_ids:]))
        if dialect is _SPACE and not 1e-6 < math.hypot(*numbers[3:7]) < 1e6:
            raise InputError("the quaternion is far from unit length. No rotation is 0 0 0 1.")
        if tag == dialect.vertex:
            if self.vertices.setdefault(ids[0], numbers) != numbers:
                raise InputError(f"pose {ids[0]} is given twice. Remove one of its lines.")
        elif ids[0] == ids[1]:
            raise InputError(f"the edge joins pose {ids[0]} to itself. Remove it.")
        else:
            self.ends.append(ids)
            self.edges.append(numbers)


def _words_by_line(path: Path) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        if words := line.partition("#")[0].strip("\ufeff\x1a").split():
            yield number, words


def _id(word: str) -> int:
    try:
        return int(word)
    except ValueError:
        raise InputError(f"a pose's id must be an integer, not {reprlib.repr(word)}.") from None


def _number(word: str) -> float:
    try:
        if math.isfinite(number := float(word)):
            return number
    except ValueError:
        pass
    fix = " Write a decimal point, and no comma." * ("," in word)
    raise InputError(f"expected a finite number such as 1.5, not {reprlib.repr(word)}.{fix}")


def _elements(group: RigidGroup, numbers: Tensor) -> Tensor:
    """From rows of x y angle, or of x y z qx qy qz qw."""
    if group is SE2:
        return SE2.from_xy_angle(numbers)
    return torch.cat([SO3.from_quaternion(numbers[:, 3:].roll(1, -1)), numbers[:, :3, None]], -1)


def _numbers(elements: Tensor) -> Tensor:
    if elements.shape[1:] == SE2.shape:
        return SE2.xy_angle(elements)
    return torch.cat([elements[..., 3], SO3.quaternion(elements[..., :3]).roll(-1, -1)], dim=-1)
