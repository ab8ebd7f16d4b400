"""What all of Ollama's requests to run a model have in common."""

import re
from datetime import UTC, datetime
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from api.dialects.base import note_ignored
from api.dialects.wire import Json
from runtime.errors import RequestError
from runtime.models.ollama.options import read_options

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_AMOUNT = rf"([0-9]+\.?[0-9]*|\.[0-9]+)({'|'.join(_UNITS)}|$)"
# Beyond this many seconds, a model is kept for good.
_LONGEST = 1e9
# PHP and Lua write an empty object as an empty list.
EmptyList = Annotated[list[Any], Meta(max_length=0)]


class CommonFields(Struct):
    model: str | None = None
    keep_alive: float | str | None = None
    options: Json | EmptyList = field(default_factory=dict)
    runner: str = ""

    def parameters(self) -> Json:
        if self.runner not in ("", "llamacpp", "ggml"):
            raise RequestError("`runner` is not supported: every model runs on llama.cpp", param="runner")
        options = read_options(dict(self.options))
        for name, reason in options.ignored.items():
            note_ignored(f"an option that {reason}", name)
        for name in options.limited:
            note_ignored("an option's value, in place of which it gets the nearest valid one", name)
        return options.parameters

    def idle_seconds(self) -> float | None:
        """`keep_alive`, which is negative for ever."""
        if self.keep_alive is None or self.keep_alive == "":
            return None
        seconds = _duration(self.keep_alive) if isinstance(self.keep_alive, str) else self.keep_alive
        return seconds if seconds < _LONGEST else -1


def _duration(text: str) -> float:
    """As Go writes it, such as 1h30m, or a number of seconds."""
    if len(text) > 64 or not (whole := re.fullmatch(rf"([-+]?)((?:{_AMOUNT})+)", text.strip())):
        message = f'`keep_alive` takes a number of seconds, or a duration such as "10m" or "1h30m", not {text[:64]!r}'
        raise RequestError(message, param="keep_alive")
    seconds = sum(float(amount) * _UNITS[unit or "s"] for amount, unit in re.findall(_AMOUNT, whole[2]))
    return -seconds if whole[1] == "-" else seconds


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def nanoseconds(seconds: float) -> int:
    return round(seconds * 1e9)
