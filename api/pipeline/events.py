"""Carries a request's events to its reply, as a stream or all at once."""

import math
from collections.abc import AsyncGenerator

import anyio
import structlog

from api.dialects.base import Reply
from api.pipeline.stages import EventSource
from runtime.errors import Fault, RequestError
from runtime.request.events import Event

log = structlog.get_logger()


async def receive(channel: EventSource) -> list[Event]:
    """Return the next batch of events. Raises RequestError if the channel closes before the reply has ended."""
    try:
        return await channel.receive()
    except anyio.EndOfStream:
        raise RequestError("The server stopped before the reply was complete", fault=Fault.UNAVAILABLE) from None


async def gather(reply: Reply, channel: EventSource) -> None:
    with channel:
        while reply.running:
            for event in await receive(channel):
                reply.record(event)


async def stream(reply: Reply, channel: EventSource, ping_interval: float) -> AsyncGenerator[bytes, None]:
    """Yield one chunk for each batch of events, and a heartbeat after `ping_interval` seconds without any.

    Whatever goes wrong, the stream ends with exactly one last event.
    """
    longest_silence = ping_interval if ping_interval > 0 else math.inf
    frames: list[bytes] = []
    with channel:
        try:
            chunk = reply.start()
            while reply.running:
                yield chunk
                await _next_frames(reply, channel, anyio.current_time() + longest_silence, frames)
                chunk = b"".join(frames) or reply.heartbeat()
                frames.clear()
        except RequestError as error:
            chunk = b"".join(frames) + reply.error(error)
        except Exception:
            log.exception("a stream failed")
            chunk = b"".join(frames) + reply.error(RequestError("Internal server error", fault=Fault.INTERNAL))
        yield chunk


async def _next_frames(reply: Reply, channel: EventSource, deadline: float, frames: list[bytes]) -> None:
    """Wait for something to send. Tokens that the parser holds back send nothing, so they do not delay a heartbeat."""
    with anyio.CancelScope(deadline=deadline):
        while not frames and reply.running:
            for event in await receive(channel):
                if frame := reply.write(event):
                    frames.append(frame)
