"""OpenEXR as a Pillow format. Importing this module needs the OpenEXR package."""

from typing import Any

import numpy as np
import OpenEXR
from numpy.typing import NDArray
from PIL import Image, ImageFile

from ngp.io.images.color_profiles import srgb_from_linear, to_srgb_primaries


class ExrImage(ImageFile.ImageFile):
    """Linear, premultiplied floats as 8-bit sRGB with straight alpha.

    Loading halves the light `info["stops"]` times, if that is set. Then `info["finite"]` is [H, W]
    bool if some pixels are not, and `info["clipped"]` says whether any were brighter than white.
    """

    format = "EXR"

    def _open(self) -> None:
        header = dict(self._read(header_only=True).header())
        low, high = header["dataWindow"]
        self._primaries = tuple(header.get("chromaticities", ()))  # with white last
        self._size = int(high[0]) - int(low[0]) + 1, int(high[1]) - int(low[1]) + 1
        self._mode, self._decoded = "RGBA", False

    def load(self) -> Any:
        if not self._decoded:
            self.im = Image.fromarray(self._to_srgb()).im
            self._decoded = True
        return Image.Image.load(self)

    def depths(self) -> NDArray[Any]:
        """[H, W]: the channel Z, or else the one value that the channels other than A agree on."""
        planes = {k: v for k, v in self._planes().items() if k.rpartition(".")[2] != "A"}
        found = [v for k, v in planes.items() if k.rpartition(".")[2] == "Z" and "Normal" not in k]
        first, *others = found[:1] or list(planes.values()) or [np.empty(0)]
        if any(
            other.any() and not np.array_equal(first, other, equal_nan=True) for other in others
        ):
            raise OSError(f"none of its channels {', '.join(planes)} is clearly a depth")
        return first

    def levels(self) -> NDArray[np.float32]:
        """[N], the brightest channel of each pixel that is mostly opaque and not black."""
        light, alpha = self._light()
        levels = light.max(axis=-1)[alpha[..., 0] > 0.5]
        return np.asarray(levels[levels > 0])

    def _planes(self) -> dict[str, NDArray[Any]]:
        channels = self._read(separate_channels=True).channels()
        return {name: channel.pixels for name, channel in channels.items()}

    def _read(self, **options: bool) -> Any:
        assert self.fp is not None
        self.fp.seek(0)
        file = OpenEXR.File(self.fp, **options)
        if not file.parts:
            raise OSError("its pixels are damaged")
        return file

    def _light(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Linear sRGB [H, W, 3] that is not premultiplied, and alpha [H, W, 1]."""
        planes = self._planes()
        if layer := next((k[:-1] for k in planes if k.endswith("Combined.R")), ""):  # Blender's
            planes = {k.removeprefix(layer): v for k, v in planes.items() if k.startswith(layer)}
        names = "RGB" if "R" in planes else "YYY"
        if not planes.keys() >= set(names):
            raise OSError(f"it has the channels {', '.join(planes)}, and not R, G and B")
        alpha = planes.get("A", np.ones_like(planes[names[0]]))
        rgba = np.stack([*(planes[name] for name in names), alpha], axis=-1, dtype=np.float32)
        if not (finite := np.isfinite(rgba).all(axis=-1)).all():
            rgba[~finite] = 0, 0, 0, 1
            self.info["finite"] = finite
        if xy := self._primaries:
            rgba[..., :3] = to_srgb_primaries(rgba[..., :3], xy[6:] + xy[:6])
        alpha = rgba[..., 3:].clip(0, 1)
        return np.where(alpha > 0, rgba[..., :3].clip(0, 1e20) / alpha.clip(min=1e-6), 0), alpha

    def _to_srgb(self) -> NDArray[np.uint8]:
        linear, alpha = self._light()
        linear *= 0.5 ** self.info.get("stops", 0)
        self.info["clipped"] = bool(linear.max() > 1.01)
        srgb = srgb_from_linear(linear.clip(max=1))
        return (255 * np.concatenate([srgb, alpha], axis=-1)).round().astype(np.uint8)
