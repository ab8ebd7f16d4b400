"""A model and an adapter in place of those that llama-server's LoRA tests download.

Those tests know a scale by the words that it brings out. This model says one phrase over and over: the one whose scale
is nearest to the adapter's.
"""

from pathlib import Path

import numpy as np

from tests.adapters.files import write_lora
from tests.support import echo

PHRASES = {0.0: " happy girl", 0.3: " special", 0.7: " far", 1.0: " love"}
# The echo model's residual stream is constant here.
CONSTANT = 8
GAIN = 200


def write(folder: Path) -> tuple[Path, Path]:
    """At scale s, the logit of the phrase for scale t is a multiple of 1 - t² + 2st, which is largest where t is s."""
    first = len(echo.byte_tokens()) + 1
    n_tokens, rows = first + len(PHRASES) + len(echo.SPECIAL), slice(first, first + len(PHRASES))
    scales = np.array(list(PHRASES))
    output, a, b = np.zeros((n_tokens, echo.WIDTH), np.float32), np.zeros((1, echo.WIDTH)), np.zeros((n_tokens, 1))
    output[rows, CONSTANT], a[0, CONSTANT], b[rows, 0] = GAIN * (1 - scales**2), 1, GAIN * 2 * scales
    words = [phrase.replace(" ", echo.byte_tokens()[ord(" ")]) for phrase in PHRASES.values()]
    model = folder / "phrases.gguf"
    echo.write(str(model), words=words, tensors=echo.weights("llama", n_tokens) | {"output.weight": output})
    return model, write_lora(folder / "phrases-lora.gguf", "llama", {"output": (a, b)})
