import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize
from torch.testing import assert_close

from ngp.native.grid_encoding import GridShape
from ngp.ops.training.encode_backdrop import encode_backdrop
from ngp.reference.training import encode_backdrop as reference


@given(n=st.sampled_from([0, 1, 50, 1000]), scale=st.floats(0.1, 2))
def test_the_kernel_matches_the_reference(native_backend, n, scale):
    grid = GridShape.paired(2, 4, 6, (2, 3, 5, 7, 11, 16))
    table, views = torch.randn(grid.n_entries, 4).half(), 0.3 * torch.rand(3, 14)
    arguments = grid, table, scale, views, torch.randint(3, (n,)), normalize(torch.randn(n, 3))
    # A place's last bit moves the finest features by 16 times their spread.
    assert_close(
        encode_backdrop(*arguments), reference.encode_backdrop(*arguments), atol=1e-4, rtol=0
    )
