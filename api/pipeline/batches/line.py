"""One line's way through the pipeline, and the reasons for which it may not begin yet."""

import time

from actors.front.models.manager import ModelManager
from api.batches.records import Batch
from api.batches.requests import LineRequest
from api.dialects.base import Body
from api.dialects.embeddings import EmbeddingsBody
from api.dialects.messages.body import MessagesBody
from api.dialects.openai.chat import ChatBody
from api.dialects.openai.completions import CompletionsBody
from api.dialects.responses.body import ResponsesBody
from api.dialects.wire import Json
from api.keys.keyring import Keyring
from api.pipeline import embedding, generation
from api.pipeline.call import Call
from runtime.errors import RequestError

_DIALECTS: dict[str, type[Body]] = {
    "/v1/chat/completions": ChatBody,
    "/v1/completions": CompletionsBody,
    "/v1/responses": ResponsesBody,
    "/v1/messages": MessagesBody,
}
# A model that has been used more recently keeps its place, however long a batch then waits for one.
_IDLE_SECONDS = 120
# Otherwise a night's batch would leave its key no tokens for the day that follows.
_SHARE_OF_DAY = 0.8


async def answer(call: Call, request: LineRequest) -> Json:
    """Return the reply that the request would get over HTTP. Raises RequestError."""
    reply: generation.Answer
    if request.url == "/v1/embeddings":
        inputs = await embedding.read_inputs(call, EmbeddingsBody, request.body)
        if inputs.input is None:
            raise RequestError("`input` is required", param="input")
        reply = await embedding.embed(call, inputs, openai=True, finish=lambda reply: reply)
    else:
        # Unasked, thousands of stored responses would push the key's conversations out of the store.
        unstored = {"store": False} if request.url == "/v1/responses" else {}
        body, fields = await generation.read(call, _DIALECTS[request.url], unstored | request.body)
        for name in ("stream", "background"):
            if getattr(body, name, False):
                raise RequestError(f"`{name}` cannot be used in a batch, whose results are whole replies", param=name)
        reply = await generation.generate(call, body, fields)
    assert isinstance(reply, dict)
    return reply


def sole_model(manager: ModelManager) -> str:
    """The model of a server that has one. It is empty where requests choose theirs."""
    return "" if manager.several else manager.names()[0]


def offered_names(manager: ModelManager) -> frozenset[str]:
    """The names by which requests choose a model."""
    return frozenset([*manager.aliases(), *manager.adapters.names] if manager.several else [])


def why_not_here(batch: Batch, manager: ModelManager, keyring: Keyring) -> str | None:
    """Say why this server answers none of the batch's lines. A replica may, or this one after a change."""
    if batch.sole_model != sole_model(manager):
        wanted = f"the model {batch.sole_model} alone" if batch.sole_model else "several models"
        return f"it was sent to a server of {wanted}, which this one is not"
    if keyring.of_owner(batch.owner) is None:
        return "its API key was revoked, or has expired"
    return None


def why_waiting(batch: Batch, manager: ModelManager, keyring: Keyring) -> str | None:
    """Say what holds the batch up. No server reports on a batch that none of them runs."""
    reason = why_not_here(batch, manager, keyring) if batch.status == "in_progress" else None
    return reason or batch.waiting


def why_not_now(call: Call, model: str) -> str | None:
    """Say what a line would take from interactive requests if it began now, or what else it has to wait for."""
    manager, quotas, key = call.manager, call.observer.quotas, call.key
    bucket = quotas.bucket(key.name, time.monotonic())
    # Spending the rest would make the batch no faster, and would get the key's other requests refused.
    if bucket and bucket.level < bucket.per_minute / 2:
        return "it is held to its key's tokens per minute"
    if key.tokens_per_day and quotas.spent_today(key.name) >= key.tokens_per_day * _SHARE_OF_DAY:
        return "it has had its share of its key's tokens per day"
    if not manager.must_wait(model):
        return None
    status = manager.status(model)
    if status.state == "loading":
        return None
    if status.state == "loaded":
        return f"the model {model} is being unloaded"
    if manager.several and not (call.settings.router.models_autoload or status.asleep):
        return f"the model {model} is not loaded, and autoload is off"
    if not manager.has_room_for(model, _IDLE_SECONDS):
        return f"the model {model} has no room until another has been idle for {_IDLE_SECONDS} s"
    return None
