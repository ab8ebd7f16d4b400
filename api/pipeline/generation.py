"""From a body to a running generation, and on to its reply. Every dialect takes this one way."""

import dataclasses
from collections.abc import AsyncIterator
from typing import TypeVar

import anyio.to_thread
from msgspec.structs import replace

from actors.front.models.loaded import LoadedModel
from api.dialects.base import Body, Exchange, Reply
from api.dialects.conversation import ConversationBody
from api.dialects.preamble import with_preamble
from api.dialects.wire import Json
from api.keys.jobs import capped
from api.pipeline import debug_log, events, next_turn
from api.pipeline.call import Call
from api.pipeline.preparing import ModelPreparer
from api.pipeline.stages import EventSource, submit
from api.pipeline.storing import Storage, marked_for_cache, named_stream, read_store
from api.pipeline.translation import top_probs, translate
from api.store.recall import Recall
from runtime.errors import ContextOverflow, RequestError
from runtime.request.params import SamplingParams
from runtime.request.prompts import Conversation, Request
from runtime.request.tasks import PromptText
from runtime.status import Caller

_Body = TypeVar("_Body", bound=Body)
# A whole reply, or the bytes of a streamed one.
Answer = Json | list[Json] | AsyncIterator[bytes]


async def read(call: Call, dialect: type[_Body], sent: Json) -> tuple[_Body, Json]:
    """Parse a request's JSON. Return the dialect's body, and the JSON that the engine's parameters are read from."""
    call.asker = call.caller(dialect.dialect)
    body, fields = await call.offload(lambda: dialect.read(sent))
    debug_log.log_request(call, sent)
    return body, fields


async def generate(call: Call, body: Body, fields: Json, stream_name: str = "") -> Answer:
    """Submit a body's jobs, and return the whole reply or its stream.

    Raises RequestError for whatever can be refused before a stream begins. A client can resume a stream that has a
    `stream_name`.
    """
    with named_stream(call, stream_name if body.stream else ""):
        store = read_store(fields)
        await _recall(call, body)
        caller = call.caller(body.dialect, body.end_user())
        model = await call.hold(body.model, caller, keep_alive=body.idle_seconds())
        body = body.for_model(model)
        request = await _request(call, body, fields, model)
        exchange = _exchange(call, body, fields, model, request)
        try:
            request, jobs = await body.prepare(request, ModelPreparer(call, model))
        except ContextOverflow as overflow:
            if not (body.stream and body.overflow_in_stream):
                raise
            call.log_refusal(overflow)
            return _failed_stream(body.reply(exchange), overflow)
        reply = await call.offload(lambda: body.reply(dataclasses.replace(exchange, jobs=jobs)))
        storage = Storage.of(call, body, reply, store)
        if storage:
            storage = storage.with_job(call, body, fields, model, jobs, reply)
        jobs[:] = marked_for_cache(call, jobs, storage, store)
        next_turn.follow(call, model, jobs, reply, caller.user)
        channel = submit(call, model, jobs, _described(caller, request, reply), reply)
        if body.stream or (storage and storage.background):
            return await _stream(call, body, reply, channel, storage)
        return await _whole(call, reply, channel, storage)


async def render(call: Call, body: ConversationBody) -> PromptText:
    """Return the prompt that `generate` would evaluate, however long it is."""
    await _recall(call, body)
    model = await call.hold(body.model)
    chat = await call.offload(lambda: body.conversation(call.settings.limits))
    return await ModelPreparer(call, model).render(with_preamble(chat, model.settings))


async def _recall(call: Call, body: Body) -> None:
    """Fetch the stored items that the body refers to. They count towards its size limit and the memory budget."""
    reader = call.reader()
    stored = Recall(reader, room=call.settings.limits.max_body_size - call.body_size)
    await body.recall(stored)
    if stored.size:
        reader.charge(stored.size)
        call.body_size += stored.size


async def _request(call: Call, body: Body, fields: Json, model: LoadedModel) -> Request:
    limits = call.settings.limits
    request = await call.offload(lambda: translate(body, fields, model.defaults, call.conversation, limits))
    # The limits are applied this early so that the reply states the one in force, and so that truncating the prompt
    # leaves room for no more than that.
    request = replace(request, params=_within_server_cap(capped(request.params, call.key), model))
    if body.takes_preamble and isinstance(chat := request.prompts[0], Conversation):
        return replace(request, prompts=(with_preamble(chat, model.settings),))
    return request


def _within_server_cap(params: SamplingParams, model: LoadedModel) -> SamplingParams:
    most = model.settings.engine.max_reply_tokens
    return replace(params, n_predict=most) if most and not 0 <= params.n_predict <= most else params


def _exchange(call: Call, body: Body, fields: Json, model: LoadedModel, request: Request) -> Exchange:
    """Return what the reply needs to know of its request. The jobs are filled in once they are prepared."""
    return Exchange(
        model=model.name,
        vocabulary=model.vocabulary,
        params=request.params,
        jobs=[],
        stream=body.stream,
        verbose=debug_log.is_on(call) if body.verbose is None else body.verbose,
        top_probs=top_probs(body.implied() | fields, request.params),
        began=call.began,
        load_seconds=call.waited,
    )


def _described(caller: Caller, request: Request, reply: Reply) -> Caller:
    """Add to the caller the reply's id and where each message stood in the body, which explains a cache miss."""
    chat = next((prompt for prompt in request.prompts if isinstance(prompt, Conversation)), None)
    places = tuple(message.place for message in chat.messages) if chat else ()
    return replace(caller, reply=reply.completion_id, places=places)


async def _whole(call: Call, reply: Reply, channel: EventSource, storage: Storage | None) -> Answer:
    await events.gather(reply, channel)
    is_large = reply.exchange.params.n_probs or len(reply.choices) > 1
    whole = await anyio.to_thread.run_sync(reply.whole) if is_large else reply.whole()
    debug_log.log_reply(call, whole)
    if storage and isinstance(whole, dict):
        return await storage.save(call, whole)
    return whole


async def _stream(call: Call, body: Body, reply: Reply, channel: EventSource, storage: Storage | None) -> Answer:
    """Return the reply's stream. For a background request with no stream, return the response that has begun.

    A stored reply is streamed into the store, and the client follows it from there.
    """
    interval = call.settings.http.sse_ping_interval if body.sse_ping_interval is None else body.sse_ping_interval
    # A stored reply has heartbeats of its own, for its readers.
    chunks = events.stream(reply, channel, interval if body.has_heartbeats and not storage else 0)
    if debug_log.is_on(call):
        chunks = debug_log.logged(chunks, reply, call.id)
    if not storage:
        return chunks
    run = await storage.start(call, reply, chunks, interval)
    return run.follow() if body.stream else run.response


async def _failed_stream(reply: Reply, error: RequestError) -> AsyncIterator[bytes]:
    yield reply.start() + reply.error(error)
