"""Tokenising, templating and counting. None of it reaches the engine, so none of it waits or can overflow."""

from typing import Annotated, Any

from msgspec import Meta, Struct
from quart import Blueprint, Response

from api import context
from api.body import digest, in_thread, read_json, typed
from api.dialects.chat import ChatBody
from api.dialects.conversation import ConversationBody
from api.dialects.messages.body import MessagesBody
from api.dialects.raw import raw_prompt
from api.dialects.responses.body import ResponsesBody
from api.dialects.wire import Json, json_response
from runtime.chat.format import Rendered
from runtime.llama.vocabulary import Vocabulary
from runtime.request.params import INT32_MAX

blueprint = Blueprint("tokens", __name__)


class TokenizeBody(Struct):
    model: str | None = None
    content: Any = []
    add_special: bool = False
    parse_special: bool = True
    with_pieces: bool = False


class DetokenizeBody(Struct):
    model: str | None = None
    tokens: list[Annotated[int, Meta(ge=0, le=INT32_MAX)]] = []


@blueprint.post("/tokenize")
async def tokenize() -> Response:
    body = typed(await read_json(), TokenizeBody)
    vocabulary = (await context.hold(body.model)).vocabulary
    return await in_thread(lambda: json_response({"tokens": _tokens(body, vocabulary)}))


@blueprint.post("/detokenize")
async def detokenize() -> Response:
    fields = await read_json()
    body = await digest(lambda: typed(fields, DetokenizeBody))
    vocabulary = (await context.hold(body.model)).vocabulary
    vocabulary.check(body.tokens, "tokens")
    return json_response({"content": await digest(lambda: vocabulary.detokenize(body.tokens))})


@blueprint.post("/apply-template")
async def apply_template() -> Response:
    return json_response({"prompt": (await _render(ChatBody)).text})


@blueprint.post("/v1/messages/count_tokens")
async def count_messages() -> Response:
    return json_response({"input_tokens": len((await _render(MessagesBody)).tokens)})


@blueprint.post("/v1/chat/completions/input_tokens")
@blueprint.post("/chat/completions/input_tokens")
async def count_chat() -> Response:
    return _openai_count(await _render(ChatBody))


@blueprint.post("/v1/responses/input_tokens")
@blueprint.post("/responses/input_tokens")
async def count_responses() -> Response:
    return _openai_count(await _render(ResponsesBody))


def _openai_count(rendered: Rendered) -> Response:
    return json_response({"object": "response.input_tokens", "input_tokens": len(rendered.tokens)})


async def _render(dialect: type[ConversationBody]) -> Rendered:
    limits = context.settings().limits
    fields = await read_json()
    body = await digest(lambda: typed(fields, dialect))
    chat = (await context.hold(body.model)).chat
    return await in_thread(lambda: chat.render(body.conversation(limits)))


def _tokens(body: TokenizeBody, vocabulary: Vocabulary) -> list[int] | list[Json]:
    tokens: list[int] = []
    for index, piece in enumerate(raw_prompt(body.content, "content").pieces):
        if isinstance(piece, int):
            tokens.append(piece)
        else:
            first = body.add_special and index == 0
            tokens += vocabulary.tokenize(piece, add_special=first, parse_special=body.parse_special)
    vocabulary.check(tokens, "content")
    return [{"id": token, "piece": _piece(vocabulary.piece(token))} for token in tokens] if body.with_pieces else tokens


def _piece(data: bytes) -> str | list[int]:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return list(data)
