"""Write a model of random weights in the shape of stories260K, which llama-server's tests download.

Its vocabulary is 512 of Llama's commonest tokens, so prompts take about as many tokens as those tests expect. It
babbles printable text and never stops by itself.
"""

import string
from pathlib import Path

import gguf
import numpy as np

from runtime.llama.vocabulary import Vocabulary
from tests.support.upstream import llama_cpp_source

WIDTH = 64
LAYERS = 2
N_TOKENS = 512
LETTERS = "▁.,!?'" + string.ascii_letters
INFILL = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]


def write(path: Path, *, infill: bool = False) -> None:
    tokens, scores, types = _vocabulary()
    if infill:
        tokens, scores, types = tokens + INFILL, scores + [0.0] * 3, types + [gguf.TokenType.CONTROL] * 3
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(2048)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(LAYERS)
    writer.add_head_count(2)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_scores(scores)
    writer.add_token_types(types)
    for name, tensor in _weights(np.array(types) == gguf.TokenType.NORMAL).items():
        writer.add_tensor(f"{name}.weight", tensor.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _vocabulary() -> tuple[list[str], list[float], list[int]]:
    """Llama keeps its single letters at the far end, and no longer piece can be formed without them."""
    llama = Vocabulary.load(llama_cpp_source() / "models/ggml-vocab-llama-spm.gguf")
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    types = [gguf.TokenType.UNKNOWN, *[gguf.TokenType.CONTROL] * 2, *[gguf.TokenType.BYTE] * 256]
    merged = range(len(tokens), N_TOKENS - len(LETTERS))
    tokens += [*(llama.piece(token).decode().replace(" ", "▁") for token in merged), *LETTERS]
    types += [gguf.TokenType.NORMAL] * (N_TOKENS - len(types))
    return tokens, [-float(rank) for rank in range(N_TOKENS)], types


def _weights(printable: np.ndarray) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    embedding, output = rng.normal(size=(2, len(printable), WIDTH))
    # The first dimension is a constant, by which the output holds down bytes and control tokens.
    embedding[:, 0], output[:, 0] = 4, np.where(printable, 0, -15)
    weights = {"token_embd": embedding, "output": output / 3, "output_norm": np.ones(WIDTH)}
    for layer in range(LAYERS):
        weights |= {f"blk.{layer}.{name}_norm": np.ones(WIDTH) for name in ("attn", "ffn")}
        for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
            matrix = weights[f"blk.{layer}.{name}"] = rng.normal(size=(WIDTH, WIDTH)) / WIDTH**0.5
            matrix[0] = 0
    return weights
