"""Files as people have them become the same pixels and samples."""

import io
import random
import struct
import zlib

import numpy as np
import pytest
import soundfile
from PIL import Image

from runtime.errors import RequestError
from runtime.media.decoding import decode
from runtime.media.formats import Unusable, identify
from runtime.request.media import Media

RED, BLUE, WHITE = (255, 0, 0), (0, 0, 255), (255, 255, 255)


def saved(image, file_format, **options):
    image.save(file := io.BytesIO(), file_format, **options)
    return file.getvalue()


def flag():
    """Red on the left, blue on the right."""
    image = Image.new("RGB", (64, 32), RED)
    image.paste(BLUE, (32, 0, 64, 32))
    return image


def tone(file_format, rate=44100, channels=2, seconds=1.0, **options):
    wave = 0.5 * np.sin(2 * np.pi * 440 * np.arange(int(rate * seconds)) / rate)
    soundfile.write(file := io.BytesIO(), np.tile(wave[:, None], channels), rate, format=file_format, **options)
    return file.getvalue()


def read(data, modality="image", **limits):
    limits = {"max_pixels": 1 << 20, "max_seconds": 10, "sample_rate": 16000} | limits
    return decode(Media(modality, data, "messages[2].content[1]"), **limits)


def seen(data):
    width, height, rgb = read(data)
    return np.frombuffer(rgb, np.uint8).reshape(height, width, 3).astype(int)


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize(
    ("mode", "file_format", "options"),
    [
        ("RGB", "PNG", {}),
        ("RGBA", "PNG", {}),
        ("P", "PNG", {}),
        ("RGB", "JPEG", {}),
        ("RGB", "JPEG", {"progressive": True}),
        ("RGB", "JPEG", {"exif": b"Exif\0\0II*\0\xff\xff\xff\xff"}),
        ("CMYK", "JPEG", {}),
        ("RGB", "MPO", {"save_all": True, "append_images": [Image.new("RGB", (8, 8))]}),
        ("RGB", "WEBP", {}),
        ("RGB", "WEBP", {"save_all": True, "append_images": [Image.new("RGB", (64, 32))]}),
        ("P", "GIF", {"save_all": True, "append_images": [Image.new("RGB", (64, 32))]}),
        ("RGB", "BMP", {}),
    ],
)
def test_a_picture_is_the_same_in_every_format(mode, file_format, options):
    pixels = seen(saved(flag().convert(mode), file_format, **options))
    assert pixels.shape == (32, 64, 3)
    assert np.allclose([pixels[16, 8], pixels[16, 56]], [RED, BLUE], atol=6)


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP"])
def test_a_photo_is_turned_as_its_exif_says(file_format):
    exif = Image.Exif()
    exif[0x0112] = 6
    pixels = seen(saved(flag(), file_format, exif=exif))
    assert pixels.shape == (64, 32, 3)
    assert np.allclose([pixels[8, 16], pixels[56, 16]], [RED, BLUE], atol=6)


@pytest.mark.parametrize(
    ("mode", "colour", "file_format", "options", "shown"),
    [
        ("RGBA", (0, 0, 0, 0), "PNG", {}, WHITE),
        ("RGBA", (255, 0, 0, 128), "PNG", {}, (255, 127, 127)),
        ("RGBA", (0, 0, 0, 0), "WEBP", {"lossless": True}, WHITE),
        ("LA", (0, 0), "PNG", {}, WHITE),
        ("RGB", BLUE, "PNG", {"transparency": BLUE}, WHITE),
        ("P", 0, "GIF", {"transparency": 0}, WHITE),
        ("L", 100, "JPEG", {}, (100, 100, 100)),
        ("I;16", 0x6420, "PNG", {}, (100, 100, 100)),
        ("1", 1, "BMP", {}, WHITE),
    ],
)
def test_transparency_and_grey_look_as_on_a_white_page(mode, colour, file_format, options, shown):
    assert (seen(saved(Image.new(mode, (8, 8), colour), file_format, **options)) == shown).all()


