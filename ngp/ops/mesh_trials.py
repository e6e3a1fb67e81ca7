"""The self-check's tiny problems for the mesh kernels."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from ngp.native.inputs import FINISH_COLUMNS, N_SHADING_GRADIENTS, Coverage, Screen, Shading
from ngp.ops.launchers import backdrop, blend, locate, rasterize, shade, vertex_normals
from ngp.ops.trial import Function, Trial, backward_trial, forward_trial

_N_FACES = 40
_GRADIENT = 2e-3  # A thin face magnifies the rounding of its corners.


def mesh_trials(uniform: Function, normal: Function) -> Iterator[Trial]:
    screen, n = Screen(70, 35, True, True), 3 * _N_FACES
    faces = torch.arange(n, dtype=torch.int32).view(-1, 3)
    sizes = torch.tensor([90.0] * 2 + [8.0] * (_N_FACES - 2)).float()[:, None, None]
    # On a lattice, so that no rounding decides a fragment.
    xy = (40 * uniform(_N_FACES, 1, 2) + sizes * (uniform(_N_FACES, 3, 2) - 0.5)).round()
    vertices = torch.cat(
        [xy.view(n, 2), 2 + faces.view(n, 1) / 30 + uniform(n, 1) / 40], dim=1
    ).float()
    first_faces = torch.tensor([0, 25, _N_FACES])
    for coverage in (Coverage(0.0, 1, True), Coverage(1.234, 3, False)):
        yield (
            found := forward_trial(
                rasterize.rasterize, screen, coverage, vertices, faces, first_faces, tolerance=0
            )
        )
    hits = found.twin(*found.arguments)
    m, n_pixels = len(hits.faces), len(hits.offsets) - 1

    yield (found := forward_trial(locate.locate, screen, vertices, faces, hits))
    barycentrics, depths, distances = found.twin(*found.arguments)
    jittered = found._replace(arguments=(screen, vertices + 0.1 * uniform(n, 3), faces, hits))
    upstream = normal(m, 3), normal(m), normal(m)
    yield backward_trial(jittered, locate.locate_backward, (1,), *upstream)._replace(
        tolerance=_GRADIENT
    )

    scales = vertices.new_tensor([[2, 0.5, 5], [1, 0.2, 1e9]])
    yield (found := forward_trial(blend.blend, depths, distances, hits.offsets, scales))

    def blend_backward(*arguments: Tensor) -> tuple[Tensor, Tensor]:
        return blend.blend_backward(*(arguments[:4] + blend.blend(*arguments[:4]) + arguments[4:]))

    yield backward_trial(found, blend_backward, (0, 1), normal(m), normal(n_pixels))

    picture = uniform(2, 5, 9, 4), uniform(2, 5, 9, 1), uniform(1, 5, 9, 3)
    over = forward_trial(backdrop.backdrop, *picture)
    yield over._replace(kernel=partial(backdrop.backdrop, backward=False))

    def backdrop_backward(layer: Tensor, alpha: Tensor, colors: Tensor, d_image: Tensor) -> Tensor:
        return backdrop.backdrop(d_image, alpha, colors, backward=True)

    yield backward_trial(over, backdrop_backward, (0,), picture[0] - 0.5)

    shared = faces % 50
    points = normal(50, 3)
    normals = forward_trial(vertex_normals.vertex_normals, points, shared)
    yield normals._replace(kernel=lambda *x: vertex_normals.vertex_normals(x[0], x[1], None))
    yield backward_trial(normals, vertex_normals.vertex_normals, (0,), normal(50, 3))

    shading = Shading(
        barycentrics=barycentrics,
        weights=uniform(m),
        finishes=1 + uniform(2, FINISH_COLUMNS),
        colors=uniform(50, 3),
        uvs=normal(50, 2),
        positions=points,
        normals=normal(50, 3),
        texels=uniform(22, 3),
        face_finishes=faces[:, 0] % 2,
        color_corners=shared,
        uv_corners=shared,
        lit_corners=shared,
        maps=faces.new_tensor([[0, 4, 5, 1, 0, 0], [20, 2, 1, 2, 0, 1]]),
        finish_maps=faces.new_zeros(2),
        levels=uniform(m),
        **hits._asdict(),
    )
    yield (found := forward_trial(shade.shade, shading))

    def gradients(given: Shading, d_image: Tensor, wanted: tuple[int, ...]) -> tuple[Tensor, ...]:
        leaves = [x.requires_grad_() for x in given[: len(wanted)] if x is not None]
        return torch.autograd.grad(found.twin(given), leaves, d_image)

    arguments = shading, normal(n_pixels, 4), tuple(range(N_SHADING_GRADIENTS))
    yield Trial("shade_backward", shade.shade_backward, gradients, arguments, _GRADIENT)
