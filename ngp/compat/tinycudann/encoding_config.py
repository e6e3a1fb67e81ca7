"""From an encoding's settings to its encoder."""

from collections.abc import Callable
from functools import partial

from ngp import nn
from ngp.compat.tinycudann import encoders
from ngp.compat.tinycudann.encoders import Child, Encoder
from ngp.compat.tinycudann.settings import Settings
from ngp.errors import InputError
from ngp.nn.grid_encoding import tiny_cuda_nn_shape

_DENSE_FINEST = 256


def read_encoder(n_inputs: int, settings: Settings) -> Encoder:
    encoder = _READERS[settings.name("otype", "OneBlob", _READERS)](n_inputs, settings)
    settings.warn_of_typos()
    return encoder


def _grid(layout: str, n_inputs: int, settings: Settings) -> Encoder:
    layout = settings.name("type", layout, ("Hash", "Dense", "Tiled")).lower()
    settings.name("hash", "CoherentPrime", ["CoherentPrime"])
    # These two trade accuracy for speed on a GPU. We give the exact values that they approximate.
    settings.get("stochastic_interpolation")
    settings.get("fixed_point_pos")
    n_features = settings.count("n_features_per_level", 2)
    base = settings.count("base_resolution", 16)
    if totals := [key for key in ("n_features", "n_grid_features") if settings.has(key)]:
        n_levels, left = divmod(settings.count(totals[0]), max(1, n_features))
        if left or settings.has("n_levels"):
            raise InputError(
                f"{settings.title}['{totals[0]}'] replaces 'n_levels', and must be a multiple of "
                "'n_features_per_level'"
            )
    else:
        n_levels = settings.count("n_levels", 16)
    dense_growth = (_DENSE_FINEST / max(1, base)) ** (1 / max(1, n_levels - 1))
    interpolation = settings.name("interpolation", "Linear", ("Nearest", "Linear", "Smoothstep"))
    shape = tiny_cuda_nn_shape(
        n_inputs,
        n_levels=n_levels,
        n_features=n_features,
        log2_table_size=settings.count("log2_hashmap_size", 19),
        base_resolution=base,
        growth=settings.number("per_level_scale", dense_growth if layout == "dense" else 2),
        layout=layout,
        interpolation=interpolation.lower(),
        legacy_strides=bool(settings.get("legacy_strides")),
    )
    return encoders.Grid(shape.n_outputs, shape)


def _harmonics(n_inputs: int, settings: Settings) -> Encoder:
    if n_inputs != 3:
        raise InputError(f"SphericalHarmonics takes 3 inputs, got {n_inputs}")
    harmonics = nn.SphericalHarmonics(settings.count("degree", 4))
    return encoders.Harmonics(harmonics.n_outputs, harmonics.degree)


def _fixed(kind: type, key: str, default: int, n_inputs: int, settings: Settings) -> Encoder:
    module = kind(n_inputs, settings.count(key, default))
    return encoders.Fixed(module.n_outputs, module)


def _identity(n_inputs: int, settings: Settings) -> Encoder:
    return encoders.Identity(n_inputs, settings.number("scale", 1), settings.number("offset", 0))


def _radiance_cache(n_inputs: int, settings: Settings) -> Encoder:
    nested = [
        {
            "otype": "TriangleWave",
            "n_dims_to_encode": 3,
            "n_frequencies": settings.count("n_frequencies", 12),
        },
        {"otype": "OneBlob", "n_dims_to_encode": 5, "n_bins": settings.count("n_bins", 4)},
        {"otype": "Identity"},
    ]
    return _composite(n_inputs, Settings(settings.title, {"nested": nested}))


def _composite(n_inputs: int, settings: Settings) -> Encoder:
    nested = settings.get("nested")
    if not isinstance(nested, list | tuple):
        raise InputError(f"{settings.title}['nested'] must be a list of encodings, got {nested!r}")
    parts = [Settings(f"{settings.title}['nested'][{k}]", part) for k, part in enumerate(nested)]
    reduction = settings.name("reduction", "Concatenation", ("Concatenation", "Sum", "Product"))
    children: list[Child] = []
    width = 0
    for part, (first, count) in zip(parts, _spans(n_inputs, settings.title, parts), strict=True):
        if not count:
            continue
        encoder = read_encoder(count, part)
        if reduction == "Concatenation":
            if gap := -width % encoder.alignment:
                children[-1] = children[-1]._replace(n_padding=gap)
            width += gap + encoder.n_outputs
        elif children and encoder.n_outputs != width:
            raise InputError(
                f"{part.title} has {encoder.n_outputs} outputs, but the {reduction} needs {width}"
            )
        else:
            width = encoder.n_outputs
        children.append(Child(encoder, first, count, 0))
    settings.resolved["nested"] = [part.resolved for part in parts]
    return encoders.Composite(width, tuple(children), reduction) if children else Encoder(0)


def _spans(n_inputs: int, title: str, parts: list[Settings]) -> list[tuple[int, int]]:
    """The first input and the number of inputs of each of a composite's children."""
    counts = [p.count("n_dims_to_encode") if p.has("n_dims_to_encode") else None for p in parts]
    placed = any(part.has("dims_to_encode_begin") for part in parts)
    if counts.count(None) > (0 if placed else 1):
        rule = "every encoding" if placed else "all encodings but one"
        raise InputError(f"{rule} of {title}['nested'] must give 'n_dims_to_encode'")
    left = max(0, n_inputs - sum(filter(None, counts)))
    spans, first = [], 0
    for part, count in zip(parts, counts, strict=True):
        first, count = part.count("dims_to_encode_begin", first), left if count is None else count
        if first + count > n_inputs:
            raise InputError(f"{part.title} reads up to input {first + count} of only {n_inputs}")
        spans.append((first, count))
        first += count
    return spans


_READERS: dict[str, Callable[[int, Settings], Encoder]] = {
    "Composite": _composite,
    "DenseGrid": partial(_grid, "Dense"),
    "Empty": lambda n_inputs, settings: Encoder(0),
    "Frequency": partial(_fixed, nn.Frequency, "n_frequencies", 12),
    "Grid": partial(_grid, "Hash"),
    "HashGrid": partial(_grid, "Hash"),
    "Identity": _identity,
    "NRC": _radiance_cache,
    "OneBlob": partial(_fixed, nn.OneBlob, "n_bins", 16),
    "OneBlobFrequency": _radiance_cache,
    "SphericalHarmonics": _harmonics,
    "TiledGrid": partial(_grid, "Tiled"),
    "TriangleWave": partial(_fixed, nn.TriangleWave, "n_frequencies", 12),
}
