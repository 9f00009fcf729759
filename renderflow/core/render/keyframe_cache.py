"""A directory of keyframes that render processes and machines share."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from ...errors import RenderFlowError
from ...files import WriteError
from ...models.checkpoints import load_tensors, save_tensors
from ..common.color import to_finite_tensor
from ..common.frame import ChwArray
from ..common.render_request import RenderRequest

DIGEST_LENGTH = 16  # hexadecimal digits in a file name
SUBSET_GUIDE_KEY = "guide_is_subset"  # in the metadata: the guide is a subset of the keyframe's sample pattern
# Cycles' threads accumulate samples in any order, so two renders of one guide differ by rounding.
GUIDE_RELATIVE_TOLERANCE, GUIDE_ABSOLUTE_TOLERANCE = 1e-4, 1e-7


@dataclass(frozen=True, repr=False)
class StoredRequest:
    """A `RenderRequest` inside a settings key. Its `repr` is hashed into file names, so it is a stored format."""

    request: RenderRequest

    def __repr__(self) -> str:
        request = self.request
        return (
            f"Shot(kind={request.purpose!r}, samples={request.sample_count}, seed={request.seed}, "
            f"denoise={request.denoise}, effort={request.sample_budget_scale})"
        )


@dataclass(frozen=True)
class KeyframeCacheEntry:
    """The file of one keyframe. It also holds the frame's raw guide, and is valid only while that guide matches.

    The guide has a fixed seed, so it is reproducible until something that affects the frame changes, whether in the
    .blend file, in an unsaved edit or in a texture.
    """

    directory: Path
    frame_number: int
    settings_key: str  # all settings that affect the keyframe but not the guide
    raw_guide: ChwArray  # (4, H, W)

    @property
    def path(self) -> Path:
        digest = hashlib.sha256(self.settings_key.encode()).hexdigest()[:DIGEST_LENGTH]
        return self.directory / f"{self.frame_number:04}-{digest}.safetensors"

    def load(self) -> ChwArray | None:
        """Return the stored image, or None if the file is missing, is corrupt or holds a different guide."""
        try:
            tensors, _ = load_tensors(self.path)
        except RenderFlowError:
            return None
        return tensors["image"].numpy() if self._matches_guide(tensors["guide"]) else None

    def save(self, image: ChwArray) -> None:
        """Write the keyframe's (C, H, W) `image` and the raw guide atomically."""
        tensors = {"image": torch.from_numpy(image), "guide": to_finite_tensor(self.raw_guide)}
        with suppress(WriteError):  # the cache is optional, and on Windows another worker may have the file open
            save_tensors(self.path, tensors, {SUBSET_GUIDE_KEY: True})

    def load_passes(self, passes_key: str) -> dict[str, ChwArray] | None:
        """Return what `save_passes` stored under `passes_key`, or None in the cases in which `load` does."""
        try:
            tensors, _ = load_tensors(replace(self, settings_key=self.settings_key + passes_key).path)
        except RenderFlowError:
            return None
        is_valid = self._matches_guide(tensors.pop("guide"))
        return {name: tensor.numpy() for name, tensor in tensors.items()} if is_valid else None

    def save_passes(self, passes_key: str, arrays: Mapping[str, ChwArray]) -> None:
        """Write the keyframe's passes to a second file. `passes_key` has the settings that affect only them."""
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        path = replace(self, settings_key=self.settings_key + passes_key).path
        with suppress(WriteError):
            save_tensors(path, {**tensors, "guide": to_finite_tensor(self.raw_guide)}, {})

    def needs_migration(self) -> bool:
        """Return whether the file holds a guide with its own sample pattern, as release 0.1.0 wrote it."""
        try:
            _, metadata = load_tensors(self.path)
        except RenderFlowError:
            return False
        return SUBSET_GUIDE_KEY not in metadata

    def migrate(self, standalone_guide: ChwArray) -> None:
        """Replace the file's guide with `raw_guide`, if it matches the (4, H, W) `standalone_guide`."""
        if (image := replace(self, raw_guide=standalone_guide).load()) is not None:
            self.save(image)

    def _matches_guide(self, stored_guide: Tensor) -> bool:
        guide = to_finite_tensor(self.raw_guide)
        return stored_guide.shape == guide.shape and torch.allclose(
            stored_guide, guide, rtol=GUIDE_RELATIVE_TOLERANCE, atol=GUIDE_ABSOLUTE_TOLERANCE
        )
