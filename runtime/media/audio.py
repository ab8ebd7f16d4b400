"""An audio file as the samples that a model hears."""

import io
from collections.abc import Iterator

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from runtime.media.formats import Unusable, identify

_MAX_RATE = 384_000
_BLOCK_SAMPLES = 1 << 18


class _Stream(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        """Otherwise soundfile seeks after each read, which garbles MP3 and fails on FLAC of unstated length."""
        return False


def decode_audio(data: bytes, sample_rate: int, max_seconds: float) -> NDArray[np.float32]:
    """One channel at `sample_rate`, from -1 to 1. Raises Unusable."""
    name = identify(data).name
    try:
        with _Stream(io.BytesIO(data)) as file:
            if file.samplerate > _MAX_RATE:
                raise Unusable(f"has {file.samplerate} samples a second; at most {_MAX_RATE} are allowed")
            resampler = soxr.ResampleStream(file.samplerate, sample_rate, 1)
            blocks = [resampler.resample_chunk(block) for block in _mono_blocks(file, max_seconds)]
    except soundfile.SoundFileError as error:
        raise Unusable(f"is a {name} file that is damaged, or whose codec is not supported") from error
    samples: NDArray[np.float32] = np.concatenate([*blocks, resampler.resample_chunk(np.empty(0, np.float32), True)])
    if not samples.size:
        raise Unusable(f"is a {name} file with no sound in it")
    return samples


def _mono_blocks(file: _Stream, max_seconds: float) -> Iterator[NDArray[np.float32]]:
    """The length is counted, since a recorder that streams its file cannot state it in the header."""
    frames = 0
    while len(block := file.read(_BLOCK_SAMPLES // file.channels, "float32", always_2d=True)):
        frames += len(block)
        if frames > max_seconds * file.samplerate:
            raise Unusable(f"is longer than the {max_seconds:g} seconds allowed by --max-audio-seconds")
        yield np.nan_to_num(block).clip(-1, 1).mean(axis=1)
