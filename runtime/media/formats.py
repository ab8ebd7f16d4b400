"""What a file is, by its first bytes. Clients label files wrongly, and some routes have no label."""

import re
from typing import NamedTuple

from runtime.errors import RequestError
from runtime.request.media import Modality

PICTURES = ("PNG", "JPEG", "WebP", "GIF", "BMP")
AUDIO = ("WAV", "MP3", "FLAC", "Ogg")


class Unusable(Exception):
    """A file cannot be had or decoded. The message completes a sentence that names the file."""

    def at(self, part: str) -> RequestError:
        return RequestError(f"`{part}` {self}", param=part)


class Format(NamedTuple):
    name: str
    modality: Modality


_SIGNATURES = {
    "PNG": rb"\x89PNG",
    "JPEG": rb"\xff\xd8\xff",
    "WebP": rb"RIFF....WEBP",
    "GIF": rb"GIF8[79]a",
    "BMP": rb"BM",
    "WAV": rb"(?:RIFF|RIFX|RF64)....WAVE",
    "MP3": rb"ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
    "FLAC": rb"fLaC",
    "Ogg": rb"OggS",
    # The rest are known only so that a refusal can name them.
    "a PDF document": rb"%PDF",
    "a TIFF picture": rb"II\*\0|MM\0\*",
    "an AVIF picture": rb"....ftypavi[fs]",
    "a HEIC picture": rb"....ftyp(?:hei.|mif1)",
    "M4A audio": rb"....ftypM4A",
    "AAC audio": rb"\xff[\xf1\xf9]",
    "MP4 video or audio": rb"....ftyp",
    "WebM video or audio": rb"\x1aE\xdf\xa3",
    "a web page": rb"(?i)\s{0,64}<(?:!doctype )?html",
    "an SVG drawing": rb".{0,512}<svg",
}


def identify(data: bytes) -> Format:
    name = next((name for name, signature in _SIGNATURES.items() if re.match(signature, data, re.DOTALL)), "")
    if name in PICTURES or name in AUDIO:
        return Format(name, "image" if name in PICTURES else "audio")
    found = name or ("in no known format" if data else "empty")
    raise Unusable(f"is {found}; pictures can be {_either(PICTURES)}, and audio {_either(AUDIO)}")


def _either(names: tuple[str, ...]) -> str:
    return f"{', '.join(names[:-1])} or {names[-1]}"
