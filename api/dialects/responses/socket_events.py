"""Responses' events on a WebSocket: what a client's message says beyond a request, and the form of the server's."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from api.dialects.errors import openai_error, responses_failure, status_of
from api.dialects.responses.recall import PREVIOUS
from api.dialects.wire import Json, encode, typed
from runtime.errors import Fault, RateLimited, RequestError

CREATE, STEER = "response.create", "response.steer"
_EVENT_END = b"\n\n"
_DATA = b"\ndata: "
_LAST_EVENTS = (b"event: response.completed\n", b"event: response.incomplete\n", b"event: response.failed\n")
# Clients act on these codes: on the first, by sending their whole history.
_CODES_BY_PARAM = {PREVIOUS: "previous_response_not_found", "stream_id": "invalid_stream_id"}
_CODES_BY_FAULT = {
    Fault.INVALID: "invalid_request",
    Fault.UNAUTHORIZED: "invalid_api_key",
    Fault.FORBIDDEN: "permission_denied",
    Fault.NOT_FOUND: "not_found",
    Fault.NOT_SUPPORTED: "not_supported",
}


class SocketMessage(Struct):
    type: Any = None
    stream_id: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_.-]{1,256}\Z")] = ""


def read_lane(message: Json) -> str:
    """Return the message's `stream_id`, which is empty for the default lane."""
    try:
        return typed(message, SocketMessage).stream_id
    except RequestError:
        raise RequestError("`stream_id` takes 1 to 256 letters, digits, `_`, `.` or `-`", param="stream_id") from None


def read_request(message: Json) -> Json:
    """Return the body of the streamed request that a message stands for."""
    kind = message.get("type")
    if not isinstance(kind, str):
        raise RequestError(f'A message needs `"type": "{CREATE}"`', param="type")
    if kind != CREATE:
        raise RequestError(f"`{kind[:64]}` is not supported: send all input in a `{CREATE}`", param="type")
    if message.get("background"):
        raise RequestError("`background` is not supported on a WebSocket: use POST /v1/responses", param="background")
    return {name: value for name, value in message.items() if name not in SocketMessage.__struct_fields__} | {
        "stream": True
    }


def error_event(error: RequestError) -> bytes:
    code = _CODES_BY_PARAM.get(error.param or "") or _CODES_BY_FAULT.get(error.fault)
    details = openai_error(error, "/responses")["error"] | {"code": code or responses_failure(error)["code"]}
    if isinstance(error, RateLimited):
        details["headers"] = {"retry-after": str(error.seconds)}
    return encode({"type": "error", "status": status_of(error), "error": details})


def idle_event(seconds: float) -> bytes:
    message = f"The WebSocket has been idle for {seconds / 60:g} minutes. Open a new one to continue."
    details = {"type": "invalid_request_error", "code": "websocket_connection_limit_reached", "message": message}
    return encode({"type": "error", "status": 400, "error": details | {"param": None}})


def steering_refusal(message: Json) -> bytes:
    """The input is handed back, so that the client can send it with its next request."""
    advice = f"Steering is not supported: send this input in a `{CREATE}` once the response has ended"
    details = {"type": "invalid_request_error", "code": "steering_not_supported", "message": advice}
    steer = {"input": message.get("input"), PREVIOUS: message.get(PREVIOUS)}
    return encode({"type": "response.steer.failed", "sequence_number": 0, "error": details, "steer": steer})


def in_lane(event: bytes, lane: str) -> bytes:
    return b'{"stream_id":%b,%b' % (encode(lane), event[1:]) if lane else event


class EventSplitter:
    """Takes a response's server-sent events in pieces of any size. The last event sets `response`."""

    def __init__(self) -> None:
        self.response: Json | None = None
        self._unfinished = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the JSON of each event that is now whole."""
        searched = max(len(self._unfinished) - 1, 0)
        self._unfinished += chunk
        if self._unfinished.find(_EVENT_END, searched) < 0:
            return []
        *frames, rest = bytes(self._unfinished).split(_EVENT_END)
        self._unfinished = bytearray(rest)
        events = [frame.partition(_DATA)[2] for frame in frames]
        if frames[-1].startswith(_LAST_EVENTS):
            self.response = msgspec.json.decode(events[-1])["response"]
        return events
