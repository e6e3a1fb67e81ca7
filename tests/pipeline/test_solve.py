import pytest

import ngp


def test_a_graph_is_solved_from_file_to_file(tmp_path):
    graph, out = str(tmp_path / "in.g2o"), str(tmp_path / "out.g2o")
    (tmp_path / "in.g2o").write_text("".join(f"EDGE_SE2 0 1 {x} 0 0 1 0 0 1 0 1\n" for x in (1, 3)))
    solved = ngp.solve_g2o(graph, out=out)
    first, second = ngp.solver.SE2.xy_angle(ngp.io.read_g2o(out).poses)
    assert (second - first).tolist() == pytest.approx([2, 0, 0], abs=1e-6)
    assert solved.status is ngp.solver.Status.CONVERGED
    with pytest.raises(ngp.InputError, match="would replace the graph"):
        ngp.solve_g2o(graph, out=out, plot=out)
