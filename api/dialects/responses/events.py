"""A response's events as the store holds them: server-sent events, numbered from 0 without gaps."""

from typing import Literal

import msgspec

from api.dialects.errors import responses_failure
from api.dialects.wire import Json, named_frame
from runtime.errors import Fault, RequestError

INTERRUPTED = RequestError(
    "The server stopped, or could not write to its disk, before the reply was complete", fault=Fault.UNAVAILABLE
)
_END = b"\n\n"
_PARTS = {"response.output_text.delta": "output_text", "response.reasoning_text.delta": "reasoning_text"}


def last_frame(event: Json) -> bytes:
    return named_frame(event) if event else b""


def failed(response: Json, error: RequestError) -> Json:
    failure = {"status": "failed", "error": responses_failure(error), "completed_at": None, "incomplete_details": None}
    return response | failure


def interrupted(response: Json, events: bytes) -> Json:
    """A response whose events break off, with the output that they hold. A call that was not closed is left out."""
    output: list[Json] = []
    unclosed: Json = {}
    kind = ""
    texts: list[str] = []
    for frame in events.split(_END)[:-1]:
        match msgspec.json.decode(frame.partition(b"\ndata: ")[2]):
            case {"type": "response.output_item.added", "item": unclosed}:
                texts = []
            case {"type": "response.output_item.done", "item": item}:
                output.append(item)
                texts = []
            case {"type": name, "delta": text} if name in _PARTS:
                kind = _PARTS[name]
                texts.append(text)
    if texts:
        part: Json = {"type": kind, "text": "".join(texts)}
        if kind == "output_text":
            part |= {"annotations": [], "logprobs": []}
        output.append(unclosed | {"status": "incomplete", "content": [part]})
    return failed(response, INTERRUPTED) | {"output": output}


def output_items(events: bytes, verb: Literal["added", "done"]) -> list[Json]:
    """The output items that these events have begun, or have ended."""
    heading = f"event: response.output_item.{verb}\n".encode()
    frames = (frame for frame in events.split(_END) if frame.startswith(heading))
    return [msgspec.json.decode(frame.partition(b"\ndata: ")[2])["item"] for frame in frames]


def postponed(number: int) -> bytes:
    """End a stream whose response will go on. This is no event of the response, so it repeats the last number."""
    message = "The server is restarting, and the response will go on. Stream it again with `starting_after`"
    error = {"code": "server_restarting", "message": message, "param": None}
    # OpenAI's SDKs raise an exception only for an event with `error`.
    return named_frame({"type": "error", **error, "error": error, "sequence_number": number})


def opening(response: Json) -> bytes:
    begun: Json = {"status": "in_progress", "output": []}
    begun |= dict.fromkeys(("usage", "error", "completed_at", "incomplete_details"))
    return named_frame({"type": "response.created", "response": response | begun, "sequence_number": 0})


def ending(response: Json, number: int) -> bytes:
    kind = response["status"] if response["status"] in ("completed", "incomplete") else "failed"
    return named_frame({"type": f"response.{kind}", "response": response, "sequence_number": number})
