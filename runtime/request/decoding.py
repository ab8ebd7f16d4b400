"""A request's JSON, decoded within the limits on its depth and on its objects and arrays."""

import re
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec

from runtime.errors import RequestError

_Container = TypeVar("_Container", dict[str, Any], list[Any])
# Escaped backslashes and whole pairs are matched too, so that the scan never starts inside one.
_SURROGATE_ESCAPES = re.compile(r"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f][0-9a-f]{2}", re.IGNORECASE)
_SCANNED_AT_ONCE = 1 << 16


def check_containers(data: bytes, most: int) -> None:
    """Refuse JSON with too many objects and arrays.

    Three bytes of JSON can take 80 once decoded, and decoding blocks every other thread.
    """
    if _openers(data) > most and _openers(b"".join(_outside_strings(data))) > most:
        raise RequestError(f"The JSON has more than {most} objects and arrays; raise --max-json-containers")


def decode_object(data: bytes, max_depth: int) -> dict[str, Any]:
    return decode_as(dict, data, max_depth)


def decode_as(kind: type[_Container], data: bytes, max_depth: int) -> _Container:
    """Decode a JSON object or array from UTF-8, which may begin with a byte-order mark."""
    noun = "object" if kind is dict else "array"
    too_deep = RequestError(f"The JSON is nested more than {max_depth} levels deep; raise --max-json-depth")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise RequestError(f"The request's body is not UTF-8 (byte {error.start}); send it as UTF-8") from None
    if not text or text.isspace():
        raise RequestError(f"The request's body is empty; it must be a JSON {noun}")
    if "\0" in text:
        raise RequestError("The request's body is not UTF-8 JSON: it has zero bytes, as UTF-16 does; send it as UTF-8")
    try:
        value = _decode(text)
    except RecursionError:
        raise too_deep from None
    except msgspec.DecodeError as error:
        reason = str(error).removeprefix("JSON is malformed: ")
        raise RequestError(f"The request's body is not valid JSON: {reason}") from None
    if not isinstance(value, kind):
        raise RequestError(f"The request's body must be a JSON {noun}")
    if _openers(data) > max_depth and _deeper(value, max_depth):
        raise too_deep
    return value


def _openers(data: bytes) -> int:
    return data.count(b"{") + data.count(b"[")


def _outside_strings(data: bytes) -> Iterator[bytes]:
    plain, inside = data.replace(b"\\\\", b"").replace(b'\\"', b""), 0
    for start in range(0, len(plain), _SCANNED_AT_ONCE):
        stretches = plain[start : start + _SCANNED_AT_ONCE].split(b'"')
        yield b"".join(stretches[inside::2])
        inside = (inside + len(stretches) - 1) % 2


def _decode(text: str) -> Any:
    """Decode JSON, replacing the escape of half a surrogate pair with U+FFFD.

    An agent that cuts a tool's output in the middle of an emoji sends that half again with every later turn.
    """
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        return msgspec.json.decode(_SURROGATE_ESCAPES.sub(lambda match: match[1] or r"\ufffd", text))


def _deeper(value: object, limit: int) -> bool:
    level: list[Any] = [value]
    for _ in range(limit):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list))
        ]
        if not level:
            return False
    return True
