"""The Responses API over a WebSocket. Each message is a call of its own, with the handshake's key and origin."""

import contextlib
from collections.abc import AsyncGenerator
from typing import cast

import anyio
import msgspec
import structlog
from anyio.abc import TaskStatus
from quart import Blueprint, Response, copy_current_request_context, request
from wsproto.frame_protocol import CloseReason

from api.dialects.responses import socket_events
from api.dialects.responses.body import ResponsesBody
from api.dialects.wire import Json, encode
from api.http import access, context
from api.http.body import decode_json
from api.http.replies import error_response
from api.http.uploads import Upload
from api.http.websocket import WebSocket, upgrade
from api.pipeline import generation
from api.pipeline.call import Call
from runtime.errors import Fault, RequestError

blueprint = Blueprint("responses_socket", __name__)
_IDLE_SECONDS = 3600.0
_log = structlog.get_logger()


@blueprint.get("/v1/responses")
@blueprint.get("/responses")
async def connect() -> Response:
    @copy_current_request_context
    async def serve(socket: WebSocket) -> None:
        await _Session(socket).run()

    if accepted := upgrade(serve, context.current().key.owner):
        return accepted
    message = "This route takes a POST or a WebSocket. A proxy must pass on the headers Upgrade and Connection."
    refusal = error_response(RequestError(message), request.path)
    # On this status, Codex goes on over HTTP at once.
    refusal.status_code = 426
    refusal.headers["Upgrade"] = "websocket"
    return refusal


class _Session:
    """Messages with one `stream_id` form a lane, and are answered in order. Lanes run side by side.

    Each lane keeps its latest response in memory if that is not stored, and any lane may continue from it.
    """

    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket
        self._owner = context.current().key.owner
        self._histories = context.current().recorder.unstored
        # For each lane that has work, an event that is set when its last message has been answered.
        self._lane_ends: dict[str, anyio.Event] = {}

    async def run(self) -> None:
        try:
            async with anyio.create_task_group() as tasks:
                while message := await self._next_message():
                    await tasks.start(self._answer, message)
        finally:
            self._histories.drop_all(self)

    async def _next_message(self) -> Upload | None:
        while True:
            with anyio.move_on_after(_IDLE_SECONDS):
                return await anext(self._socket.messages, None)
            if not self._lane_ends:
                await self._socket.send([socket_events.idle_event(_IDLE_SECONDS)])
                return None

    async def _answer(self, upload: Upload, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        """The next message is read once this one has its place in a lane, or has been refused."""
        lane = ""
        with context.further_call() as call, contextlib.ExitStack() as turn:
            turn.callback(self._socket.answered, upload)
            waited_for = turn.enter_context(contextlib.ExitStack())
            waited_for.callback(task_status.started)
            try:
                self._authorize(call)
                message = await _read(call, upload)
                lane = socket_events.read_lane(message)
                if message.get("type") == socket_events.STEER:
                    await self._socket.send([socket_events.steering_refusal(message)])
                    return
                earlier_end = self._join(lane, turn)
                waited_for.close()
                if earlier_end:
                    await earlier_end.wait()
                    self._authorize(call)
                await self._respond(call, lane, message)
            except RequestError as error:
                call.log_refusal(error)
                await self._send(call, lane, [socket_events.error_event(error)])
            except Exception:
                _log.exception("a request failed", route=call.route, request_id=call.id)
                if call.trace:
                    call.trace.outcome = Fault.INTERNAL
                failure = RequestError("Internal server error", fault=Fault.INTERNAL)
                await self._send(call, lane, [socket_events.error_event(failure)])

    def _authorize(self, call: Call) -> None:
        """Check the handshake again, since a reload may have changed the keys or the origins."""
        try:
            access.authorize(call)
            if call.key.owner != self._owner:
                raise RequestError("The API key has another holder now; connect again", fault=Fault.UNAUTHORIZED)
        except RequestError:
            self._socket.end(CloseReason.POLICY_VIOLATION, "the key or the origin is no longer allowed")
            raise

    def _join(self, lane: str, turn: contextlib.ExitStack) -> anyio.Event | None:
        """Take the lane's last place until `turn` is closed. Return the event to wait for, if the lane has work."""
        earlier_end = self._lane_ends.get(lane)
        end = self._lane_ends[lane] = anyio.Event()

        def leave() -> None:
            end.set()
            if self._lane_ends.get(lane) is end:
                del self._lane_ends[lane]

        turn.callback(leave)
        return earlier_end

    async def _respond(self, call: Call, lane: str, message: Json) -> None:
        sent = socket_events.read_request(message)
        previous_id = sent.get("previous_response_id")
        try:
            body, fields = await generation.read(call, ResponsesBody, sent)
            await self._recall(call, body)
            chunks = cast(AsyncGenerator[bytes, None], await generation.generate(call, body, fields))
        except RequestError:
            self._histories.drop_failed(self, lane, previous_id)
            raise
        call.model_hold.close()
        splitter = socket_events.EventSplitter()
        async with contextlib.aclosing(chunks):
            async for chunk in chunks:
                events = splitter.feed(chunk)
                if splitter.response:
                    await self._remember(call, lane, body, splitter.response)
                await self._send(call, lane, events)

    async def _recall(self, call: Call, body: ResponsesBody) -> None:
        """A history in memory counts as a part of the body, as a stored one does."""
        history = self._histories.find(self, body.previous_response_id)
        if history is None:
            return
        call.body_size += len(history)
        if call.body_size > call.settings.limits.max_body_size:
            message = "With its history the request is over --max-body-size; raise that, or start a new conversation"
            raise RequestError(message, param="input")
        call.budget.keep(len(history), call.holds)
        body.unstored_history = await call.offload(lambda: msgspec.json.decode(history, type=list[Json]))

    async def _remember(self, call: Call, lane: str, body: ResponsesBody, response: Json) -> None:
        if response["status"] not in ("completed", "incomplete"):
            self._histories.drop_failed(self, lane, body.previous_response_id)
        elif response["store"]:
            self._histories.drop(self, lane)
        else:
            history = await call.offload(lambda: encode([*body.items, *response["output"]]))
            self._histories.keep(self, lane, self._owner, response["id"], history)

    async def _send(self, call: Call, lane: str, events: list[bytes]) -> None:
        await call.write(self._socket.send, [socket_events.in_lane(event, lane) for event in events])


async def _read(call: Call, upload: Upload) -> Json:
    call.conversation = context.conversation_key(request.headers)
    call.autoload = context.current().autoload
    call.trace_parent = context.current().trace_parent
    data = await upload.read(call.holds)
    call.body_size = len(data)
    return await decode_json(call, data)
