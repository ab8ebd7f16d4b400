"""JSON as clients really send it."""

import codecs
import re
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec

from runtime.errors import RequestError

_Container = TypeVar("_Container", dict[str, Any], list[Any])
# The 32-bit marks come first, since one of them begins with a 16-bit mark.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_LEGACY_CHARSETS = {"iso-8859-1", "latin1", "windows-1252"}
# Escaped backslashes and whole pairs are matched too, so that the scan never starts inside one.
_SURROGATE_ESCAPES = re.compile(rb"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f][0-9a-f]{2}", re.IGNORECASE)
_HALF_EMOJI = re.compile(rb"\xed[\xa0-\xbf][\x80-\xbf]|\xf0[\x80-\xbf]{1,2}(?![\x80-\xbf])")
_SCANNED_AT_ONCE = 1 << 16
_REPLACEMENT = "\ufffd".encode()


def check_containers(data: bytes, most: int) -> None:
    """Three bytes of JSON can take 80 as an object, and decoding stops every other thread."""
    if _openers(data) > most and _openers(b"".join(_outside_strings(data))) > most:
        raise RequestError(f"The JSON has more than {most} objects and arrays; raise --max-json-containers")


def decode_object(data: bytes, max_depth: int, charset: str = "") -> dict[str, Any]:
    return decode_as(dict, data, max_depth, charset)


def decode_as(kind: type[_Container], data: bytes, max_depth: int, charset: str = "") -> _Container:
    """Decode a JSON object or array. Half an emoji, escaped or raw, becomes U+FFFD."""
    noun = "object" if kind is dict else "array"
    too_deep = RequestError(f"The JSON is nested more than {max_depth} levels deep; raise --max-json-depth")
    data = _as_utf8(data, charset)
    if not data or data.isspace():
        raise RequestError(f"The request's body is empty; it must be a JSON {noun}")
    try:
        value = _decode(data)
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


def _as_utf8(data: bytes, charset: str) -> bytes:
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return data.decode(encoding, errors="replace").encode()
    data = data.removeprefix(codecs.BOM_UTF8)
    if data.isascii():
        return data
    try:
        data.decode()
    except UnicodeDecodeError:
        if charset.lower() in _LEGACY_CHARSETS:
            return data.decode("windows-1252", errors="replace").encode()
        data = _HALF_EMOJI.sub(_REPLACEMENT, data)
        try:
            data.decode()
        except UnicodeDecodeError as error:
            raise RequestError(f"The request's body is not UTF-8 (byte {error.start}); send it as UTF-8") from None
    return data


def _decode(data: bytes) -> Any:
    try:
        return msgspec.json.decode(data)
    except msgspec.DecodeError:
        return msgspec.json.decode(_SURROGATE_ESCAPES.sub(lambda match: match[1] or rb"\ufffd", data))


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
