"""Ollama's routes: those that run a model, those that describe models, and the refused ones that would change them."""

import time
from typing import Annotated, Any

import anyio.to_thread
import structlog
from msgspec import Meta, Struct
from quart import Blueprint, Response, request

from api.dialects.base import note_ignored
from api.dialects.embeddings import EmbeddingsBody, read_vector
from api.dialects.ollama.body import ChatBody, GenerateBody, OllamaBody
from api.dialects.ollama.cards import Card
from api.dialects.ollama.common import CommonFields, nanoseconds
from api.dialects.ollama.reply import ChatReply, GenerateReply, envelope
from api.dialects.wire import Json, encode, typed
from api.http.body import read_json
from api.http.context import conversation_key, current
from api.http.replies import answer_response, json_response
from api.pipeline import generation
from api.pipeline.embedding import evaluate
from api.routes import page, unsupported
from runtime import __version__
from runtime.errors import Fault, RequestError
from runtime.request.prompts import RawPrompt

blueprint = Blueprint("ollama", __name__)
_log = structlog.get_logger()
# Apps compare this with the release of Ollama that brought a feature, so it cannot be slotwise's own version.
_OLLAMA_VERSION = "0.14.0"
_NO_PULL = (
    "the operator chooses the models; fetch one with `slotwise pull`, or with Ollama into the store that --models-dir "
    "names"
)
REFUSED = {
    "slotwise sends no model anywhere": ("POST /api/push",),
    "give a model its settings in a [models.NAME] table of --config": (
        "POST /api/create",
        "POST /api/blobs/<digest>",
        "HEAD /api/blobs/<digest>",
    ),
    "give a model another name with `alias` in --config": ("POST /api/copy",),
    "slotwise never changes an Ollama store; remove the model with Ollama, or delete its file": ("DELETE /api/delete",),
}


class TextInput(Struct, forbid_unknown_fields=True):
    text: str


class EmbedBody(Struct):
    input: str | TextInput | list[str | TextInput] = ""
    truncate: bool = True
    dimensions: Annotated[int, Meta(ge=0)] = 0


class OldEmbedBody(Struct):
    prompt: str = ""


@blueprint.post("/api/chat")
async def chat() -> Response:
    return await _generate(ChatBody, ChatReply.said())


@blueprint.post("/api/generate")
async def generate() -> Response:
    return await _generate(GenerateBody, GenerateReply.said())


@blueprint.post("/api/embed")
async def embed() -> Response:
    fields = await read_json()
    body = await current().offload(lambda: typed(fields, EmbedBody))
    inputs = body.input if isinstance(body.input, list) else [body.input] if body.input else []
    reply = await _embed([each if isinstance(each, str) else each.text for each in inputs], body, fields, norm=2)
    spent = {"total_duration": time.perf_counter() - current().began, "load_duration": current().waited}
    return await anyio.to_thread.run_sync(
        json_response, reply | {name: nanoseconds(seconds) for name, seconds in spent.items()}
    )


@blueprint.post("/api/embeddings")
async def embed_one() -> Response:
    """The older route, which neither cuts its text nor normalises its vector."""
    fields = await read_json()
    text = typed(fields, OldEmbedBody).prompt
    if not text and "input" in fields:
        raise RequestError("/api/embeddings takes a `prompt`; send `input` to /api/embed", param="input")
    reply = await _embed([text] if text else [], EmbedBody(truncate=False), fields, norm=-1)
    return json_response({"embedding": next(iter(reply["embeddings"]), [])})


async def _generate(dialect: type[OllamaBody], nothing_said: Json) -> Response:
    call = current()
    call.conversation = conversation_key(request.headers)
    body, fields = await generation.read(call, dialect, await read_json())
    if body.empty:
        done_reason = await _load_or_unload(body.model, body.idle_seconds())
        return json_response(envelope(body.model or "", nothing_said, done_reason))
    return answer_response(await generation.generate(call, body, fields), "application/x-ndjson")


