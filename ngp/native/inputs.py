"""The kernels' compound arguments. A kernel and its twin take the same ones."""

from functools import cache
from itertools import pairwise
from typing import NamedTuple

from torch import Tensor

ACTIVATIONS = ("none", "relu", "leaky_relu", "sigmoid", "tanh", "exp", "softplus", "squareplus")

# The fused path's constants, as in include/trace.h.
N_APPEARANCE_FEATURES = 15
HARMONICS_DEGREE = 4
N_CHANNELS = N_APPEARANCE_FEATURES + 1  # of the sample MLP, whose last is the density
N_RAY_INPUTS = HARMONICS_DEGREE**2 + N_APPEARANCE_FEATURES
MAX_LOG_DENSITY = 15.0
MIN_WEIGHT = 1e-4

# Those of the mesh kernels.
WRAPS = ("clamp", "repeat", "mirror", "zero")
MAP_COLUMNS = 6
FINISH_COLUMNS = 14
LOOKUP_FLOATS = 7
LEAST_BACKGROUND = 1e-10
TILE = 16


class Level(NamedTuple):
    resolution: int  # cells along an axis
    hash_mask: int  # 0 where every vertex has an entry of its own
    start: int
    n_entries: int


class GridShape(NamedTuple):
    """The sizes of a hash grid, from which the layout of its table follows."""

    n_dims: int
    n_features: int
    log2_table_size: int
    resolutions: tuple[int, ...]
    n_active_levels: int  # the finer ones give zeros and learn nothing

    @property
    def levels(self) -> tuple[Level, ...]:
        return _lay_out(self)

    @property
    def n_entries(self) -> int:
        return self.levels[-1].start + self.levels[-1].n_entries

    @property
    def n_outputs(self) -> int:
        return len(self.resolutions) * self.n_features


@cache
def _lay_out(shape: GridShape) -> tuple[Level, ...]:
    levels, start, size = [], 0, 2**shape.log2_table_size
    for resolution in shape.resolutions:
        n_vertices = (resolution + 1) ** shape.n_dims
        hashed = n_vertices > size
        # The last hashed entry needs a neighbour to make a pair, and levels are whole vectors.
        n_entries = -(-(size + 1 if hashed else n_vertices) // 16) * 16
        levels.append(Level(resolution, size - 1 if hashed else 0, start, n_entries))
        start += n_entries
    return tuple(levels)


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


class Cascade(NamedTuple):
    """Nested boxes of cells, and the steps that rays take through them."""

    occupied: Tensor  # [M, X, Y, Z] bool
    boxes: Tensor  # [M, 6] float32: lower and upper corner. The first that holds a point decides.
    step: float
    cone: float  # a step from the distance t has the length max(step, cone * t)
    limit: int  # of one ray's steps


class Packing(NamedTuple):
    """How packed samples make up rays."""

    offsets: Tensor  # [R + 1] int64: ray r has the samples from offsets[r] to offsets[r + 1]
    arcs: Tensor  # [S] where the distortion loss places each sample,
    lengths: Tensor  # [S] and how long it takes it to be
    min_transmittance: float


class Sampling(NamedTuple):
    """Which samples the fused path leaves out, and how it keeps pruned ones alive.

    Attributes:
        min_transmittance: A ray stops, and counts as opaque, once less light than this is left.
        min_alpha: Fainter samples are dropped.
        faint_period: Every so-manyth ray keeps its faint samples, so that they learn. 0 for none.
        min_gradient_density: Density that should rise gets the gradient of at least this density.
            That of exp() vanishes where a thin part was pruned, which could then never return.
    """

    min_transmittance: float = 1e-4
    min_alpha: float = 0.0
    faint_period: int = 0
    min_gradient_density: float = 0.0


class FieldShape(NamedTuple):
    """All of a radiance field but its three learned tensors."""

    grid: GridShape
    sample_mlp: MlpShape
    ray_mlp: MlpShape
    volume: Volume
    sampling: Sampling


class Tape(NamedTuple):
    """What the fused forward pass leaves for its backward pass, in the backend's own layout."""

    rays: Tensor
    tiles: Tensor
    pages: Tensor


class PixelPool(NamedTuple):
    """The training pixels, and the error of each square patch of them."""

    cameras: Tensor  # [N, 25] float32 rows of the struct Camera
    starts: Tensor  # [N, 2] int64: each image's first pixel and first patch
    pixels: Tensor  # [P, 4] uint8
    errors: Tensor  # [n_patches] float32, by slot
    patch_stride: int  # slot k is patch k * patch_stride modulo n_patches
    patch_size: int


class RayBatch(NamedTuple):
    """R training rays.

    Attributes:
        origins: [R, 3].
        directions: [R, 3], of unit length.
        jitter: [R] in [0, 1), which shifts each ray's samples.
        backgrounds: [R, 3] random colours, which force the field to learn opacity.
        targets: [R, 3] the pixels over those colours.
        pdf: [R] how likely each ray was to be drawn, relative to the likeliest.
        slots: [R] int64, where the error of each ray's patch is kept.
        images: [R] int64, each ray's photo.
        places: [R, 2] where in its photo each ray is, in pixel coordinates.

    Internal: the constructor, `pdf`, `slots`.
    """

    origins: Tensor
    directions: Tensor
    jitter: Tensor
    backgrounds: Tensor
    targets: Tensor
    pdf: Tensor
    slots: Tensor
    images: Tensor
    places: Tensor


class Shot(NamedTuple):
    """One picture to render."""

    camera: Tensor  # [25] float32, the struct Camera
    height: int
    width: int
    background: Tensor  # [3] float32
    with_geometry: bool  # whether opacity and depth are wanted; if not, they come back empty


class Screen(NamedTuple):
    """The pictures' size, and how barycentrics are defined on them."""

    width: int
    height: int
    perspective: bool
    clamped: bool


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
    """The first `N_SHADING_GRADIENTS` get gradients."""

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


N_SHADING_GRADIENTS = 8
