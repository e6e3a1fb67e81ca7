"""The training photos, dealt out to the ranks like cards."""

from dataclasses import dataclass, field
from typing import Self, TypeVar, cast

import torch
from torch import Tensor

from ngp.errors import InputError
from ngp.geometry import Cameras
from ngp.io.datasets.photos import Photos
from ngp.io.datasets.views import Views
from ngp.pipeline.distributed.collectives import Ranks
from ngp.pipeline.distributed.ranks import current_ranks
from ngp.pipeline.distributed.replicas import SAME_DATASET, check_alike

T = TypeVar("T")


@dataclass(frozen=True, eq=False, kw_only=True)
class PhotoShare(Photos):
    """The photos that one rank holds. Every rank knows all cameras, and numbers photos alike.

    Attributes:
        all_cameras: Those of all ranks' photos, in the order that one process would have them.
        owners: The rank of each of these.
    """

    all_cameras: Cameras
    owners: Tensor
    ranks: Ranks = field(default_factory=Ranks)

    @classmethod
    def of(cls, photos: Photos) -> Self:
        """`photos` itself if it is a share, or else the only share of a single process."""
        if isinstance(photos, cls):
            return photos
        owners = torch.zeros(len(photos), dtype=torch.int64)
        return cls(**vars(photos), all_cameras=photos.cameras, owners=owners)

    @classmethod
    def load(cls, views: Views) -> Self:
        """Decode this rank's part of `views`, and learn which of the others' proved damaged."""
        ranks = current_ranks()
        if ranks.size == 1:
            return cls.of(views.load())
        check_alike({"number of photos": len(views)}, SAME_DATASET)
        if len(views) < ranks.size:
            raise InputError(
                f"{ranks.size} processes cannot share {len(views)} training photos. Start fewer."
            )
        dealt = range(ranks.rank, len(views), ranks.size)
        photos = views.select(dealt).load()
        loaded = set(photos.files)
        kept = [index for index in dealt if views.files[index] in loaded]
        indices = sorted(index for some in ranks.all_gather_object(kept) for index in some)
        owners = torch.tensor(indices) % ranks.size
        return cls(**vars(photos), all_cameras=views.cameras[indices], owners=owners, ranks=ranks)

    @property
    def is_own(self) -> Tensor:
        """[N] bool, for each of `all_cameras`."""
        return self.owners == self.ranks.rank

    @property
    def weight(self) -> float:
        """This rank's part of all pixels."""
        return len(self.pixels) / int(self.all_cameras.sizes.prod(dim=1).sum())

    def all_gather(self, own: list[T]) -> list[T]:
        """One value for each of all photos, from one for each of this rank's, such as `names`."""
        return self.in_order(self.ranks.all_gather_object(own))

    def in_order(self, by_rank: list[list[T]]) -> list[T]:
        """One value for each of all photos, from each rank's list for its own."""
        queues = [iter(values) for values in by_rank]
        return [next(queues[owner]) for owner in self.owners.tolist()]

    def outlines(self) -> Photos:
        """All photos, with only `cameras` and `image`'s alpha. All ranks must ask for the same."""
        return self if self.ranks.size == 1 else cast(Photos, _Outlines(self))


class _Outlines:
    """Has the photos' cameras, and fetches a picture's alpha from its owner when asked."""

    def __init__(self, share: PhotoShare) -> None:
        self.cameras, self._share = share.all_cameras, share

    def __len__(self) -> int:
        return len(self.cameras)

    def image(self, index: int) -> Tensor:
        share, alpha = self._share, None
        if share.is_own[index]:
            alpha = share.image(int(share.is_own[:index].sum()))[..., 3:].clone()
        (fetched,) = (found for found in share.ranks.all_gather_object(alpha) if found is not None)
        return fetched.expand(-1, -1, 4)
