"""Give a tiny model a head for multi-token prediction: a copy of its last layer, and random weights before that."""

import gguf
import numpy as np

# What a head has beside that layer, by the shape in units of the model's width.
_OWN = {"eh_proj": (1, 2), "enorm": (1,), "hnorm": (1,), "shared_head_norm": (1,)}


def add_head(source, target):
    reader = gguf.GGUFReader(source)
    arch = reader.fields["general.architecture"].contents()
    layers, width = (reader.fields[f"{arch}.{key}"].contents() for key in ("block_count", "embedding_length"))
    changed = {f"{arch}.block_count": layers + 1, f"{arch}.nextn_predict_layers": 1}
    writer = gguf.GGUFWriter(target, arch)
    for key, field in reader.fields.items():
        value = changed.get(key, field.contents())
        if isinstance(value, list) and len(value) == layers and not key.endswith("sections"):
            value = [*value, value[-1]]
        if not key.startswith(("GGUF.", "general.architecture")) and value != []:
            writer.add_key_value(key, value, field.types[0], field.types[-1] if len(field.types) > 1 else None)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
        if tensor.name.startswith(last := f"blk.{layers - 1}.") and not tensor.name.endswith("scale"):
            writer.add_tensor(tensor.name.replace(last, f"blk.{layers}."), tensor.data, raw_dtype=tensor.tensor_type)
    rng = np.random.default_rng(0)
    for name, shape in _OWN.items():
        weights = rng.normal(0, 0.1, [width * size for size in shape]).astype(np.float32)
        writer.add_tensor(f"blk.{layers}.nextn.{name}.weight", weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
