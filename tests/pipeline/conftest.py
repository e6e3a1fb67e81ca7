import pytest

from ngp.pipeline.checkpoint import load


@pytest.fixture(scope="session")
def scene(sphere_run):
    return load(sphere_run)
