"""From a client's file to what a model takes. The client chooses what this costs, so the front never runs it.

The libraries are imported when a file first needs them. A start does not wait for them, the fork server has none of
their threads, and a model that is only shown pictures never loads FFmpeg.
"""

import contextlib

from runtime.errors import RequestError
from runtime.media.errors import Unrecognised, Unusable
from runtime.request.encoding import MediaShape
from runtime.request.media import Media
from runtime.request.tasks import DrawPages, Page, ReadPdf
from runtime.settings.media import MediaSettings

# A projector that does not hear has no rate. Audio must still be known for what it is, so that a refusal can say so.
_ANY_SAMPLE_RATE = 8000
_UNRECOGNISED = (
    "is damaged, or in a format that is not supported, such as TIFF or video; pictures can be JPEG, PNG, HEIC, AVIF, "
    "WebP, GIF or BMP, and audio WAV, MP3, M4A, MP4, AAC, WebM, Ogg, FLAC, AIFF, CAF or AMR"
)


def decode(media: Media, settings: MediaSettings, sample_rate: int) -> tuple[MediaShape, bytes]:
    """Return the file's shape, and its RGB bytes or float32 samples. Raises a RequestError whose `param` is its part.

    Its bytes decide whether it is a picture or audio: clients label files wrongly, and some routes have no label.
    """
    try:
        if not media.data:
            raise Unusable("is empty")
        with contextlib.suppress(Unrecognised):
            return _picture(media, settings)
        with contextlib.suppress(Unrecognised):
            return _audio(media, settings, sample_rate if sample_rate > 0 else _ANY_SAMPLE_RATE)
        raise Unusable(_UNRECOGNISED)
    except Unusable as problem:
        raise problem.at(media.part) from problem


def read_pdf(task: ReadPdf | DrawPages) -> list[Page] | list[bytes]:
    """Raises a RequestError whose `param` is `data`, and whose message completes a sentence that names the file."""
    from runtime.media import pdf

    try:
        if isinstance(task, ReadPdf):
            return pdf.read_pages(task.data, task.max_pages)
        return pdf.draw_pages(task.data, task.indices)
    except Unusable as problem:
        raise RequestError(str(problem), param="data") from problem


def _picture(media: Media, settings: MediaSettings) -> tuple[MediaShape, bytes]:
    from runtime.media.pictures import decode_picture

    pixels = decode_picture(media.data, settings.max_image_pixels)
    return MediaShape("image", pixels.width, pixels.height), pixels.rgb


def _audio(media: Media, settings: MediaSettings, sample_rate: int) -> tuple[MediaShape, bytes]:
    from runtime.media.audio import decode_audio

    samples = decode_audio(media.data, sample_rate, settings.max_audio_seconds, from_video=media.modality == "audio")
    return MediaShape("audio", len(samples)), samples.tobytes()
