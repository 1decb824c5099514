"""An array type that records that its last axis holds bands, which its shape cannot show."""

from typing import Any

import numpy as np

MAX_COLOUR_CHANNELS = 4
"""The longest last axis of a plain 3-D array that is interpreted as channels."""


class MultibandImage(np.ndarray[Any, Any]):
    """An image of shape (height, width, n_bands), as opposed to a volume of the same shape."""

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else super().__array_wrap__(array, context, False)


def is_multiband(image: object) -> bool:
    """Return whether `image` is a 3-D `MultibandImage`, or a masked array of one."""
    data = image.data if isinstance(image, np.ma.MaskedArray) else image
    return isinstance(data, MultibandImage) and data.ndim == 3
