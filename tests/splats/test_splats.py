import pytest
import torch

from ngp import InputError
from ngp.splats import Splats


def test_points_keep_their_colours_sizes_and_opacity():
    colors = torch.rand(5, 3)
    splats = Splats.from_points(torch.randn(5, 3), colors, 0.25, opacity=0.75)
    torch.testing.assert_close(splats.colors, colors)
    torch.testing.assert_close(splats.log_scales.exp(), torch.full((5, 3), 0.25))
    torch.testing.assert_close(splats.opacities, torch.full((5,), 0.75))


def test_parts_of_different_degrees_join_at_the_highest():
    plain = Splats.from_points(torch.randn(5, 3), torch.rand(5, 3), 1.0)
    shiny = plain[:2].replace(harmonics=torch.randn(2, 9, 3))
    joined = Splats.concatenate([plain, shiny])
    assert (len(joined), joined.degree) == (7, 2)
    assert not joined.harmonics[:5, 1:].any()
    assert torch.equal(joined[5:].harmonics, shiny.harmonics)
    assert torch.equal(joined.with_degree(0).colors, joined.colors)


@pytest.mark.parametrize(
    ("name", "shape"), [("harmonics", (5, 3, 3)), ("rotations", (5, 3)), ("opacity_logits", (5, 1))]
)
def test_a_wrong_shape_is_named(name, shape):
    splats = Splats.from_points(torch.randn(5, 3), torch.rand(5, 3), 1.0)
    with pytest.raises(InputError, match=name):
        splats.replace(**{name: torch.zeros(shape)})
