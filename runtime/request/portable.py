"""Clients' schemas in a form that can reach the engine: JSON has integers of any size, and msgpack only of 64 bits."""

import sys
from typing import Any

import msgspec
from msgspec.structs import replace

from runtime.request.job import OutputSpec
from runtime.request.params import SamplingParams


def portable_params(params: SamplingParams) -> SamplingParams:
    return params if _fits(params.json_schema) else replace(params, json_schema=_narrowed(params.json_schema))


def portable_output(output: OutputSpec) -> OutputSpec:
    if _fits(output.tools):
        return output
    return replace(output, tools=tuple(replace(tool, parameters=_narrowed(tool.parameters)) for tool in output.tools))


def _fits(value: object) -> bool:
    try:
        msgspec.msgpack.encode(value)
    except OverflowError:
        return False
    return True


def _narrowed(value: Any) -> Any:
    """A wider integer becomes the nearest float, which is how llguidance reads it anyway."""
    match value:
        case dict():
            return dict(zip(value, map(_narrowed, value.values()), strict=True))
        case list():
            return list(map(_narrowed, value))
        case int() if not -(2**63) <= value < 2**64:
            return float(max(-sys.float_info.max, min(value, sys.float_info.max)))
    return value
