import math

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ngp.mesh import Mesh


@settings(max_examples=max(3, settings().max_examples // 5))
@given(n_faces=st.sampled_from([1, 17, 5000]))
def test_the_kernel_matches_the_reference(match_reference, n_faces):
    vertices = torch.randn(3 + n_faces // 2, 3)
    faces = (torch.randint(len(vertices), (n_faces, 1)) + torch.arange(3)) % len(vertices)
    vertices[-1] = math.nan if n_faces > 1 else 0
    mesh = Mesh(vertices.requires_grad_(), faces)
    match_reference(mesh.vertex_normals, vertices)
