"""A model's files, read by ggml without their weights."""

import contextlib
import ctypes
import os
import re
from collections.abc import Iterator
from ctypes import c_bool, c_char_p, c_int64, c_void_p
from pathlib import Path

from runtime.llama.native import ggml, initialise


class _Params(ctypes.Structure):
    _fields_ = (("no_alloc", c_bool), ("tensors", c_void_p))


def parts(model: Path) -> list[Path]:
    if split := re.fullmatch(r"(.*)-\d{5}-of-(\d{5})\.gguf", model.name):
        return [model.with_name(f"{split[1]}-{i + 1:05}-of-{split[2]}.gguf") for i in range(int(split[2]))]
    return [model]


@contextlib.contextmanager
def opened(path: Path) -> Iterator[int | None]:
    """None if the file is damaged. Loading it will say how."""
    initialise()
    file = ggml("gguf_init_from_file", c_void_p, c_char_p, _Params)(os.fsencode(path), _Params(True))
    try:
        yield file
    finally:
        ggml("gguf_free", None, c_void_p)(file)


def has_tensor(model: Path, name: str) -> bool:
    for part in reversed(parts(model)):
        with opened(part) as file:
            if file and ggml("gguf_find_tensor", c_int64, c_void_p, c_char_p)(file, name.encode()) >= 0:
                return True
    return False
