"""pytorch3d.renderer.mesh.textures. They may have any number of channels."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any, ClassVar, Self

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, interpolate, pad

from ngp.compat.pytorch3d.common import Device, is_stock
from ngp.compat.pytorch3d.renderer.fragments import packed
from ngp.compat.pytorch3d.structures.batch import RaggedBatch, accessors
from ngp.compat.pytorch3d.structures.ragged import Layout, Ragged, Tensors
from ngp.errors import InputError
from ngp.mesh import Fragments as Packed
from ngp.mesh import Material, Texture
from ngp.mesh.topology import take
from ngp.ops.checks import check_choice

__all__ = ["Textures", "TexturesAtlas", "TexturesBase", "TexturesUV", "TexturesVertex"]

_WRAPS: dict[str, Any] = {"border": "clamp", "reflection": "mirror", "zeros": "zero"}

Subsets = Sequence[Sequence[Tensor]]  # For each mesh, the rows that each of its parts takes.


class TexturesBase(RaggedBatch):
    # The members that have a row for each vertex, and those that have one for each face.
    _per_vertex: ClassVar[tuple[str, ...]] = ()
    _per_face: ClassVar[tuple[str, ...]] = ()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("_num_verts_per_mesh", "_num_faces_per_mesh"):
            for member in self._with_rows_for(name):
                member.trim(value)
        if name in ("_N", "device", "valid") and not self._own():
            vars(self)[name] = value  # A subclass that holds its tensors by itself.
        else:
            super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        if name in ("_N", "device", "valid") and name in vars(self):
            return vars(self)[name]
        return super().__getattr__(name)

    def __bool__(self) -> bool:
        return True

    def to(self, device: Device, copy: bool = False) -> Self:
        """In place."""
        if self._own():
            self._members = super().to(device, copy)._members
        moved = {key: x.to(device) for key, x in vars(self).items() if isinstance(x, Tensor)}
        vars(self).update(moved)
        return self

    def sample_textures(self, fragments: Any, **kwargs: Any) -> Tensor:
        """[N, H, W, K, C]."""
        raise NotImplementedError(f"{type(self).__name__} must define sample_textures")

    def check_shapes(self, batch_size: int, max_num_verts: int, max_num_faces: int) -> bool:
        widths = {"verts": max_num_verts, "faces": max_num_faces}
        return all(
            (len(member), member.width()) == (batch_size, width)
            for kind, width in widths.items()
            for member in self._with_rows_for(kind)
        )

    def trim_to(self, n_verts: list[int], n_faces: list[int]) -> None:
        """Say how much of each item is no padding."""
        self._num_verts_per_mesh, self._num_faces_per_mesh = n_verts, n_faces

    def is_fused(self) -> bool:
        """Whether the fused shader gives what `sample_textures` would, if it is handed `looks`."""
        return False

    def join_batch(self, textures: Sequence["TexturesBase"]) -> Self:
        for other in textures:
            if other._own().keys() != self._own().keys():
                raise InputError("textures to be joined must all be of the same type")
        parts: list[TexturesBase] = [self, *textures]
        return self._map(lambda member: Ragged.chain([x._members[member.name] for x in parts]))

    def join_scene(self) -> Self:
        return self._map(lambda member: member.holding([torch.cat(member.items())]))

    def submeshes(self, vertex_ids_list: Subsets, faces_ids_list: Subsets) -> Self:
        def parts(member: Ragged) -> Ragged:
            subsets = vertex_ids_list if member.name in self._per_vertex else faces_ids_list
            if len(subsets) != len(member):
                raise IndexError(f"got parts of {len(subsets)} meshes for {len(member)} textures")
            if member.name not in self._per_vertex + self._per_face:
                return member.pick([k for k, sets in enumerate(subsets) for _ in sets]).shared()
            pairs = zip(member.items(), subsets, strict=True)
            return member.holding([item[rows] for item, sets in pairs for rows in sets])

        return self._map(parts)

    def _with_rows_for(self, kind: str) -> list[Ragged]:
        names = self._per_vertex if "verts" in kind else self._per_face
        return [member for name, member in self._own().items() if name in names]

    def _faces_of(self, hits: Packed, n_faces: int) -> Tensor:
        """One mesh may have been drawn from several cameras."""
        return hits.faces % max(1, n_faces) if len(self) == 1 else hits.faces


class TexturesVertex(TexturesBase):
    _per_vertex = ("verts_features",)

    verts_features_list, verts_features_padded, verts_features_packed = accessors("verts_features")

    def __init__(self, verts_features: Tensors) -> None:
        self._hold(Ragged("verts_features", verts_features, (None,)))

    def sample_textures(self, fragments: Any, faces_packed: Any = None, **kwargs: Any) -> Tensor:
        hits = packed(fragments, "bary_coords")
        corners = faces_packed[self._faces_of(hits, len(faces_packed))]
        features = take(torch.cat(self._items("verts_features")), corners)
        return hits.dense((features * hits.barycentrics[..., None]).sum(1), 0)

    def faces_verts_textures_packed(self, faces_packed: Any = None) -> Tensor:
        return self.verts_features_packed()[faces_packed]

    def is_fused(self) -> bool:
        return is_stock(self, "sample_textures") and _are_rgb(self._items("verts_features"))

    def looks(self, material: Material) -> list[dict[str, Any]]:
        """For each item, the arguments of `ngp.mesh.Mesh` that give it its look."""
        items = self._items("verts_features")
        found = {id(x): {"colors": x, "materials": [material]} for x in items}
        return [found[id(x)] for x in items]


class TexturesAtlas(TexturesBase):
    """Each face has R x R texels. The upper triangles of its barycentric grid are mirrored."""

    _per_face = ("atlas",)

    atlas_list, atlas_padded, atlas_packed = accessors("atlas")

    def __init__(self, atlas: Tensors) -> None:
        self._hold(Ragged("atlas", atlas, (None, None, None)))
        sides = {side for x in self._first().items() for side in x.shape[1:3]}
        if len(sides) > 1:
            raise InputError(f"atlas must be R x R with one R for all faces, got sides {sides}")

    def sample_textures(self, fragments: Any, **kwargs: Any) -> Tensor:
        hits, items = packed(fragments, "bary_coords"), self._items("atlas")
        atlas = items[0] if len(items) == 1 else torch.cat(items)
        side = atlas.shape[1]
        grid = hits.barycentrics.detach()[:, :2] * side
        cells = grid.long().clamp(0, side - 1)
        # Blur puts fragments on a face's third side, where rounding must not choose the texel.
        is_lower = (grid - cells).sum(1, keepdim=True) <= 1 + 1e-6 * side
        columns, rows = torch.where(is_lower, cells, side - 1 - cells).unbind(1)
        return hits.dense(atlas[self._faces_of(hits, len(atlas)), rows, columns], 0)

    def faces_verts_textures_packed(self) -> Tensor:
        return self.atlas_packed()[:, [0, -1, 0], [-1, 0, 0]]


class _Maps(Ragged):
    """Pictures, which are stretched to one size where others are padded."""

    align_corners = True

    def split(self, layout: Layout, value: Any, sizes: list[int] | None) -> list[Tensor]:
        return super().split(layout, value, None)

    def join(self, layout: Layout, items: list[Tensor]) -> Tensor:
        # They are too large to copy without need.
        return items[0][None] if len(items) == 1 else super().join(layout, self.stretched(items))

    def pick(self, rows: list[int]) -> Self:
        self.trim([self.width()] * len(self))
        return super().pick(rows)

    def stretched(self, items: list[Tensor]) -> list[Tensor]:
        size = tuple(max((x.shape[axis] for x in items), default=0) for axis in (-3, -2))

        def stretch(x: Tensor) -> Tensor:
            if x.shape[-3:-1] == size:
                return x
            planes = x.reshape(-1, *x.shape[-3:]).movedim(3, 1)
            planes = interpolate(planes, size, mode="bilinear", align_corners=self.align_corners)
            return planes.movedim(1, 3).reshape(*x.shape[:-3], *size, -1)

        found = {key: stretch(x) for key, x in {id(x): x for x in items}.items()}
        return [found[id(x)] for x in items]


class TexturesUV(TexturesBase):
    """With `maps_ids`, an item has several maps, and each face names one."""

    _per_face = ("faces_uvs", "maps_ids")

    maps_list, maps_padded = accessors("maps")[:2]
    faces_uvs_list, faces_uvs_padded = accessors("faces_uvs")[:2]
    verts_uvs_list, verts_uvs_padded = accessors("verts_uvs")[:2]
    maps_ids_list, maps_ids_padded = accessors("maps_ids")[:2]

    def __init__(
        self,
        maps: Tensors,
        faces_uvs: Tensors,
        verts_uvs: Tensors,
        padding_mode: str = "border",
        align_corners: bool = True,
        sampling_mode: str = "bilinear",
        *,
        maps_ids: Tensors | None = None,
    ) -> None:
        check_choice("padding_mode", padding_mode, tuple(_WRAPS))
        check_choice("sampling_mode", sampling_mode, ("bilinear", "nearest"))
        self.padding_mode, self.sampling_mode = padding_mode, sampling_mode
        self.align_corners = align_corners
        pictures = _Maps("maps", maps, (None,) * (2 if maps_ids is None else 3))
        pictures.align_corners = align_corners
        self._hold(
            Ragged("faces_uvs", faces_uvs, (3,)),
            Ragged("verts_uvs", verts_uvs, (2,)),
            pictures,
            None if maps_ids is None else Ragged("maps_ids", maps_ids, ()),
        )
        if maps_ids is not None:
            self._check_ids()

    def sample_textures(self, fragments: Any, **kwargs: Any) -> Tensor:
        hits, corners = packed(fragments, "bary_coords"), self._corner_uvs()
        faces = self._faces_of(hits, len(corners))
        uvs = (take(corners, faces) * hits.barycentrics[..., None]).sum(1)
        # The original's empty layers hold the texel at (0, 0) of their image's first map.
        pictures, face_maps, first_maps = self._all_maps()
        texels = self._look_up(
            pictures,
            torch.cat([face_maps[faces], first_maps]),
            pad(uvs, (0, 0, 0, len(first_maps))),
        )
        dense = hits.dense(texels[: len(uvs)], 0)
        is_hit = hits.dense(torch.ones_like(faces, dtype=torch.bool), False)
        return torch.where(is_hit[..., None], dense, texels[len(uvs) :, None, None, None])

    def faces_verts_textures_packed(self) -> Tensor:
        pictures, face_maps, _ = self._all_maps()
        uvs = self._corner_uvs().flatten(0, 1)
        return self._look_up(pictures, face_maps.repeat_interleave(3), uvs).unflatten(0, (-1, 3))

    def centers_for_image(self, index: int) -> Tensor:
        """[V, 2], the column and row of the map at which each UV is looked up."""
        height, width = self._pictures()[index].shape[-3:-1]
        places = torch.cartesian_prod(torch.arange(height), torch.arange(width)).flip(1)
        uvs = self._items("verts_uvs")[index].detach().cpu()
        return self._sample(places.view(height, width, 2).to(uvs), uvs)

    def is_fused(self) -> bool:
        return is_stock(self, "sample_textures") and _are_rgb(self._items("maps"))

    def looks(self, material: Material) -> list[dict[str, Any]]:
        """For each item, the arguments of `ngp.mesh.Mesh` that give it its look."""
        options: Any = _WRAPS[self.padding_mode], self.sampling_mode, self.align_corners

        def look(maps: Tensor, faces: Tensor, uvs: Tensor, ids: Tensor | None) -> dict[str, Any]:
            textures = [Texture(x, *options) for x in ([maps] if ids is None else maps)]
            # A corner without a UV has -1, which the original reads as the last.
            if len(faces) and faces.min() < 0:
                faces = torch.where(faces == -1, len(uvs) - 1, faces)
            materials = [replace(material, texture=x) for x in textures]
            return {"uvs": uvs, "uv_faces": faces, "materials": materials, "face_materials": ids}

        members = self._pictures(), self._items("faces_uvs"), self._items("verts_uvs"), self._ids()
        items = list(zip(*members, strict=True))
        found = {key: look(*x) for key, x in {tuple(map(id, x)): x for x in items}.items()}
        return [found[tuple(map(id, x))] for x in items]

    def join_batch(self, textures: Sequence[TexturesBase]) -> Self:
        joined = super().join_batch(textures)
        for name in ("padding_mode", "align_corners", "sampling_mode"):
            if any(getattr(other, name) != getattr(self, name) for other in textures):
                raise InputError(f"textures to be joined must all have the same {name}")
        return joined

    def join_scene(self) -> "TexturesUV":
        """The maps side by side, or apart under `maps_ids` if any UV lies outside its map."""
        maps, uvs = self._items("maps"), self._items("verts_uvs")
        firsts = accumulate(map(len, uvs), initial=0)
        parts = zip(self._items("faces_uvs"), uvs, firsts, strict=False)
        faces = [torch.cat([x % max(1, len(rows)) + first for x, rows, first in parts])]
        options: Any = self.padding_mode, self.align_corners, self.sampling_mode
        if "maps_ids" in self._members or any(((x < 0) | (x > 1)).any() for x in uvs):
            pictures, ids, _ = self._all_maps()
            stack = [torch.stack(pictures)]
            return TexturesUV(stack, faces, [torch.cat(uvs)], *options, maps_ids=[ids])

        # A rim of one texel holds what a look-up at a map's edge would find beyond it.
        rim = "constant" if self.padding_mode == "zeros" else "replicate"
        tiles = {id(x): pad(x.movedim(2, 0), (1, 1, 1, 1), rim).movedim(0, 2) for x in maps}
        height = max(map(len, tiles.values()))
        lefts = dict(
            zip(tiles, accumulate([0, *(x.shape[1] for x in tiles.values())]), strict=False)
        )
        strip = torch.cat([pad(x, (0, 0, 0, 0, height - len(x), 0)) for x in tiles.values()], dim=1)
        inset = float(self.align_corners)

        def moved(uv: Tensor, picture: Tensor) -> Tensor:
            own, whole = (uv.new_tensor(x.shape[1::-1]) - inset for x in (picture, strip))
            return (uv * own + uv.new_tensor([lefts[id(picture)] + 1, 1])) / whole

        return TexturesUV([strip], faces, [torch.cat(list(map(moved, uvs, maps)))], *options)

    def _pictures(self) -> list[Tensor]:
        maps: Any = self._members["maps"]
        return maps.stretched(self._items("maps"))

    def _ids(self) -> list[Any]:
        return self._items("maps_ids") if "maps_ids" in self._members else [None] * len(self)

    def _check_ids(self) -> None:
        if self._members["maps_ids"].width() != self._first().width():
            raise InputError("maps_ids must have a number for each row of faces_uvs")
        for ids, maps in zip(self._ids(), self._items("maps"), strict=True):
            if ids.is_floating_point() or ((ids < 0) | (ids >= len(maps))).any():
                raise InputError(f"maps_ids must be integers from 0 to {len(maps) - 1}")

    def _corner_uvs(self) -> Tensor:
        pairs = zip(self._items("verts_uvs"), self._items("faces_uvs"), strict=True)
        return torch.cat([uvs[faces] for uvs, faces in pairs])

    def _all_maps(self) -> tuple[list[Tensor], Tensor, Tensor]:
        """The distinct maps, the number of each packed face's, and that of each item's first."""
        pictures: list[Tensor] = []
        firsts, face_maps, items = {}, [], self._pictures()
        for maps, ids, faces in zip(items, self._ids(), self._items("faces_uvs"), strict=True):
            if id(maps) not in firsts:
                firsts[id(maps)] = len(pictures)
                pictures += [maps] if ids is None else maps.unbind()
            own = faces.new_zeros(len(faces)) if ids is None else ids[: len(faces)]
            face_maps.append(own.long() + firsts[id(maps)])
        return (
            pictures,
            torch.cat(face_maps),
            face_maps[0].new_tensor([firsts[id(x)] for x in items]),
        )

    def _look_up(self, pictures: list[Tensor], numbers: Tensor, uvs: Tensor) -> Tensor:
        if len(pictures) == 1:
            return self._sample(pictures[0], uvs)
        order = numbers.argsort(stable=True)
        groups = uvs[order].split(numbers.bincount(minlength=len(pictures)).tolist())
        return take(torch.cat(list(map(self._sample, pictures, groups))), order.argsort())

    def _sample(self, picture: Tensor, uvs: Tensor) -> Tensor:
        """[P, C] at `uvs` [P, 2]."""
        grid = ((2 * uvs - 1) * uvs.new_tensor([1, -1])).to(picture)[None, None]
        options = self.sampling_mode, self.padding_mode, self.align_corners
        return grid_sample(picture.movedim(2, 0)[None], grid, *options)[0, :, 0].T


def Textures(
    maps: Any = None, faces_uvs: Any = None, verts_uvs: Any = None, verts_rgb: Any = None
) -> TexturesBase:
    if not any(x is None for x in (maps, faces_uvs, verts_uvs)):
        return TexturesUV(maps, faces_uvs, verts_uvs)
    if verts_rgb is None:
        raise InputError("give maps, faces_uvs and verts_uvs, or else verts_rgb")
    return TexturesVertex(verts_rgb)


def _are_rgb(items: list[Tensor]) -> bool:
    return all(x.shape[-1] == 3 and x.is_floating_point() for x in items)
