"""libllama's start-up and its log."""

import ctypes
import functools
import logging
from collections import deque
from typing import Any

import llama_cpp
import structlog

# The bindings' annotations mix ctypes classes with NewTypes that no real call satisfies, so they are not checked.
lib: Any = llama_cpp

_ERROR_LEVEL = 4
_errors: deque[str] = deque(maxlen=8)
_log = structlog.get_logger()


def _receive(level: int, text: bytes, _: object) -> None:
    line = text.decode(errors="replace").strip()
    if level == _ERROR_LEVEL:
        _errors.append(line)
    if len(line) > 1 and _log.is_enabled_for(logging.DEBUG):
        _log.debug("libllama", line=line)


_callback = lib.llama_log_callback(_receive)


@functools.cache
def initialise() -> None:
    lib.llama_log_set(_callback, ctypes.c_void_p())
    lib.llama_backend_init()


def take_error() -> str:
    """The first error that libllama logged since the last call: the later ones only pass it on."""
    first = _errors[0] if _errors else "libllama gave no reason"
    _errors.clear()
    function, colon, reason = first.partition(": ")
    return reason if colon and function.isidentifier() else first


def version() -> str:
    return str(lib.__version__)
