"""The current request's body: received within the limits, and decoded."""

from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar

from quart import request

from api.http.context import current
from api.http.transfer import current_transfer
from api.pipeline.call import Call
from runtime.errors import RequestError
from runtime.request.decoding import check_containers, decode_as, decode_object

_T = TypeVar("_T")


async def read_json(*, optional: bool = False) -> dict[str, Any]:
    """The body as an object, whatever its Content-Type. A key whose value is null is left out."""
    data = await read_bytes()
    return {} if optional and not data else await decode_json(current(), data)


async def decode_json(call: Call, data: bytes) -> dict[str, Any]:
    return await _decode(
        call, data, lambda *source: {key: value for key, value in decode_object(*source).items() if value is not None}
    )


async def read_json_list() -> list[Any]:
    return await _decode(current(), await read_bytes(), lambda *source: decode_as(list, *source))


async def read_bytes() -> bytes:
    _check_encoding()
    data = await current_transfer().upload.read(current().holds)
    current().body_size = len(data)
    return data


async def stream_body() -> AsyncIterator[bytes]:
    """The body in chunks as it arrives. The caller limits its size, since --max-body-size does not."""
    _check_encoding()
    upload = current_transfer().upload
    while chunk := await upload.next_chunk():
        yield chunk


def _check_encoding() -> None:
    if (encoding := request.headers.get("Content-Encoding", "identity")) != "identity":
        raise RequestError(f"A body with Content-Encoding {encoding} is not supported; send it uncompressed")


async def _decode(call: Call, data: bytes, decode: Callable[[bytes, int], _T]) -> _T:
    limits = call.settings.limits

    def work() -> _T:
        check_containers(data, limits.max_json_containers)
        return decode(data, limits.max_json_depth)

    return await call.offload(work)
