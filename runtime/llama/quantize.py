"""Quantise a GGUF with libllama."""

import ctypes
import os
from pathlib import Path

from runtime.errors import StartupError
from runtime.llama.native import initialise, lib, take_error

# The types that need no importance matrix.
QUANTS = (
    *("Q2_K", "Q3_K_S", "Q3_K_M", "Q3_K_L", "IQ4_XS", "IQ4_NL", "Q4_0", "Q4_1", "Q4_K_S", "Q4_K_M"),
    *("Q5_0", "Q5_1", "Q5_K_S", "Q5_K_M", "Q6_K", "Q8_0", "F16", "BF16", "F32"),
)


def file_type(quant: str) -> int:
    if (name := quant.upper()) not in QUANTS:
        raise StartupError(f"cannot quantise to {quant}; choose one of {', '.join(QUANTS)}")
    return int(lib.LLAMA_FTYPE_ALL_F32 if name == "F32" else getattr(lib, f"LLAMA_FTYPE_MOSTLY_{name}"))


def quantize(source: Path, target: Path, quant: str) -> None:
    initialise()
    params = lib.llama_model_quantize_default_params()
    params.ftype = file_type(quant)
    if lib.llama_model_quantize(os.fsencode(source), os.fsencode(target), ctypes.byref(params)):
        raise StartupError(f"cannot quantise to {quant}: {take_error()}")
