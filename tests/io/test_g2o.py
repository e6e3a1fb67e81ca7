import math
from contextlib import suppress

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from ngp import InputError
from ngp.io import read_g2o, write_g2o
from ngp.solver import SE2, SE3, PoseGraph

EDGE = "EDGE_SE2 7 3 1 2 0.5 11 12 13 22 23 33"
UNIT_INFORMATION = " ".join(str(int(i == j)) for i in range(6) for j in range(i, 6))


@pytest.fixture
def file(tmp_path):
    return tmp_path / "graph.g2o"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_comments_gaps_and_missing_vertices(file, encoding):
    file.write_bytes(f"# é\r\n\r\n{EDGE} # x\r\n\tVERTEX_SE2  7 4 5 0\r\nFIX 7".encode(encoding))
    graph = read_g2o(file)
    assert (graph.ids, graph.edges.tolist(), graph.fixed) == ([3, 7], [[1, 0]], (1,))
    assert graph.poses[0].isnan().all() and graph.poses[1].tolist() == [4, 5, 1, 0]
    assert graph.measurements[0].tolist() == pytest.approx([1, 2, math.cos(0.5), math.sin(0.5)])
    assert graph.information.tolist() == [[[11, 12, 13], [12, 22, 23], [13, 23, 33]]]


def test_a_quaternion_ends_with_its_real_part_and_need_not_have_unit_length(file):
    file.write_text(f"EDGE_SE3:QUAT 0 1 1 2 3 0 0 2 2 {UNIT_INFORMATION}")
    quarter_turn = torch.tensor([[0, -1, 0, 1], [1, 0, 0, 2], [0, 0, 1, 3]]).double()
    assert_close(read_g2o(file).measurements[0], quarter_turn)


@given(
    group=st.sampled_from([SE2, SE3]),
    ids=st.lists(st.integers(-(2**70), 2**70), min_size=2, max_size=5, unique=True).map(sorted),
    seed=st.integers(0, 2**31),
)
def test_what_is_written_is_read_back(file, group, ids, seed):
    torch.manual_seed(seed)
    n = len(ids)
    poses, measurements = group.exp(3 * torch.randn(2, n, group.dof).double())
    poses[seed % n] = math.nan
    edges = torch.stack([torch.arange(n), torch.arange(n).roll(1)], dim=1)
    half = torch.randn(n, group.dof, group.dof).double()
    graph = PoseGraph(group, ids, poses, edges, measurements, half + half.mT, (n - 1,))
    write_g2o(file, graph)
    read = read_g2o(file)
    assert (read.group, read.ids, read.fixed) == (group, ids, graph.fixed)
    for name in "poses", "edges", "measurements", "information":
        assert_close(getattr(read, name), getattr(graph, name), atol=1e-14, rtol=0, equal_nan=True)


@given(
    place=st.integers(0, 11),
    word=st.text("01e.-_ #é\n", max_size=4) | st.floats().map(str),
    tail=st.binary(),
)
def test_damage_gives_a_finite_graph_or_an_input_error(file, place, word, tail):
    words = EDGE.split()
    words[place] = word
    for data in " ".join(words).encode(), tail, f"{EDGE}\n".encode() + tail:
        file.write_bytes(data)
        with suppress(InputError):
            graph = read_g2o(file)
            assert graph.measurements.isfinite().all() and graph.information.isfinite().all()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (EDGE[:-3], "line 2: EDGE_SE2 takes 11 numbers, got 10"),
        (EDGE.replace("0.5", "0,5"), "line 2: expected a finite number.*'0,5'"),
        (EDGE.replace("0.5", "nan"), "line 2: expected a finite number"),
        (EDGE.replace("7", "7.5"), "line 2: a pose's id must be an integer"),
        (EDGE.replace("7", "3"), "line 2: the edge joins pose 3 to itself"),
        ("VERTEX_XY 1 0 0", "line 2: 'VERTEX_XY' is not supported"),
        ("VERTEX_SE3:QUAT 1 0 0 0 0 0 0 1", "line 2: .*mixes 2D and 3D"),
        ("VERTEX_SE2 3 0 0 0\nVERTEX_SE2 3 1 0 0", "line 3: pose 3 is given twice"),
        ("FIX 9", "fixes pose 9"),
    ],
)
def test_a_bad_line_is_named(file, line, message):
    file.write_text(f"{EDGE}\n{line}")
    with pytest.raises(InputError, match=f"graph.g2o.*{message}"):
        read_g2o(file)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16-le", "cp1252"])
def test_sensor_parameters_and_comments_change_nothing(file, encoding):
    file.write_text(EDGE)
    expected = read_g2o(file)
    file.write_bytes(f"# relevé\r\nPARAMS_SE2OFFSET 0 1 0 0\r\n{EDGE}\r\n".encode(encoding))
    assert_close(read_g2o(file).measurements, expected.measurements)


def test_a_missing_or_empty_file_and_a_zero_quaternion_are_refused(file):
    with pytest.raises(InputError, match="Cannot read .*graph.g2o"):
        read_g2o(file)
    for text, message in ("", "has no EDGE_SE2"), ("VERTEX_SE3:QUAT" + " 0" * 8, "quaternion"):
        file.write_text(text)
        with pytest.raises(InputError, match=message):
            read_g2o(file)
