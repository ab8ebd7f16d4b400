"""Requests and replies as the debug level logs them, whole."""

from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

import msgspec
import structlog

from api.dialects.base import Reply
from api.dialects.wire import Json
from api.pipeline.call import Call

# Where a body can carry a credential: hosted MCP tools, and proxies that pass their own key along.
_SECRETS = {"api_key", "authorization", "authorization_token", "headers", "extra_headers"}
_log = structlog.get_logger()


def is_on(call: Call) -> bool:
    return call.settings.log.log_level == "debug"


def log_request(call: Call, sent: Json) -> None:
    if is_on(call):
        _log.debug("request", request_id=call.id, route=call.route, body=_without_secrets(sent))


def log_reply(call: Call, reply: Json | list[Json]) -> None:
    if is_on(call):
        _log.debug("reply", request_id=call.id, body=msgspec.to_builtins(reply))


async def logged(chunks: AsyncIterator[bytes], reply: Reply, request_id: str) -> AsyncGenerator[bytes, None]:
    """Log a streamed reply once, as text: its events are too many to read."""
    try:
        async for chunk in chunks:
            yield chunk
    finally:
        said: list[Any] = [
            [{block.name or block.kind.name.lower(): block.text} for block in choice.blocks] for choice in reply.choices
        ]
        _log.debug("reply", request_id=request_id, body={"choices": said})


def _without_secrets(value: Any) -> Any:
    if isinstance(value, bytes):
        return f"({len(value)} bytes)"
    if isinstance(value, dict):
        return {key: "***" if key.lower() in _SECRETS else _without_secrets(item) for key, item in value.items()}
    return [_without_secrets(item) for item in value] if isinstance(value, list) else value
