from contextlib import closing

import ngp
from ngp.viewer import export_job


def test_a_closed_job_leaves_nothing_and_its_order_reports_an_empty_box(
    sphere_run, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    crop = ngp.Box([9, 9, 9], [1, 1, 1])
    order = export_job.Order("mesh", str(tmp_path / "a.glb"))
    with closing(export_job.ExportJob(ngp.load(sphere_run), crop, order)) as job:
        assert export_job._work(next(tmp_path.glob("ngp-export-*"))) == 2
        assert "crop" in capsys.readouterr().out
    assert not job.running and not [*tmp_path.glob("ngp-export-*"), *tmp_path.glob("a.*")]


def test_splats_are_made_for_so_many_seconds(sphere_run, tmp_path):
    order = export_job.Order("fit", str(tmp_path / "a.html"), seconds=0.05)
    assert export_job._make(ngp.load(sphere_run), None, order).endswith(" splats")
    assert "<title>a</title>" in (tmp_path / "a.html").read_text()


def test_exported_splats_are_those_that_the_boxes_leave(sphere_run, ball_splats, tmp_path):
    ngp.io.write_splats(tmp_path / "splats.ply", ball_splats)
    scene = ngp.load(sphere_run).erased(ngp.Box.between([0, -2, -2], [2, 2, 2]))
    order = export_job.Order("splats", str(tmp_path / "a.spz"), splats=str(tmp_path / "splats.ply"))
    export_job._make(scene, ngp.Box.between([-2, -2, 0], [2, 2, 2]), order)
    x, _, z = ngp.io.read_splats(tmp_path / "a.spz").positions.T
    assert len(x) > 100 and x.max() < 0 <= z.min()
