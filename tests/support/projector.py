"""Write a real projector, of some 100 kB, that turns a picture or a clip into the echo model's bytes.

    python -m tests.support.projector mmproj.gguf [phi4 | gemma3 | qwen2vl | idefics3]

`picture(text)` draws a bar code with one cell for each byte, and `clip(text)` is the same as sound. The echo model
recites those cells as it recites text, so a wrong, misplaced or confused picture shows as wrong text.

- phi4 takes any size and puts no tokens around a picture, so in a prompt `picture(text)` is just `text`.
- gemma3 is not causal, and takes exactly SIDE rows of SIDE bytes.
- qwen2vl goes with the echo model of that name. A picture whose rows are all the same takes a cell for each byte of
  each row, and is recited as one row: a position is not a cell.
- idefics3 cuts SIDE rows of twice SIDE bytes into two tiles and an overview. Its echo model needs TILING_WORDS.

Each of them also hears. `spelt` gives what the model recites for a file, with the tokens that libmtmd puts around it.
"""

import base64
import io
import sys
import wave

import gguf
import numpy as np
from PIL import Image

from tests.support.echo import WIDTH

CELL = 8
SIDE = 8
SAMPLE_RATE = 16_000
FRAMES = {
    "phi4": ("", ""),
    "gemma3": ("<start_of_image>", "<end_of_image>"),
    "qwen2vl": ("<|vision_start|>", "<|vision_end|>"),
    "audio": ("<|audio>", "<audio|>"),
}
TILING_WORDS = ("ĊĊ", "<fake_token_around_image>", "<global-img>")
_INNER = 16
_SAMPLES_A_BIT, _SAMPLES_A_CELL = 64, 640
# Far enough from zero that a GELU changes nothing.
_LINEAR = 20


def picture(*rows: str, format: str = "PNG") -> bytes:
    """Each byte is a square of CELL pixels, with a white stripe for each bit that is set."""
    bars = np.array([_bits(row) for row in rows]).repeat(CELL, axis=0) * 255
    file = io.BytesIO()
    Image.fromarray(bars).convert("RGB").save(file, format)
    return file.getvalue()


def clip(text: str) -> bytes:
    """A WAV file in which each byte takes 40 ms."""
    levels = np.pad(_bits(text).reshape(-1, 8), ((0, 0), (0, 2)), constant_values=1).astype(np.int16) * 2 - 1
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        sound.writeframes((levels.repeat(_SAMPLES_A_BIT) * 8000).astype("<i2").tobytes())
    return file.getvalue()


def spelt(text: str, kind: str = "phi4") -> str:
    before, after = FRAMES[kind]
    return before + text + after


def encoded(file: bytes) -> str:
    return base64.b64encode(file).decode()


def data_url(file: bytes, media_type: str = "image/png") -> str:
    return f"data:{media_type};base64,{encoded(file)}"


def _bits(text: str):
    return np.unpackbits(np.frombuffer(text.encode(), np.uint8), bitorder="little")


def _vision(kind: str, width: int) -> dict:
    """The patches' convolution reads the bits, and the projection puts them where the echo model has its."""
    # Two kinds make a cell from four patches, of which the upper two hold half the bits each.
    patch = CELL // 2 if kind in ("qwen2vl", "idefics3") else CELL
    halves = np.zeros((_INNER, 4 * _INNER))
    halves[:4, :4] = halves[4:8, _INNER : _INNER + 4] = np.eye(4)
    halves[8, 8] = 1
    stripes = np.zeros((_INNER, 3, patch, patch))
    for bit in range(patch):
        stripes[bit, :, :, bit] = 1 / (3 * patch)
    place = np.eye(width, _INNER)
    place[8:] = 0
    constant = np.eye(width)[8]
    square = {
        "v.patch_embd.weight": stripes,
        "v.patch_embd.bias": np.eye(_INNER)[8],
        "v.position_embd.weight": np.zeros(((SIDE * CELL // patch) ** 2, _INNER)),
    }
    if kind == "idefics3":
        # The overview is a blur. A layer norm gives its cells the usual length, or they would draw all the attention.
        stripes[4:8] = -stripes[:4]
        norm = {"v.post_ln.weight": np.full(_INNER, 0.5**0.5), "v.post_ln.bias": square.pop("v.patch_embd.bias")}
        return square | norm | {"mm.model.fc.weight": np.eye(width, _INNER) @ halves}
    if kind == "gemma3":
        return square | {
            "mm.soft_emb_norm.weight": np.full(_INNER, (9 / _INNER) ** 0.5),
            "mm.input_projection.weight": np.eye(_INNER, width),
        }
    tensors = {
        "v.patch_embd.weight": stripes,
        "mm.0.bias": np.full(_INNER, _LINEAR),
        "mm.2.weight": place,
        "mm.2.bias": constant - _LINEAR * place.sum(axis=1),
    }
    if kind == "phi4":
        return tensors | {"v.position_embd.weight": np.zeros((4, _INNER)), "mm.0.weight": np.eye(_INNER)}
    # Its graph must have a layer, which here adds nothing.
    for name in ("attn_q", "attn_k", "attn_v", "attn_out", "ffn_up", "ffn_down"):
        tensors |= {f"v.blk.0.{name}.weight": np.zeros((_INNER, _INNER)), f"v.blk.0.{name}.bias": np.zeros(_INNER)}
    return tensors | {"v.patch_embd.weight.1": 0 * stripes, "mm.0.weight": halves}


def _audio(width: int) -> dict:
    projection = np.zeros((width, _SAMPLES_A_CELL))
    for bit in range(9):
        projection[bit, bit * _SAMPLES_A_BIT : (bit + 1) * _SAMPLES_A_BIT] = 1 / _SAMPLES_A_BIT
    return {"mm.a.input_projection.weight": projection}


def write(path: str, kind: str = "phi4", *, sees: bool = True, hears: bool = True, width: int = WIDTH) -> None:
    """With another `width` it is the projector of another model."""
    writer = gguf.GGUFWriter(path, "clip")
    tensors = {}
    vision = "qwen2vl_merger" if kind == "qwen2vl" else kind
    for modality, present, projector in (("vision", sees, vision), ("audio", hears, "gemma4ua")):
        writer.add_bool(f"clip.has_{modality}_encoder", present)
        writer.add_string(f"clip.{modality}.projector_type", projector)
        writer.add_float32(f"clip.{modality}.attention.layer_norm_epsilon", 1e-6)
        sizes = {"embedding_length": _INNER, "feed_forward_length": _INNER, "projection_dim": width}
        for name, value in (
            sizes | {"block_count": int(projector == "qwen2vl_merger"), "attention.head_count": 1}
        ).items():
            writer.add_uint32(f"clip.{modality}.{name}", value)
    if sees:
        tensors |= _vision(kind, width)
        sizes = {"image_size": SIDE * CELL, "patch_size": tensors["v.patch_embd.weight"].shape[-1]}
        sizes |= {"image_min_pixels": CELL**2, "image_max_pixels": 2048 * CELL**2}
        sizes |= {"preproc_image_size": 2 * SIDE * CELL, "projector.scale_factor": CELL // sizes["patch_size"]}
        for name, value in sizes.items():
            writer.add_uint32(f"clip.vision.{name}", value)
        writer.add_array("clip.vision.image_mean", [0.5] * 3)
        writer.add_array("clip.vision.image_std", [0.5] * 3)
    if hears:
        tensors |= _audio(width)
        writer.add_uint32("clip.audio.num_mel_bins", _SAMPLES_A_CELL)
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    write(*sys.argv[1:])
