"""The routes that generate text, which differ only in their dialect, and the one that steers a running reply."""

import functools
from typing import Literal

from msgspec import Struct
from quart import Blueprint, Response, request

from api.dialects.base import Body
from api.dialects.messages.body import MessagesBody
from api.dialects.native.completion import CompletionBody, InfillBody
from api.dialects.openai.chat import ChatBody
from api.dialects.openai.completions import CompletionsBody
from api.dialects.openai.transcription import TranscriptionBody
from api.dialects.responses.body import ResponsesBody
from api.dialects.responses.compact_body import CompactBody
from api.dialects.wire import typed
from api.http import context
from api.http.body import read_json
from api.http.context import conversation_key, current
from api.http.form import read_form
from api.http.replies import answer_response, json_response
from api.pipeline import generation
from runtime.errors import RequestError

blueprint = Blueprint("generation", __name__)

ROUTES: dict[str, type[Body]] = {
    "/v1/chat/completions": ChatBody,
    "/chat/completions": ChatBody,
    "/v1/completions": CompletionsBody,
    "/v1/responses": ResponsesBody,
    "/responses": ResponsesBody,
    "/v1/messages": MessagesBody,
    "/completion": CompletionBody,
    "/completions": CompletionBody,
    "/infill": InfillBody,
}
_STREAM_HEADER = "X-Conversation-Id"
_LONGEST_STREAM_NAME = 1024


class ControlBody(Struct):
    id: str
    action: Literal["reasoning_end"]


async def generate(dialect: type[Body]) -> Response:
    call = current()
    call.conversation = conversation_key(request.headers)
    body, fields = await generation.read(call, dialect, await read_json())
    return answer_response(await generation.generate(call, body, fields, _stream_name() if body.stream else ""))


for _path, _dialect in ROUTES.items():
    blueprint.add_url_rule(_path, _path, functools.partial(generate, _dialect), methods=["POST"])


@blueprint.post("/v1/responses/compact")
@blueprint.post("/responses/compact")
async def compact() -> Response:
    call = current()
    call.conversation = conversation_key(request.headers)
    body, fields = await generation.read(call, CompactBody, await read_json())
    response = await generation.generate(call, body, fields)
    assert isinstance(response, dict)
    return await call.offload(lambda: json_response(body.compacted_response(response)))


@blueprint.post("/v1/audio/transcriptions")
@blueprint.post("/audio/transcriptions")
async def transcribe() -> Response:
    body, fields = await generation.read(current(), TranscriptionBody, await read_form())
    answer = await generation.generate(current(), body, fields)
    if body.form.response_format == "text" and isinstance(answer, dict):
        return Response(answer["text"], content_type="text/plain; charset=utf-8")
    return answer_response(answer)


@blueprint.post("/v1/chat/completions/control")
async def control() -> Response:
    """End a running reply's reasoning. The reply is found by its id, so no model is named or loaded."""
    body, scope = typed(await read_json(), ControlBody), context.scope()
    for loaded in scope.loaded_models():
        jobs = [s for s in loaded.supervisor.requests() if body.id and s.caller.reply == body.id and scope.sees(s)]
        if jobs:
            problem = loaded.supervisor.end_reasoning({status.job for status in jobs})
            return json_response({"success": False, "message": problem} if problem else {"success": True})
    return json_response({"success": False, "message": "no running completion has that id"})


def _stream_name() -> str:
    sent = request.headers.get(_STREAM_HEADER, "")
    if len(sent) > _LONGEST_STREAM_NAME:
        raise RequestError(f"{_STREAM_HEADER} takes at most {_LONGEST_STREAM_NAME} bytes")
    # A header is decoded as Latin-1. The client will resume the stream by a query parameter, which is UTF-8.
    return sent.encode("latin-1").decode(errors="replace")
