"""Adapters and control vectors for the echo model, whose effect on its reply is exact."""

import gguf
import numpy as np

from tests.support.echo import END, WIDTH

CASE, LOWEST = 5, 0


def write_gguf(path, arch, tensors, **metadata):
    writer = gguf.GGUFWriter(path, arch)
    for key, value in metadata.items():
        name = key.replace("__", ".")
        if isinstance(value, list):
            writer.add_key_value(name, value, gguf.GGUFValueType.ARRAY, gguf.GGUFValueType.UINT32)
        else:
            writer.add_string(name, value)
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_lora(path, arch, pairs, **metadata):
    tensors = {}
    for name, (a, b) in pairs.items():
        tensors |= {f"{name}.weight.lora_a": a, f"{name}.weight.lora_b": b}
    return write_gguf(path, arch, tensors, general__type="adapter", adapter__type="lora", **metadata)


def write_flip(path, arch="llama", bit=CASE, **metadata):
    """An adapter that flips one bit of every byte said, at any scale above a half.

    It changes the cached values, so a cell that was made under another set of adapters shows as wrong text.
    """
    layer, source = (1, 24) if arch == "lfm2" else (0, 0)
    a, b = np.zeros((1, WIDTH)), np.zeros((WIDTH, 1))
    a[0, source + bit], b[bit, 0] = 1, -2
    return write_lora(path, arch, {f"blk.{layer}.attn_v": (a, b)}, **metadata)


def write_lower_case(path, layer=1, width=WIDTH):
    """A vector for the two-layer echo models. It makes every letter lower case, and upper case at a scale of -1."""
    direction = np.zeros(width)
    direction[16 + CASE] = 2
    return write_gguf(path, "controlvector", {f"direction.{layer}": direction})


def flipped(text, *bits):
    mask = sum(1 << bit for bit in bits)
    return "".join(chr(ord(char) ^ mask) for char in text)


def swapped(script):
    """What to put in a cue so that the adapter for CASE says this ASCII `script`, and stops."""
    return flipped(script + END, CASE)


def lora(scales):
    return [{"id": id, "scale": scale} for id, scale in scales.items()]
