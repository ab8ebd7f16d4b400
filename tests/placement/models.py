"""Models of the llama architecture, dense or with experts, in any size."""

from typing import NamedTuple

import gguf
import numpy as np

from tests.support.echo import CHATML, SPECIAL, byte_tokens


class Sizes(NamedTuple):
    blocks: int
    width: int
    heads: int
    kv_heads: int
    head: int
    feed_forward: int
    longest: int
    vocabulary: int = 256 + 1 + len(SPECIAL)
    experts: int = 0
    experts_used: int = 2

    def tensors(self):
        queries, keys = self.heads * self.head, self.kv_heads * self.head
        many, suffix = ((self.experts,), "_exps") if self.experts else ((), "")
        layer = {
            "attn_norm": (self.width,), "attn_q": (queries, self.width), "attn_k": (keys, self.width),
            "attn_v": (keys, self.width), "attn_output": (self.width, queries), "ffn_norm": (self.width,),
            f"ffn_gate{suffix}": (*many, self.feed_forward, self.width),
            f"ffn_up{suffix}": (*many, self.feed_forward, self.width),
            f"ffn_down{suffix}": (*many, self.width, self.feed_forward),
        } | ({"ffn_gate_inp": (self.experts, self.width)} if self.experts else {})  # fmt: skip
        rest = dict.fromkeys(("token_embd", "output"), (self.vocabulary, self.width)) | {"output_norm": (self.width,)}
        shapes = {f"blk.{i}.{name}": shape for i in range(self.blocks) for name, shape in layer.items()} | rest
        return {f"{name}.weight": shape for name, shape in shapes.items()}


# 39 MiB, of which the experts are 36.
SMALL_MOE = Sizes(blocks=6, width=256, heads=4, kv_heads=1, head=64, feed_forward=256, longest=2048, experts=16)
SMALL_DENSE = SMALL_MOE._replace(feed_forward=2048, experts=0)


def write_random(path, sizes):
    writer, random = _described(path, sizes), np.random.default_rng(0)
    for name, shape in sizes.tensors().items():
        values = random.standard_normal(shape, np.float32) * (2 / shape[-1] ** 0.5)
        if name == "output.weight":  # so that it writes printable ASCII, and never ends
            values[:33] = values[127:] = 0
        writer.add_tensor(name, np.ones(shape, np.float32) if len(shape) == 1 else values.astype(np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_hollow(path, sizes):
    """Q4_K weights that are a hole in the file, so that a model of 60 GB takes no room on the disk."""
    writer, total = _described(path, sizes), 0
    for name, shape in sizes.tensors().items():
        kind = (
            gguf.GGMLQuantizationType.F32 if len(shape) == 1 or "gate_inp" in name else gguf.GGMLQuantizationType.Q4_K
        )
        in_bytes = gguf.quant_shape_to_byte_shape(shape, kind)
        writer.add_tensor_info(name, in_bytes, np.dtype(np.uint8), size := int(np.prod(in_bytes)), kind)
        total += size + writer.data_alignment
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with open(path, "ab") as file:
        file.truncate(file.tell() + total)
    return path


def _described(path, sizes):
    tokens = byte_tokens()
    merge = tokens[:2]
    tokens += ["".join(merge), *(f"word{i}" for i in range(sizes.vocabulary - 257 - len(SPECIAL))), *SPECIAL]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(sizes.longest)
    writer.add_embedding_length(sizes.width)
    writer.add_feed_forward_length(sizes.feed_forward)
    writer.add_block_count(sizes.blocks)
    writer.add_head_count(sizes.heads)
    writer.add_head_count_kv(sizes.kv_heads)
    writer.add_key_length(sizes.head)
    writer.add_value_length(sizes.head)
    writer.add_layer_norm_rms_eps(1e-6)
    if sizes.experts:
        writer.add_expert_count(sizes.experts)
        writer.add_expert_used_count(sizes.experts_used)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if t in SPECIAL else gguf.TokenType.NORMAL for t in tokens])
    writer.add_token_merges([" ".join(merge)])
    writer.add_bos_token_id(len(tokens) - 2)
    writer.add_eos_token_id(len(tokens) - 1)
    writer.add_chat_template(CHATML)
    return writer
