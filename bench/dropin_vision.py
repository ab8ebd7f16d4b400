"""A model, a projector and pictures in place of those that llama-server's vision tests download.

Those tests know a picture by the word that it brings out: their model calls a truck a cat, and a cat a frog. This one
says "cat" after a black picture and "frog" after a white one, which stand in for those two.
"""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from tests.support import echo, projector

COLOURS = {"11_truck.png": "black", "91_cat.png": "white"}
# In the echo model's residual stream: a constant, and the highest bit of the tokens that it attends to.
CONSTANT, HIGH_BIT = 8, 23
GAIN, THRESHOLD = 100, 0.9


def write(folder: Path) -> tuple[Path, Path]:
    """The model attends to all tokens alike, and only a white picture's have their highest bit set."""
    first = len(echo.byte_tokens()) + 1
    tensors = echo.weights("gemma3", first + 2 + len(echo.SPECIAL))
    tensors["blk.0.attn_q.weight"][:] = tensors["output.weight"][:] = 0
    tensors["output.weight"][first : first + 2, [CONSTANT, HIGH_BIT]] = GAIN * np.outer([-1, 1], [THRESHOLD, 1])
    model, mmproj = folder / "animals.gguf", folder / "animals-mmproj.gguf"
    echo.write(str(model), "gemma3", words=["cat", "frog"], tensors=tensors)
    projector.write(str(mmproj), "gemma3", hears=False)
    return model, mmproj


def files() -> dict[str, bytes]:
    """By their paths on a site. Its front page is no picture."""
    found = {"/": b"<html>"}
    for name, colour in COLOURS.items():
        Image.new("RGB", (32, 32), colour).save(file := io.BytesIO(), "PNG")
        found[f"/{name}"] = file.getvalue()
    return found
