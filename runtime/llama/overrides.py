"""Overrides of a model's metadata, as libllama takes them."""

from typing import Any

from runtime.llama.native import lib
from runtime.settings.overrides import Overrides

_FIELDS = {
    bool: (lib.LLAMA_KV_OVERRIDE_TYPE_BOOL, "val_bool"),
    int: (lib.LLAMA_KV_OVERRIDE_TYPE_INT, "val_i64"),
    float: (lib.LLAMA_KV_OVERRIDE_TYPE_FLOAT, "val_f64"),
    str: (lib.LLAMA_KV_OVERRIDE_TYPE_STR, "val_str"),
}


def kv_overrides(overrides: Overrides) -> Any:
    """An array that an empty key ends."""
    array = (lib.llama_model_kv_override * (len(overrides) + 1))()
    for entry, (key, value) in zip(array, overrides.items(), strict=False):
        entry.tag, field = _FIELDS[type(value)]
        entry.key = key.encode()
        setattr(entry.value, field, value.encode() if isinstance(value, str) else value)
    return array
