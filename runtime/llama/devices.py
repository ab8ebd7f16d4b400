"""The accelerators that libllama was built for and found."""

import ctypes
import functools
from typing import Any, NamedTuple

from runtime.errors import StartupError
from runtime.llama.native import initialise

_GPU_TYPES = (1, 2)  # discrete and integrated, in ggml_backend_dev_type
_SIZE = ctypes.POINTER(ctypes.c_size_t)


class Device(NamedTuple):
    pointer: int
    name: str
    description: str

    def free_bytes(self) -> int:
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        _function("memory", None, ctypes.c_void_p, _SIZE, _SIZE)(self.pointer, free, total)
        return free.value


def select_devices(names: tuple[str, ...] | None) -> list[Device]:
    """The GPUs with these names, or all of them."""
    found = {device.name: device for device in _gpus()}
    if names is None:
        return list(found.values())
    names = tuple(name for name in names if name != "none")
    for name in names:
        if name not in found:
            raise StartupError(f"--device: there is no device {name}; this build has {', '.join(found) or 'no GPU'}")
    return [found[name] for name in names]


@functools.cache
def _gpus() -> list[Device]:
    initialise()
    get = _function("get", ctypes.c_void_p, ctypes.c_size_t)
    kind = _function("type", ctypes.c_int, ctypes.c_void_p)
    name, description = (_function(text, ctypes.c_char_p, ctypes.c_void_p) for text in ("name", "description"))
    pointers = map(get, range(_function("count", ctypes.c_size_t)()))
    return [Device(p, name(p).decode(), description(p).decode()) for p in pointers if kind(p) in _GPU_TYPES]


def _function(name: str, result: Any, *arguments: Any) -> Any:
    """llama-cpp-python binds none of ggml's device functions, which are spread over two libraries."""
    from llama_cpp._ctypes_extensions import load_shared_library
    from llama_cpp._ggml import libggml, libggml_base_path

    symbol = f"ggml_backend_dev_{name}"
    library = libggml if hasattr(libggml, symbol) else load_shared_library("ggml-base", libggml_base_path)
    return ctypes.CFUNCTYPE(result, *arguments)((symbol, library))
