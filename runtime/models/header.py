"""What a GGUF says about itself, for a model that is not loaded.

The front cannot call libllama, and the gguf package takes many seconds to read a large vocabulary, which this skips.
"""

import contextlib
import functools
import math
import mmap
import re
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from runtime.errors import StartupError

_STRING, _ARRAY = 8, 9
_SCALARS = {kind: struct.Struct(f"<{code}") for kind, code in enumerate("BbHhIif?  Qqd") if code != " "}
_U32, _U64 = _SCALARS[4], _SCALARS[10]
# libllama knows a fill-in token by its spelling if no key names it.
_FILL_IN = re.compile("<\\|?(fim|code)[_-]prefix\\|?>|<｜fim▁begin｜>|<PRE>".encode())
# The types and architectures of adapters, control vectors, importance matrices, projectors and drafters.
_ACCESSORIES = {"adapter", "controlvector", "imatrix", "mmproj", "clip", "dflash", "eagle3", "gemma4-assistant"}


class Header(NamedTuple):
    """An array's value in `metadata` is None. `parameters` counts the weights in this file."""

    metadata: dict[str, Any]
    parameters: int
    fills_in: bool

    @property
    def architecture(self) -> str:
        return str(self.metadata.get("general.architecture", ""))

    def setting(self, key: str) -> Any:
        return self.metadata.get(f"{self.architecture}.{key}")


def read_header(path: Path) -> Header:
    try:
        stat = path.stat()
        return _read(path, stat.st_size, stat.st_mtime_ns)
    except OSError as error:
        raise StartupError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, KeyError, OverflowError, struct.error):
        raise StartupError(f"{path} is not a GGUF file, or is damaged") from None


@functools.lru_cache(1024)
def _read(path: Path, _size: int, _modified: int) -> Header:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        tensors, keys = _counts(data)
        metadata, fills_in = {}, False
        for _ in range(keys):
            key, start = _text(data), data.tell()
            metadata[key] = _value(data, _number(data, _U32))
            if key == "tokenizer.ggml.tokens":
                fills_in |= bool(_FILL_IN.search(data[start : data.tell()]))
            fills_in |= key in ("tokenizer.ggml.fim_pre_token_id", "tokenizer.ggml.prefix_token_id")
        return Header(metadata, sum(_weights(data) for _ in range(tensors)), fills_in)


def without_accessories(folder: Path, files: Iterable[str]) -> list[str]:
    """Leave out the files which say that they only go with a model. One that cannot be read stays, to fail aloud."""
    return [name for name in files if not _is_accessory(folder / name)]


def _is_accessory(path: Path) -> bool:
    """This runs at every rescan, so it reads only the texts at the file's start, where converters put these two."""
    texts = {}
    with contextlib.suppress(OSError, ValueError, struct.error):
        # Opening a named pipe would block.
        if not path.is_file():
            return False
        with path.open("rb") as file:
            for _ in range(_counts(file)[1]):
                key = _text(file)
                if _number(file, _U32) != _STRING:
                    break
                texts[key] = _text(file)
    return not _ACCESSORIES.isdisjoint(map(texts.get, ("general.type", "general.architecture")))


def _counts(data: mmap.mmap | BinaryIO) -> tuple[int, int]:
    """Read the start of a GGUF, and return how many tensors and keys it has."""
    if data.read(4) != b"GGUF" or _number(data, _U32) not in (2, 3):
        raise ValueError
    return _number(data, _U64), _number(data, _U64)


def _number(data: mmap.mmap | BinaryIO, form: struct.Struct) -> Any:
    return form.unpack(data.read(form.size))[0]


def _text(data: mmap.mmap | BinaryIO) -> str:
    if (length := _number(data, _U64)) > 1 << 24:
        raise ValueError
    return data.read(length).decode(errors="replace")


def _value(data: mmap.mmap, kind: int) -> Any:
    if kind != _ARRAY:
        return _text(data) if kind == _STRING else _number(data, _SCALARS[kind])
    kind, count, end = _number(data, _U32), _number(data, _U64), data.tell()
    if kind == _STRING:
        for _ in range(count):
            end += 8 + _U64.unpack_from(data, end)[0]
    else:
        end += count * _SCALARS[kind].size
    data.seek(end)
    return None


def _weights(data: mmap.mmap) -> int:
    """A tensor's entry is its name, its shape, and twelve bytes for its type and offset."""
    _text(data)
    if (dimensions := _number(data, _U32)) > 4:
        raise ValueError
    shape: list[int] = [_number(data, _U64) for _ in range(dimensions)]
    data.seek(data.tell() + 12)
    return math.prod(shape)
