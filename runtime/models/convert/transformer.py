"""What the conversions of all architectures have in common."""

from dataclasses import replace
from typing import Annotated

import gguf
from gguf import GGUFWriter
from msgspec import Meta, Struct

from runtime.models.convert.checkpoint import SafetensorsModel, Tensor

Count = Annotated[int, Meta(gt=0, lt=1 << 31)]
Positive = Annotated[float, Meta(gt=0)]


class Config(Struct, kw_only=True):
    vocab_size: Count
    hidden_size: Count
    intermediate_size: Count
    num_hidden_layers: Count
    num_attention_heads: Count
    max_position_embeddings: Count


def write_dimensions(writer: GGUFWriter, config: Config) -> None:
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)


def with_gguf_names(
    checkpoint: SafetensorsModel, tensors: list[Tensor], arch: gguf.MODEL_ARCH, layers: int
) -> list[Tensor]:
    names = gguf.get_tensor_name_map(arch, layers)
    renamed = []
    for tensor in tensors:
        if (name := names.get_name(tensor.name, try_suffixes=(".weight", ".bias"))) is None:
            raise checkpoint.unsupported(f"the tensor {tensor.name}")
        renamed.append(replace(tensor, name=name))
    return renamed
