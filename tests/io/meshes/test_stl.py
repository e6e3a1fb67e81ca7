import numpy as np
import pytest
import trimesh

import ngp
from ngp.io import read_mesh, write_mesh
from ngp.mesh import icosphere


def test_trimesh_reads_a_watertight_mesh_with_outward_normals(tmp_path):
    write_mesh(path := tmp_path / "a.stl", mesh := icosphere(1))
    assert trimesh.load(path).is_volume
    assert (
        trimesh.load(path, process=False).triangles.tolist() == mesh.vertices[mesh.faces].tolist()
    )
    with path.open("rb") as file:
        stored = trimesh.exchange.stl.load_stl(file)["face_normals"]
    assert np.allclose(stored, trimesh.Trimesh(mesh.vertices, mesh.faces).face_normals, atol=1e-6)


@pytest.mark.parametrize("kind", ["stl", "stl_ascii", "a binary file that starts as text does"])
def test_the_files_of_trimesh_are_read_and_welded(tmp_path, kind):
    data = trimesh.creation.box([1, 2, 3]).export(file_type=kind if "stl" in kind else "stl")
    (tmp_path / "a.STL").write_bytes(data.encode() if "ascii" in kind else b"solid" + data[5:])
    mesh = read_mesh(tmp_path / "a.STL")
    assert len(mesh.vertices) == 8 and mesh.vertices[mesh.faces].det().sum() == pytest.approx(36)


def test_a_far_off_mesh_keeps_its_shape_and_says_where_it_was(tmp_path):
    sphere = icosphere(1)
    with pytest.warns(ngp.NgpWarning, match=r"measured from \(5000000, 5000000, 5000000\)"):
        write_mesh(tmp_path / "a.stl", sphere.replace(vertices=sphere.vertices.double() + 5e6))
    assert (read_mesh(tmp_path / "a.stl").vertices.norm(dim=1) - 1).abs().max() < 1e-6