async def _embed(texts: list[str], body: EmbedBody, fields: Json, norm: int) -> Json:
    common = typed(fields, CommonFields)
    lora = (await current().offload(common.parameters)).get("lora")
    if not texts:
        await _load_or_unload(common.model, common.idle_seconds())
        return {"model": common.model or "", "embeddings": []}
    caller = current().caller(OllamaBody.dialect)
    loaded = await current().hold(common.model, caller, keep_alive=common.idle_seconds())
    if loaded.settings.engine.embeddings and loaded.info.pooling == "none":
        raise RequestError("This model gives a vector for each token: set --pooling", fault=Fault.NOT_SUPPORTED)
    if body.dimensions > loaded.info.n_embd:
        note_ignored("a request for longer vectors than the model makes", "dimensions")
    prompts = tuple(RawPrompt((text,)) for text in texts)
    results = await evaluate(
        current(), loaded, prompts, "input", EmbeddingsBody(truncate=body.truncate, lora=lora), caller
    )
    longest = min(loaded.info.n_ctx, loaded.info.n_ubatch)
    if body.truncate and (full := sum(result.usage.prompt >= longest for result in results)):
        _log.warning("embedding only the start of long inputs", id=caller.id, inputs=full, tokens=longest)

    def vectors() -> list[Any]:
        return [read_vector(result.vectors[0], body.dimensions or None, norm).tolist() for result in results]

    return {
        "model": common.model or loaded.name,
        "embeddings": await anyio.to_thread.run_sync(vectors),
        "prompt_eval_count": sum(result.usage.prompt for result in results),
    }


async def _load_or_unload(model: str | None, idle_seconds: float | None) -> str:
    """Returns which it did. A model is unloaded once its requests have ended, so nobody is cut off."""
    if idle_seconds != 0:
        await current().hold(model, keep_alive=idle_seconds)
        return "load"
    current().require_admin("unload a model")
    manager = current().manager
    await manager.catalog.look_for(model)
    if manager.state(name := current().resolve(model)) != "unloaded":
        manager.keep_alive(name, 0)
    return "unload"


class ShowBody(Struct):
    model: str | None = None
    name: str | None = None
    verbose: bool = False


class PullBody(Struct):
    model: str | None = None
    name: str | None = None
    stream: bool = True


@blueprint.get("/api/version")
async def version() -> Response:
    return json_response({"version": _OLLAMA_VERSION, "slotwise": __version__})


@blueprint.get("/")
async def probe() -> Response:
    """Ollama's apps ask this to see if it runs, and some compare the words. A browser gets the web page."""
    has_store = any(offer.settings.modelfile for offer in current().manager.catalog.offers.values())
    if has_store and "text/html" not in request.headers.get("Accept", ""):
        return Response("Ollama is running", content_type="text/plain; charset=utf-8")
    # Ollama's command line asks with HEAD, and works without a store too.
    if request.method == "HEAD" and not current().settings.http.ui:
        return Response("")
    return await page.show_file()


@blueprint.get("/api/tags")
async def tags() -> Response:
    await current().manager.catalog.rescan()
    usable, adapters = current().model_names(), current().manager.adapters.names
    cards = await _cards([*usable, *(name for name, adapter in adapters.items() if adapter.model in usable)])
    return json_response({"models": [card.listed() for card in cards]})


@blueprint.get("/api/ps")
async def running() -> Response:
    cards = await _cards([name for name in current().model_names() if current().manager.status(name).loaded])
    return json_response({"models": [card.running() for card in cards]})


@blueprint.post("/api/show")
async def show() -> Response:
    body = typed(await read_json(), ShowBody)
    if body.verbose:
        note_ignored("a request for a model's whole vocabulary", "verbose")
    await current().manager.catalog.look_for(name := body.model or body.name)
    (card,) = await _cards([current().resolve(name)])
    return json_response(card.shown())


@blueprint.post("/api/pull")
async def pull() -> Response:
    """Apps pull their model at every start. That succeeds for one that is served already, and nothing is fetched."""
    body = typed(await read_json(), PullBody)
    name = body.model or body.name
    await current().manager.catalog.look_for(name)
    try:
        current().resolve(name)
    except RequestError as error:
        if error.fault is not Fault.NOT_FOUND:
            raise
        raise RequestError(f"model '{name}' is not served, and {_NO_PULL}", fault=Fault.NOT_SUPPORTED) from None
    note_ignored("a request to update a model that is served", name or "")
    done = {"status": "success"}
    return Response(encode(done) + b"\n", content_type="application/x-ndjson") if body.stream else json_response(done)


async def _cards(names: list[str]) -> list[Card]:
    settings = current().settings
    statuses = {name: current().manager.status(current().resolve(name)) for name in names}
    return await anyio.to_thread.run_sync(
        lambda: [Card(name, status, settings) for name, status in statuses.items()], abandon_on_cancel=True
    )


unsupported.add_refusals(blueprint, REFUSED)
