"""--override-kv: values that stand in for a GGUF's metadata."""

import csv
import math
from collections.abc import Callable

from runtime.settings.values import NAME, SWITCH, TEXT, ValueKind

Overrides = dict[str, bool | int | float | str]

# libllama's fields hold 128 bytes, the last of them a zero.
_LONGEST = 127


def _integer(text: str) -> int:
    if not -(2**63) <= (value := int(text)) < 2**63:
        raise ValueError
    return value


def _finite(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError
    return value


def _short(text: str) -> str:
    if len(text.encode()) > _LONGEST or "\0" in text:
        raise ValueError
    return text


_TYPES: dict[str, Callable[[str], bool | int | float | str]] = {
    "int": _integer,
    "float": _finite,
    "bool": SWITCH.read,
    "str": _short,
}


def _read(raw: object) -> Overrides:
    try:
        entries = raw if isinstance(raw, list) else next(csv.reader([NAME.read(raw)], skipinitialspace=True))
    except csv.Error:
        raise ValueError from None
    overrides = {}
    for entry in entries:
        key, _, rest = TEXT.read(entry).partition("=")
        kind, colon, value = rest.partition(":")
        if kind not in _TYPES or not colon:
            raise ValueError
        overrides[_short(NAME.read(key))] = _TYPES[kind](value)
    return overrides


OVERRIDES = ValueKind(
    "KEY=TYPE:VALUE,...",
    f"KEY=TYPE:VALUE, where TYPE is int, float, bool or str, and a key or text has at most {_LONGEST} bytes",
    _read,
)
