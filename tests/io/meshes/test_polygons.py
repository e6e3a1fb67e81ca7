import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from ngp.io.meshes.polygons import triangulate


@given(sizes=st.lists(st.integers(4, 12), min_size=1, max_size=4), seed=st.integers(0, 999))
def test_triangles_cover_each_star_once_and_face_its_way(sizes, seed):
    random, polygons, areas = np.random.default_rng(seed), [], []
    for size in sizes:
        angles, radii = np.arange(size) * 2 * np.pi / size, random.uniform(0.1, 1, size)
        flat = radii[:, None] * np.stack([np.cos(angles), np.sin(angles), 0 * angles], axis=1)
        polygons.append(Rotation.random(random_state=random).apply(flat))
        areas.append(np.cross(polygons[-1], np.roll(polygons[-1], -1, axis=0)).sum(axis=0))
    vertices = np.concatenate(polygons) + 1e4
    triangles, owners = triangulate(vertices, np.arange(len(vertices)), np.array(sizes))
    a, b, c = vertices[triangles].swapaxes(0, 1)
    for number, area in enumerate(areas):
        own = np.cross(b - a, c - a)[owners == number]
        np.testing.assert_allclose(own.sum(axis=0), area, atol=1e-9)
        np.testing.assert_allclose(np.linalg.norm(own, axis=1).sum(), np.linalg.norm(area))


def test_a_polygon_without_area_stays_a_fan():
    line = np.array([[0.1, 0.2, 0.3], [0.2, 0.3, 0.4], [0.4, 0.5, 0.6], [0.3, 0.4, 0.5]])
    assert triangulate(line, np.arange(4), np.array([4]))[0].tolist() == [[0, 1, 2], [0, 2, 3]]
