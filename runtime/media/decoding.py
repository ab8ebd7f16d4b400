"""From a client's file to what a projector takes. The client chooses what this costs, so the front never runs it."""

import numpy as np
from numpy.typing import NDArray

from runtime.media.formats import Unusable
from runtime.media.pictures import Pixels, decode_picture
from runtime.request.media import Media


def decode(media: Media, *, max_pixels: int, max_seconds: float, sample_rate: int) -> Pixels | NDArray[np.float32]:
    """Audio comes as one channel at `sample_rate`. Raises a RequestError whose `param` is the file's part."""
    try:
        if media.modality == "image":
            return decode_picture(media.data, max_pixels)
        # Most projectors only see, and need not load the audio libraries.
        from runtime.media.audio import decode_audio

        return decode_audio(media.data, sample_rate, max_seconds)
    except Unusable as problem:
        raise problem.at(media.part) from problem
