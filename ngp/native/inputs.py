"""The kernels' compound arguments. A kernel and its reference take the same ones."""

from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

from torch import Tensor

from ngp.native import structs
from ngp.native.grid_encoding import GridShape
from ngp.native.structs import Filled, Live

ACTIVATIONS = ("none", "relu", "leaky_relu", "sigmoid", "tanh", "exp", "softplus", "squareplus")

# The fused path's constants, as in include/trace.h.
N_APPEARANCE_FEATURES = 15
HARMONICS_DEGREE = 4
N_CHANNELS = N_APPEARANCE_FEATURES + 1  # of the sample MLP, whose last is the density
N_RAY_INPUTS = HARMONICS_DEGREE**2 + N_APPEARANCE_FEATURES
MAX_LOG_DENSITY = 15.0
MIN_WEIGHT = 1e-4
TAPE_TILE = 64

# Those of the mesh kernels.
WRAPS = ("clamp", "repeat", "mirror", "zero")
LEAST_BACKGROUND = 1e-10


class MlpShape(NamedTuple):
    """The sizes of an MLP, from which the layout of its flat weights follows."""

    n_inputs: int
    n_outputs: int
    width: int
    n_hidden_layers: int
    activation: str
    output_activation: str
    has_biases: bool

    @property
    def matrices(self) -> list[tuple[int, int]]:
        """(inputs, outputs) of each layer."""
        return list(pairwise([self.n_inputs, *[self.width] * self.n_hidden_layers, self.n_outputs]))

    @property
    def n_weights(self) -> int:
        return sum((n_in + self.has_biases) * n_out for n_in, n_out in self.matrices)

    def split(self, weights: Tensor) -> list[tuple[Tensor, Tensor | None]]:
        """Views of flat `weights`: each layer's matrix [outputs, inputs] and biases."""
        layers, at = [], 0
        for n_in, n_out in self.matrices:
            end = at + n_in * n_out
            biases = weights[end : end + n_out] if self.has_biases else None
            layers.append((weights[at:end].view(n_out, n_in), biases))
            at = end + n_out * self.has_biases
        return layers

    def struct(self, weights: Tensor) -> Filled:
        return structs.Mlp(**_sizes(self), weights=weights.float())


@cache
def _sizes(shape: MlpShape) -> dict[str, Any]:
    return shape._asdict() | {"n_weights": shape.n_weights}


class AdamRule(NamedTuple):
    rate: float  # with the bias corrections folded in
    beta1: float
    beta2: float
    epsilon: float
    decay: float  # the part of itself that a value loses when it moves
    seed: int  # of the stochastic rounding to 16 bits


class Volume(NamedTuple):
    """Where rays take samples."""

    clearance: Tensor  # [G, G, G] uint8: cells to the nearest occupied one
    box: Tensor  # [2, 3] float32: rays are cut to it
    contracted: bool
    step: float
    near: float


class Rays(NamedTuple):
    origins: Tensor
    directions: Tensor
    jitter: Tensor | None = None


class Cascade(NamedTuple):
    """Nested boxes of cells, and the steps that rays take through them."""

    occupied: Tensor  # [M, X, Y, Z] bool
    boxes: Tensor  # [M, 6] float32: lower and upper corner. The first that holds a point decides.
    step: float
    cone: float  # a step from the distance t has the length max(step, cone * t)
    limit: int  # of one ray's steps


class Samples(NamedTuple):
    """What is composited. include/composite.h explains it."""

    min_transmittance: float
    thickness: Tensor
    values: Tensor
    distances: Tensor
    offsets: Tensor
    arcs: Tensor
    lengths: Tensor


class Sampling(NamedTuple):
    """Which samples the fused path leaves out, and how it keeps pruned ones alive.

    Attributes:
        min_transmittance: A ray stops, and counts as opaque, once less light than this is left.
        min_alpha: Samples of a lower alpha are dropped.
        faint_period: Every so-manyth ray keeps those samples, so that they learn. 0 for none.
        min_gradient_density: Density that should rise gets the gradient of at least this density.
            That of exp() vanishes where a thin part was pruned, which could then never return.
    """

    min_transmittance: float = 1e-4
    min_alpha: float = 0.0
    faint_period: int = 0
    min_gradient_density: float = 0.0


class Weights(NamedTuple):
    """What a radiance field learns."""

    table: Tensor
    sample_mlp: Tensor
    ray_mlp: Tensor


class FieldShape(NamedTuple):
    """All of a radiance field but its `Weights`."""

    grid: GridShape
    sample_mlp: MlpShape
    ray_mlp: MlpShape
    volume: Volume
    sampling: Sampling

    def struct(self, weights: Weights, **of_grid: Live) -> Filled:
        return structs.Field(
            volume=self.volume,
            grid=self.grid.paired_struct(weights.table, **of_grid),
            sample_mlp=self.sample_mlp.struct(weights.sample_mlp),
            ray_mlp=self.ray_mlp.struct(weights.ray_mlp),
            **self.sampling._asdict(),
        )


class Tape(NamedTuple):
    """What the fused forward pass leaves for its backward pass, in the backend's own layout."""

    rays: Tensor
    tiles: Tensor
    pages: Tensor


class Shot(NamedTuple):
    """One picture to render."""

    camera: Tensor  # [25] float32, the struct Camera
    height: int
    width: int
    background: Tensor  # [3] float32
    with_geometry: bool  # whether opacity and depth are wanted; if not, they come back empty
    staggered: bool = False  # as native/include/render_frame.h describes


class Screen(NamedTuple):
    """The pictures' size, and how barycentrics are defined on them."""

    width: int
    height: int
    perspective: bool
    clamped: bool

    def struct(self, vertices: Tensor, faces: Tensor) -> Filled:
        return structs.Triangles(screen=vertices, faces=faces, **self._asdict())


class Coverage(NamedTuple):
    """Which faces a pixel keeps."""

    blur_radius: float
    n_layers: int
    cull_backfaces: bool


class Hits(NamedTuple):
    offsets: Tensor
    pixels: Tensor
    faces: Tensor


class Shading(NamedTuple):
    """include/shade.h explains it. The first group gets gradients."""

    barycentrics: Tensor
    weights: Tensor | None
    finishes: Tensor
    colors: Tensor | None
    uvs: Tensor | None
    positions: Tensor | None
    normals: Tensor | None
    texels: Tensor | None

    offsets: Tensor
    pixels: Tensor
    faces: Tensor
    face_finishes: Tensor
    color_corners: Tensor | None = None
    uv_corners: Tensor | None = None
    lit_corners: Tensor | None = None  # of positions and normals
    maps: Tensor | None = None
    finish_maps: Tensor | None = None
    levels: Tensor | None = None