def test_a_picture_is_refused_by_the_size_in_its_header():
    small = saved(flag(), "PNG")
    header = b"IHDR" + struct.pack(">II", 60000, 60000) + small[24:29]
    with pytest.raises(RequestError, match=r"content\[1\]` has 60000 x 60000 pixels.*--max-image-pixels") as refusal:
        read(small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:])
    assert refusal.value.param == "messages[2].content[1]"
    assert read(small, max_pixels=64 * 32).width == 64


@pytest.mark.parametrize(
    ("file_format", "options"),
    [
        ("WAV", {}),
        ("WAV", {"rate": 16000, "channels": 1}),
        ("WAV", {"rate": 8000, "subtype": "ULAW"}),
        ("WAV", {"rate": 96000, "channels": 6, "subtype": "FLOAT"}),
        ("FLAC", {"subtype": "PCM_24"}),
        ("MP3", {"seconds": 4}),
        ("MP3", {"rate": 22050, "channels": 1}),
        ("OGG", {"rate": 48000, "subtype": "OPUS"}),
    ],
)
def test_audio_is_the_same_in_every_format(file_format, options):
    samples = read(tone(file_format, **options), "audio")
    expected = 0.5 * np.sin(2 * np.pi * 440 * np.arange(16000 * options.get("seconds", 1)) / 16000)
    assert samples.dtype == np.float32
    assert samples.shape == expected.shape
    assert np.abs(samples - expected)[1000:-1000].max() < 0.05


def test_a_streamed_recording_that_states_no_length_is_read_whole():
    wav, flac = bytearray(tone("WAV")), bytearray(tone("FLAC"))
    wav[4:8] = wav[40:44] = b"\xff" * 4
    flac[22:26] = bytes(4)
    assert [len(read(bytes(data), "audio")) for data in (wav, flac)] == [16000, 16000]


def test_audio_must_have_some_length_and_not_too_much():
    assert len(read(tone("FLAC"), "audio", max_seconds=1)) == 16000
    with pytest.raises(RequestError, match="--max-audio-seconds"):
        read(tone("FLAC", seconds=1.01), "audio", max_seconds=1)
    with pytest.raises(RequestError, match="no sound"):
        read(tone("WAV", seconds=0), "audio")


@pytest.mark.parametrize(
    ("data", "named"),
    [
        (b"", "empty"),
        (b"hello", "in no known format"),
        (b"%!PS-Adobe-3.0 EPSF-3.0", "in no known format"),
        (b"%PDF-1.7", "a PDF document"),
        (b"\0\0\0\x18ftypheic", "a HEIC picture"),
        (b"\0\0\0\x18ftypisom", "MP4 video"),
        (b'<?xml version="1.0"?>\n<svg>', "an SVG drawing"),
        (b"\n<!DOCTYPE html><body><svg>", "a web page"),
    ],
)
def test_another_format_is_named(data, named):
    with pytest.raises(Unusable, match=f"is {named}"):
        identify(data)


@pytest.mark.parametrize("file_format", ["PNG", "JPEG", "WEBP", "GIF", "BMP"])
def test_half_a_picture_is_refused(file_format):
    data = saved(Image.effect_mandelbrot((64, 64), (-2, -1, 1, 1), 50), file_format)
    with pytest.raises(RequestError, match="damaged or cut short"):
        read(data[: len(data) // 2])


def test_a_damaged_file_decodes_or_is_refused_by_its_part():
    rng, refused = random.Random(0), []
    files = [saved(flag(), name) for name in ("PNG", "JPEG", "WEBP", "GIF", "BMP")]
    for data in files + [tone(name, 8000, seconds=0.2) for name in ("WAV", "FLAC", "MP3", "OGG")]:
        for _ in range(40):
            damaged = bytearray(data)
            damaged[rng.randrange(min(80, len(data)))] = rng.choice([0, 255, rng.randrange(256)])
            try:
                read(bytes(damaged), identify(data).modality)
            except RequestError as error:
                refused.append(error.param)
    assert set(refused) == {"messages[2].content[1]"}
