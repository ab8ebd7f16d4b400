"""A picture's file as the pixels that a viewer would show."""

import contextlib
import io
import warnings
from typing import NamedTuple

from PIL import Image, ImageOps

from runtime.media.formats import PICTURES, Unusable, identify

# The operator's limit takes the place of Pillow's own.
Image.MAX_IMAGE_PIXELS = None
# Its remarks on a client's metadata would go to stderr, past the log.
warnings.filterwarnings("ignore", module="PIL")


class Pixels(NamedTuple):
    """`rgb` has three bytes for each pixel, row by row from the top."""

    width: int
    height: int
    rgb: bytes


def decode_picture(data: bytes, max_pixels: int) -> Pixels:
    """An animation gives its first frame. Raises Unusable."""
    name = identify(data).name
    try:
        image = _as_rgb(_upright(data, max_pixels))
        return Pixels(image.width, image.height, image.tobytes())
    except (Unusable, MemoryError):
        raise
    # Pillow's decoders raise errors of many types.
    except Exception as error:
        raise Unusable(f"is a {name} file that is damaged or cut short") from error


def _upright(data: bytes, max_pixels: int) -> Image.Image:
    # Only these decoders are tried: Pillow has dozens more, and one of them starts Ghostscript.
    image = Image.open(io.BytesIO(data), formats=[known.upper() for known in PICTURES])
    if image.width * image.height > max_pixels:
        size = f"{image.width} x {image.height}"
        raise Unusable(f"has {size} pixels; at most {max_pixels} are allowed by --max-image-pixels")
    image.load()
    # Viewers show a picture whose EXIF is damaged.
    with contextlib.suppress(Exception):
        ImageOps.exif_transpose(image, in_place=True)
    return image


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "I;16":
        # Converting would clip 16 bits to 8, which turns nearly every grey white.
        image = Image.frombytes("L", image.size, image.tobytes()[1::2])
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    # Dropping the alpha would show what it hides, which is mostly black, like the text on it.
    page, layer = Image.new("RGB", image.size, "white"), image if image.mode == "RGBA" else image.convert("RGBA")
    page.paste(layer, mask=layer)
    return page
