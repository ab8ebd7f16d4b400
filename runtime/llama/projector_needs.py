"""What a projector asks of the machine and of the engine, found without loading its weights."""

import ctypes
import os
from collections import Counter
from typing import NamedTuple

from runtime.llama.breakdown import StdMap, device_name
from runtime.llama.devices import Device
from runtime.llama.mtmd import context_params, mtmd
from runtime.llama.native import initialise, log_callback
from runtime.settings.schema import ModelSettings

# libmtmd gives no bound for pictures of a fixed size. Of those only Gemma 3's are not causal.
_FIXED_PICTURE = 256


class _MemoryUsage(ctypes.Structure):
    _fields_ = (("by_device", StdMap), ("image_tokens", ctypes.c_int), ("non_causal", ctypes.c_bool))


class ProjectorNeeds(NamedTuple):
    """`memory` is bytes by device. `batch` holds a picture whose tokens must all see each other, or is 0."""

    memory: dict[str, int]
    batch: int


def projector_needs(settings: ModelSettings, device: Device | None) -> ProjectorNeeds:
    """A projector that cannot be loaded needs nothing; the encoder says what is wrong with it."""
    initialise()
    mtmd.mtmd_log_set(log_callback, None)
    params = context_params(settings.media, device, 1, settings.engine.flash_attn)
    signature = ctypes.CFUNCTYPE(_MemoryUsage, ctypes.c_char_p, type(params))
    measure = signature(("_Z21mtmd_get_memory_usagePKc19mtmd_context_params", mtmd._libmtmd))
    usage = measure(os.fsencode(settings.media.mmproj or ""), params)
    memory: Counter[str] = Counter()
    for pointer, size in usage.by_device.entries(2):
        memory[device_name(pointer)] += size
    picture = usage.image_tokens if usage.image_tokens > 0 else _FIXED_PICTURE
    return ProjectorNeeds(memory, picture if usage.non_causal else 0)
