"""JSON as typed structs, and JSON and server-sent events as bytes."""

import secrets
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from runtime.errors import RequestError

_T = TypeVar("_T")
Json = dict[str, Any]
encode = msgspec.json.Encoder().encode


def typed(body: Mapping[str, Any], kind: type[_T]) -> _T:
    """Convert to `kind`, or refuse with the path of the field at fault."""
    try:
        return msgspec.convert(body, kind, strict=False)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$.")
        problem = problem[:200].replace("Object missing required field", "Missing the required field")
        if path := path.removesuffix("`"):
            raise RequestError(f"`{path}`: {problem}", param=path) from None
        raise RequestError(problem, param=problem.split("`")[1] if "`" in problem else None) from None


def page_of(entries: list[Json], has_more: bool) -> Json:
    """A page of a list, as both OpenAI and Anthropic give one. Each entry has an `id`."""
    first, last = (entries[0]["id"], entries[-1]["id"]) if entries else (None, None)
    return {"data": entries, "first_id": first, "last_id": last, "has_more": has_more}


def data_frame(value: object) -> bytes:
    return b"data: %b\n\n" % encode(value)


def named_frame(event: Json) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), encode(event))


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)
