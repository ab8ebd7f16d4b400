"""The settings of adapters and control vectors."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Struct

from runtime.request.params import MAX_ADAPTER_SCALE
from runtime.settings.flag import Flag
from runtime.settings.values import PATH, ValueKind, listed, whole

_SCALED = re.compile(r"(.*):\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)", re.IGNORECASE)
_NAMED = re.compile(r"([\w.-]+)=(.+)")


class ScaledFile(Struct, frozen=True):
    path: str
    scale: float = 1.0
    name: str = ""

    def __str__(self) -> str:
        return f"{self.name}{'=' if self.name else ''}{self.path}:{self.scale:g}"


@dataclass(frozen=True)
class ScaledFiles(ValueKind):
    """A list of paths, each with a scale after it. Its `read` takes the folder that relative ones start from too."""

    read: Callable[..., tuple[ScaledFile, ...]]


def _scaled_files(*, named: bool, most: float) -> ScaledFiles:
    def read_one(text: str, folder: str) -> ScaledFile:
        def located(path: str) -> str:
            return os.path.join(folder, PATH.read(path))

        name, scale = "", 1.0
        # A file that exists is meant as it stands, as in epoch=3.gguf.
        if (scaled := _SCALED.fullmatch(text)) and not os.path.exists(located(text)):
            text, scale = scaled[1], float(scaled[2])
        if named and (parts := _NAMED.fullmatch(text)) and not os.path.exists(located(text)):
            name, text = parts.groups()
        if abs(scale) > most:
            raise ValueError
        return ScaledFile(located(text), scale, name)

    def read(raw: object, folder: str = "") -> tuple[ScaledFile, ...]:
        return tuple(read_one(text, folder) for text in listed(PATH).read(raw))

    form = f"{'[NAME=]' if named else ''}FILE[:SCALE]"
    return ScaledFiles(f"{form},...", f"a list of {form}, with scales from {-most:g} to {most:g}", read)


def _layer_range(raw: Any) -> tuple[int, int]:
    first, last = listed(whole(-1), ", ").read(raw)
    if 0 < last < first:
        raise ValueError
    return first, last


class AdapterSettings(Struct, frozen=True, kw_only=True):
    """An adapter's id is its place in `lora`. The scaled flags are spellings, so that ids follow the command line."""

    lora: Annotated[
        tuple[ScaledFile, ...],
        Flag(
            "LoRA adapters, as GGUF. Clients can ask for one by its name, which is otherwise the file's.",
            _scaled_files(named=True, most=MAX_ADAPTER_SCALE),
            names="--lora-scaled",
            repeats=True,
            joins_number=":",
        ),
    ] = ()
    lora_init_without_apply: Annotated[bool, Flag("Use no adapter for a request that asks for none.")] = False
    control_vector: Annotated[
        tuple[ScaledFile, ...],
        Flag(
            "Control vectors, whose sum steers every request.",
            _scaled_files(named=False, most=1000),
            names="--control-vector-scaled",
            repeats=True,
            joins_number=":",
        ),
    ] = ()
    control_vector_layer_range: Annotated[
        tuple[int, int] | None,
        Flag(
            "The layers that they steer, both included. Unset, all.",
            ValueKind("FIRST LAST", "the first layer and the last", _layer_range),
            joins_number=" ",
        ),
    ] = None

    @property
    def files(self) -> list[str]:
        return [file.path for file in (*self.lora, *self.control_vector)]
