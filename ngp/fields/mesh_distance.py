"""Signed distances to a triangle mesh, as the targets of a `SignedDistanceField`."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ngp.errors import InputError
from ngp.ops.checks import as_input, check_integer

_N_VOTERS = 4  # so that one sample round a sharp edge does not decide the side
_MARGIN = 0.05  # of the mesh's longest side, between it and the box
_SPREADS = (0.002, 0.02)  # of training points about the surface, likewise


class MeshDistance:
    """Maps points [N, 3] to signed distances [N], by way of dense samples of a closed surface.

    Near the surface it measures to the planes of the nearest samples, which is exact over a face.
    Further off it measures to the samples themselves. It runs on the CPU, and has no gradients.

    Args:
        vertices: [V, 3].
        faces: [F, 3] integers, all turning the same way.
        n_samples: How many points stand for the surface.

    Attributes:
        box: [2, 3] float64, a cube around the mesh.
    """

    def __init__(self, vertices: Tensor, faces: Tensor, *, n_samples: int = 200_000) -> None:
        from scipy.spatial import KDTree

        vertices = as_input("vertices", vertices, (None, 3), vertices).detach().double().cpu()
        if faces.is_floating_point() or faces.shape[1:] != (3,) or not len(faces):
            raise InputError(
                f"faces must be integers [F, 3], got {faces.dtype} {list(faces.shape)}"
            )
        if faces.min() < 0 or faces.max() >= len(vertices):
            raise InputError(f"faces must hold indices of the {len(vertices)} vertices")
        self._triangles = vertices[faces.long().cpu()]
        low, high = self._triangles.flatten(0, 1).aminmax(dim=0)
        self._side, centre = (high - low).max(), (low + high) / 2
        self.box = centre + (0.5 + _MARGIN) * self._side * centre.new_tensor([[-1], [1]])

        a, b, c = (self._triangles - centre).unbind(1)
        crosses = torch.linalg.cross(b - a, c - a)
        self._areas, volume = crosses.norm(dim=1) / 2, (a * crosses).sum() / 6
        if not volume.abs() > 0:
            raise InputError("the mesh must be finite and enclose a volume")
        self._points, picks = self._on_surface(
            check_integer("n_samples", n_samples, _N_VOTERS, 2**24)
        )
        self._normals = normalize(crosses, dim=1, eps=1e-300)[picks] * volume.sign()
        self._spacing = (self._areas.sum() / n_samples).sqrt()
        self._tree = KDTree(self._points.numpy(), balanced_tree=False, compact_nodes=False)

    def __call__(self, points: Tensor) -> Tensor:
        x = as_input("points", points, (None, 3), points).detach().double().cpu()
        if not x.isfinite().all():
            raise InputError("points must be finite")
        found = self._tree.query(x.numpy(), _N_VOTERS, eps=0.1, workers=torch.get_num_threads())
        gaps, nearest = map(torch.from_numpy, found)
        above = (x[:, None] - self._points[nearest]) * self._normals[nearest]
        heights = above.sum(dim=2).mean(dim=1)
        # The nearest sample may lie up to two spacings to the side of the nearest point.
        beyond = (gaps[:, 0].square() - 4 * self._spacing.square()).clamp_min(0).sqrt()
        return heights.abs().maximum(beyond).copysign(heights).to(points)

    def training_points(self, n: int) -> Tensor:
        """[n, 3] float64: a sixteenth anywhere in the box, and the rest about the surface."""
        n_anywhere = n // 16
        anywhere = self.box[0].lerp(
            self.box[1], torch.rand_like(self.box[:1].expand(n_anywhere, 3))
        )
        near, _ = self._on_surface(n - n_anywhere)
        spreads = near.new_tensor(_SPREADS)[
            (torch.arange(len(near), device="cpu") % 4 == 0).long(), None
        ]
        return torch.cat([anywhere, near + self._side * spreads * torch.randn_like(near)]).clamp(
            *self.box
        )

    def _on_surface(self, n: int) -> tuple[Tensor, Tensor]:
        """Evenly spread points, in the order of their faces, and those faces."""
        shares = (torch.arange(n, dtype=torch.float64, device="cpu") + 0.5) / n
        picks = torch.searchsorted(self._areas.cumsum(0), shares * self._areas.sum())
        a, b, c = self._triangles[picks].unbind(1)
        u, v = torch.rand_like(a[:, :2]).split(1, dim=1)
        return a.lerp(b.lerp(c, v), u.sqrt()), picks
