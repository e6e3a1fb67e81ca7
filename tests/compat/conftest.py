import sys

import pytest

import ngp


@pytest.fixture
def installed():
    """The front ends have the originals' names, until the test ends."""

    def remove():
        names = [name for name in sys.modules if name.split(".")[0] in ngp.compat._FRONT_ENDS]
        return {name: sys.modules.pop(name) for name in names}

    originals = remove()
    ngp.compat.install()
    yield
    remove()
    sys.modules.update(originals)
