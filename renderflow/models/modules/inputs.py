"""Operations shared by the input types of all networks."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

from torch import Tensor


class NetworkInputs:
    """Mixin for a named tuple of batched tensors, some of which may be None.

    `NamedTuple` allows no second base class, so an input type derives from a named tuple of its fields and from this.
    """

    __slots__ = ()

    # The (..., H, W) fields at the image's resolution. The first is never None.
    image_fields: ClassVar[tuple[str, ...]]

    def map(self, function: Callable[[Tensor], Tensor], field_names: Sequence[str] | None = None) -> Self:
        """Return a copy with `function` applied to the tensors in `field_names`, or to all tensors."""
        named_tuple: Any = self
        tensors = {name: getattr(self, name) for name in field_names or named_tuple._fields}
        results = {name: function(tensor) for name, tensor in tensors.items() if tensor is not None}
        return named_tuple._replace(**results)

    def map_images(self, function: Callable[[Tensor], Tensor]) -> Self:
        """Return a copy with `function` applied to the tensors in `image_fields`."""
        return self.map(function, self.image_fields)

    def crop(self, rows: slice, columns: slice) -> Self:
        """Return a view of a rectangle of pixels."""
        return self.map_images(lambda image: image[..., rows, columns])

    @property
    def size(self) -> tuple[int, int]:
        """Height and width in pixels."""
        image = getattr(self, self.image_fields[0])
        return image.shape[-2], image.shape[-1]
