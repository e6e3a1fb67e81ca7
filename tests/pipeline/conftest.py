import pytest

from ngp.pipeline import train as training
from ngp.pipeline.run.checkpoint import load
from ngp.pipeline.training.trainer import Trainer


@pytest.fixture(scope="session")
def scene(sphere_run):
    return load(sphere_run)


@pytest.fixture
def after_each_step(monkeypatch):
    """Registers a function that is called with the trainer after each of its steps."""

    def register(hook):
        class Hooked(Trainer):
            def step(self):
                super().step()
                hook(self)

        monkeypatch.setattr(training, "Trainer", Hooked)

    return register
