"""A file in the form that a projector takes."""

from runtime.media.decoding import decode
from runtime.media.pictures import Pixels
from runtime.request.encoding import Shape
from runtime.request.media import Media
from runtime.settings.media import MediaSettings


def decoded(media: Media, settings: MediaSettings, sample_rate: int) -> tuple[Shape, bytes]:
    """Its size, and its RGB bytes or float32 samples. Raises RequestError."""
    limits = settings.max_image_pixels, settings.max_audio_seconds
    found = decode(media, max_pixels=limits[0], max_seconds=limits[1], sample_rate=sample_rate)
    if isinstance(found, Pixels):
        return Shape("image", found.width, found.height), found.rgb
    return Shape("audio", len(found)), found.tobytes()
