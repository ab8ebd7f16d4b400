"""Tiny llama checkpoints with seeded weights, laid out as transformers saves them."""

import json

import numpy as np

from tests.support.echo import byte_tokens

CONFIG = {
    "model_type": "llama",
    "vocab_size": 256,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 256,
    "rope_theta": 1000.0,
}
TOKENIZER = {
    "model": {"type": "BPE", "vocab": {text: token for token, text in enumerate(byte_tokens())}, "merges": ["a b"]},
    "pre_tokenizer": {"type": "ByteLevel"},
}
LAYER = {
    "input_layernorm": (64,),
    "self_attn.q_proj": (128, 64),
    "self_attn.k_proj": (64, 64),
    "self_attn.v_proj": (64, 64),
    "self_attn.o_proj": (64, 128),
    "post_attention_layernorm": (64,),
    "mlp.gate_proj": (96, 64),
    "mlp.up_proj": (96, 64),
    "mlp.down_proj": (64, 96),
}
ENCODINGS = {
    "F32": lambda values: values,
    "F16": lambda values: values.astype(np.float16),
    "BF16": lambda values: (values.view(np.uint32) >> 16).astype(np.uint16),
}


def weights():
    """Small multiples of a power of two, so that every precision holds the same numbers."""
    shapes = {f"model.layers.{layer}.{name}": shape for layer in range(2) for name, shape in LAYER.items()}
    shapes |= {"model.embed_tokens": (256, 64), "model.norm": (64,), "lm_head": (256, 64)}
    # Unlike numpy's newer generators, RandomState promises the same numbers in every release.
    random = np.random.RandomState(0)
    return {
        f"{name}.weight": (random.randint(-8, 9, shape) / 32 + (len(shape) == 1)).astype(np.float32)
        for name, shape in shapes.items()
    }


def safetensors(tensors, dtype):
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, values in tensors.items():
        raw = ENCODINGS[dtype](values).tobytes()
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": [len(data), len(data) + len(raw)]}
        data += raw
    encoded = json.dumps(header).encode()
    return len(encoded).to_bytes(8, "little") + encoded + data


def checkpoint(*, dtype="F32", shards=1, tokenizer=TOKENIZER, **config):
    """The files of a checkpoint, by name."""
    files = {"config.json": json.dumps(CONFIG | config).encode(), "tokenizer.json": json.dumps(tokenizer).encode()}
    tensors = weights()
    if shards == 1:
        return files | {"model.safetensors": safetensors(tensors, dtype)}
    homes = {name: f"model-{1 + i % shards:05}-of-{shards:05}.safetensors" for i, name in enumerate(tensors)}
    for shard in set(homes.values()):
        files[shard] = safetensors({name: tensors[name] for name in tensors if homes[name] == shard}, dtype)
    return files | {"model.safetensors.index.json": json.dumps({"metadata": {}, "weight_map": homes}).encode()}


def save(files, folder):
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder
