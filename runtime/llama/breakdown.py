"""libllama's own account of the memory that a context and its model take on each device."""

import ctypes
import sys
from collections import defaultdict
from collections.abc import Iterator
from ctypes import c_bool, c_char_p, c_size_t, c_void_p

from runtime.llama.native import ggml, llama
from runtime.placement.plan import HOST, MemoryUsage

# The account is a std::map, and has no C interface. These are the words that hold a map's root, and a node's two
# children, in libc++ and in libstdc++. In both, a node's key and value follow four words.
_ROOT, _CHILDREN = (1, (0, 1)) if sys.platform == "darwin" else (2, (2, 3))
_ENTRY = 4


class StdMap(ctypes.Structure):
    _fields_ = (("words", c_size_t * (3 if sys.platform == "darwin" else 6)),)

    def entries(self, width: int) -> Iterator[list[int]]:
        """Each key with its value, as `width` words. The nodes, a few bytes for each device, are never freed."""
        nodes = [self.words[_ROOT]]
        while nodes:
            if address := nodes.pop():
                words = list((c_size_t * (_ENTRY + width)).from_address(address))
                nodes += [words[child] for child in _CHILDREN]
                yield words[_ENTRY:]


def usages_of(context: int) -> dict[str, MemoryUsage]:
    usages: dict[str, MemoryUsage] = defaultdict(MemoryUsage)
    account = llama("_Z26llama_get_memory_breakdownPK13llama_context", StdMap, c_void_p)(context)
    for buffer_type, weights, pool, compute in account.entries(4):
        place = _place(buffer_type)
        usages[place] = usages[place].plus(MemoryUsage(weights, pool, compute))
    return dict(usages)


def _place(buffer_type: int) -> str:
    """A GPU's pinned buffers are in RAM. The CPU's repacked weights do not count as "host", but its device is HOST."""
    if ggml("ggml_backend_buft_is_host", c_bool, c_void_p)(buffer_type):
        return HOST
    return device_name(ggml("ggml_backend_buft_get_device", c_void_p, c_void_p)(buffer_type))


def device_name(device: int | None) -> str:
    return str(ggml("ggml_backend_dev_name", c_char_p, c_void_p)(device).decode()) if device else HOST
