"""JSON and server-sent events as bytes."""

import secrets
from typing import Any

import msgspec
from quart import Response

Json = dict[str, Any]
encode = msgspec.json.Encoder().encode


def json_response(value: object) -> Response:
    return Response(encode(value), content_type="application/json; charset=utf-8")


def data_frame(value: object) -> bytes:
    return b"data: %b\n\n" % encode(value)


def named_frame(event: Json) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), encode(event))


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)
