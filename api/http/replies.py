"""Replies as Quart sends them: JSON, streams, and errors."""

from collections.abc import AsyncIterator

from quart import Response, request

from api.dialects.errors import anthropic_error, native_error, ollama_error, openai_error, status_of
from api.dialects.wire import encode
from api.pipeline.generation import Answer
from runtime.errors import Fault, RateLimited, RequestError

_SSE = "text/event-stream; charset=utf-8"
_HEADERS = {
    Fault.UNAVAILABLE: {"Retry-After": "1"},
    Fault.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    # Both official SDKs would otherwise try every 5xx again.
    Fault.NOT_SUPPORTED: {"X-Should-Retry": "false"},
}


def json_response(value: object) -> Response:
    return Response(encode(value), content_type="application/json; charset=utf-8")


def event_stream(chunks: AsyncIterator[bytes], content_type: str = _SSE) -> Response:
    """Not a list of chunks, which Quart can send only on asyncio."""
    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    response = Response(chunks, content_type=content_type, headers=headers)
    response.timeout = None
    return response


def answer_response(answer: Answer, stream_type: str = _SSE) -> Response:
    return json_response(answer) if isinstance(answer, dict | list) else event_stream(answer, stream_type)


def error_response(error: RequestError, path: str) -> Response:
    """The reply to `error`, in the envelope of the dialect that owns `path`."""
    if path.startswith("/v1/messages") or (path.startswith("/v1/files") and "Anthropic-Version" in request.headers):
        envelope = anthropic_error(error)
    elif path.startswith("/api/"):
        envelope = ollama_error(error)
    elif path.startswith(("/v1/", "/chat/", "/responses", "/conversations")):
        envelope = openai_error(error, path)
    else:
        envelope = native_error(error)
    response = json_response(envelope)
    response.status_code = status_of(error)
    response.headers.update(_HEADERS.get(error.fault, {}))
    if isinstance(error, RateLimited):
        response.headers["Retry-After"] = str(error.seconds)
    return response
