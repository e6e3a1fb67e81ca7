import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from ngp.ops import use_backend
from ngp.ops.volume.resize import resize

SIDES = st.integers(1, 70)


@given(shape=st.tuples(SIDES, SIDES, st.integers(1, 4)), size=st.tuples(SIDES, SIDES))
def test_the_kernel_matches_the_reference(native_backend, shape, size):
    picture = torch.rand(shape)
    found = resize(picture, *size)
    with use_backend("reference"):
        # Torch finds each pixel's place in float32, which is good to 1e-5 of a pixel here.
        assert_close(found, resize(picture, *size), atol=3e-5, rtol=0)
