"""A file of JSON objects, one on each line, as people save it. Everything here blocks."""

import codecs
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from api.dialects.wire import Json
from runtime.errors import RequestError
from runtime.request.decoding import check_containers, decode_object
from runtime.settings.schema import Limits

_SKIPPED_AT_ONCE = 1 << 20


class RawLine(NamedTuple):
    """`number` counts from 1, as an editor does. `start` is where the line begins in the file."""

    number: int
    start: int
    data: bytes


def read_lines(path: Path, longest: int) -> Iterator[RawLine]:
    """Yield the lines that are not blank. Of one that has more than `longest` bytes, the rest is skipped.

    Raises RequestError for a file of another kind, whose lines would all fail for no cause that they could name.
    """
    # In Latin-1 a character is a byte, so Python finds every kind of line break and offsets still count bytes.
    with path.open(encoding="latin-1", newline="") as file:
        number = start = 0
        while text := file.readline(longest + 1):
            number += 1
            data = text.encode("latin-1")
            content = data.removeprefix(codecs.BOM_UTF8).strip()
            if number == 1:
                _check_kind(content)
            if content:
                yield RawLine(number, start, data)
            start += len(text)
            while text and not text.endswith(("\n", "\r")):
                text = file.readline(_SKIPPED_AT_ONCE)
                start += len(text)


def _check_kind(first_line: bytes) -> None:
    if b"\0" in first_line[:4]:
        raise RequestError("The file has zero bytes, as UTF-16 does; save it as UTF-8")
    if first_line.startswith(b"[") and not first_line.endswith(b"]"):
        raise RequestError("The file is a JSON array; put one object on each line, as `jq -c '.[]'` does")


def decode_line(data: bytes, limits: Limits) -> Json:
    """A line has the limits of a request's body. Raises RequestError."""
    if len(data) > limits.max_body_size:
        raise RequestError(f"The line is over {limits.max_body_size} bytes; raise --max-body-size")
    check_containers(data, limits.max_json_containers)
    try:
        return decode_object(data, limits.max_json_depth)
    except RequestError as error:
        raise RequestError(error.message.replace("The request's body", "The line")) from None
