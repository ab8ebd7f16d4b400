"""Models with the shapes of real ones and random weights. They cost what the real ones do, and say nonsense."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np

from tests.support.echo import CHATML

VOCABULARY = "models/ggml-vocab-qwen2.gguf"
Q4_K = gguf.GGMLQuantizationType.Q4_K
BLOCK_WEIGHTS, BLOCK_BYTES = gguf.GGML_QUANT_SIZES[Q4_K]
# The spread of the logits: wide enough that a token which is kept at zero is never sampled.
LOGIT_SPREAD = 4.0
# The models say only words among the first so many tokens. The paced device skips the rest of the output layer.
COMMON_TOKENS = 2048


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    heads: int
    kv_heads: int
    feed_forward: int  # of one expert, if there are experts
    experts: int = 0
    experts_used: int = 0
    head_width: int = 128


# Qwen3-8B and Qwen3-30B-A3B.
REAL = {"dense": Shape(36, 4096, 32, 8, 12288), "moe": Shape(48, 2048, 32, 4, 768, experts=128, experts_used=8)}
SMALL = {"dense": Shape(2, 256, 2, 1, 512), "moe": Shape(2, 256, 2, 1, 256, experts=8, experts_used=2)}


def tensor_shapes(shape: Shape, n_tokens: int) -> Iterator[tuple[str, tuple[int, ...]]]:
    width, inner, stack = shape.width, shape.feed_forward, (shape.experts,) * bool(shape.experts)
    head, suffix = shape.head_width, "_exps" * bool(shape.experts)
    queries, keys = shape.heads * head, shape.kv_heads * head
    layer = {"attn_norm": (width,), "attn_q_norm": (head,), "attn_k_norm": (head,), "ffn_norm": (width,)}
    layer |= {"attn_q": (queries, width), "attn_k": (keys, width), "attn_v": (keys, width)}
    layer |= {"attn_output": (width, queries), f"ffn_down{suffix}": (*stack, width, inner)}
    layer |= {f"ffn_gate{suffix}": (*stack, inner, width), f"ffn_up{suffix}": (*stack, inner, width)}
    if shape.experts:
        layer["ffn_gate_inp"] = (shape.experts, width)
    yield from {"token_embd": (n_tokens, width), "output_norm": (width,), "output": (n_tokens, width)}.items()
    yield from ((f"blk.{index}.{name}", size) for index in range(shape.layers) for name, size in layer.items())


def random_q4_k(rng: np.random.Generator, size: tuple[int, ...], spread: float) -> np.ndarray:
    """Quantised blocks written directly, which is far faster than quantising. The weights' mean is 0."""
    count = math.prod(size) // BLOCK_WEIGHTS
    blocks = rng.bit_generator.random_raw(count * BLOCK_BYTES // 8).view(np.uint8).reshape(count, BLOCK_BYTES)
    step = spread / np.arange(16).std()
    # A block starts with its step and its offset, and then sixteen packed multipliers of them, which are all 1 here.
    blocks[:, :16] = [*np.array([step, 7.5 * step], np.float16).tobytes(), *[0x01] * 8, *[0x11] * 4]
    return blocks.reshape(*size[:-1], -1)


def _quantised(name: str, size: tuple[int, ...]) -> bool:
    return len(size) > 1 and size[-1] % BLOCK_WEIGHTS == 0 and not name.endswith("ffn_gate_inp")


def _weights(rng: np.random.Generator, name: str, size: tuple[int, ...], tokens: list[str]) -> np.ndarray:
    if len(size) == 1:
        return np.ones(size, np.float32)
    keep_scale = size[-1] ** -0.5
    # Each token outweighs what the layers add to it, so that tokens go to different experts, as in a real model.
    spread = {"token_embd": 4.0, "output": LOGIT_SPREAD * keep_scale}.get(name, keep_scale)
    if _quantised(name, size):
        weights = random_q4_k(rng, size, spread)
    else:
        weights = rng.normal(0, spread, size).astype(np.float32)
    if name == "output":
        # Only whole words are said, so that no server holds back or refuses half a character.
        weights[[not re.fullmatch("Ġ[a-z]+", token) for token in tokens]] = 0
        weights[COMMON_TOKENS:] = 0
    return weights


def write(path: Path, shape: Shape, vocabulary: gguf.GGUFReader) -> None:
    writer = gguf.GGUFWriter(path, "qwen3moe" if shape.experts else "qwen3")
    writer.add_name(f"random {path.stem}")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_K_S)
    writer.add_context_length(131_072)
    writer.add_block_count(shape.layers)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.feed_forward * max(shape.experts_used, 1))
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_key_length(shape.head_width)
    writer.add_value_length(shape.head_width)
    writer.add_rope_freq_base(1e6)
    writer.add_layer_norm_rms_eps(1e-6)
    if shape.experts:
        writer.add_expert_count(shape.experts)
        writer.add_expert_used_count(shape.experts_used)
        writer.add_expert_feed_forward_length(shape.feed_forward)
    for key, field in vocabulary.fields.items():
        if key.startswith("tokenizer.ggml."):
            writer.add_key_value(key, field.contents(), *field.types)
    writer.add_chat_template(CHATML)

    tokens = vocabulary.fields["tokenizer.ggml.tokens"].contents()
    sizes = dict(tensor_shapes(shape, len(tokens)))
    for name, size in sizes.items():
        kind = Q4_K if _quantised(name, size) else gguf.GGMLQuantizationType.F32
        n_bytes = math.prod(gguf.quant_shape_to_byte_shape(size, kind))
        writer.add_tensor_info(f"{name}.weight", size, np.dtype(np.float32), n_bytes, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    rng = np.random.default_rng(0)
    for name, size in sizes.items():
        writer.write_tensor_data(_weights(rng, name, size, tokens))
    writer.close()
