from contextlib import closing

import ngp
from ngp.viewer import export_job


def test_a_closed_job_leaves_nothing_and_its_order_reports_an_empty_box(
    sphere_run, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    crop = ngp.Box([9, 9, 9], [1, 1, 1])
    with closing(export_job.ExportJob(ngp.load(sphere_run), tmp_path / "a.glb", None, crop)) as job:
        assert export_job._work(next(tmp_path.glob("ngp-export-*"))) == 2
        assert "crop" in capsys.readouterr().out
    assert not job.running and not [*tmp_path.glob("ngp-export-*"), *tmp_path.glob("a.*")]
