"""Whether the server is up, and what it serves."""

import time

from quart import Blueprint, Response, request

from actors.front.model import LoadedModel
from api import context
from api.dialects.native import params_json
from api.dialects.wire import Json, json_response
from runtime import __version__
from runtime.errors import Fault, RequestError

blueprint = Blueprint("models", __name__)
_STARTED = int(time.time())


@blueprint.get("/health")
@blueprint.get("/v1/health")
async def health() -> Response:
    """With several models, one's trouble is not the server's."""
    manager = context.manager()
    context.current().logged = True  # an answer to a probe is no refusal
    if manager.closing:
        raise RequestError("Shutting down", fault=Fault.UNAVAILABLE)
    supervisors = [] if manager.several else [loaded.supervisor for loaded in manager.loaded_models()]
    if any(supervisor.failing for supervisor in supervisors):
        raise RequestError("The engine fails every request; the server's log has the cause", fault=Fault.UNAVAILABLE)
    if manager.starting or not all(supervisor.running for supervisor in supervisors):
        raise RequestError("Loading model", fault=Fault.UNAVAILABLE)
    return json_response({"status": "ok"})


@blueprint.get("/models")
@blueprint.get("/v1/models")
async def models() -> Response:
    await context.manager().catalog.rescan()
    usable, adapters = context.model_names(), context.manager().adapters.names
    names = [*usable, *(name for name, adapter in adapters.items() if adapter.model in usable)]
    # `models` is the list in Ollama's shape, which some clients read instead.
    ollama = [{"name": name, "model": name, "type": "model", "capabilities": _capabilities(name)} for name in names]
    page = {"has_more": False, "first_id": names[0] if names else None, "last_id": names[-1] if names else None}
    return json_response({"object": "list", "data": [_model(name) for name in names], "models": ollama, **page})


@blueprint.get("/v1/models/<path:name>")
async def model(name: str) -> Response:
    await context.manager().catalog.look_for(name)
    own = context.resolve(name)
    return json_response(_model(name if name in context.manager().adapters.names else own))


@blueprint.get("/props")
async def props() -> Response:
    http = context.settings().http
    loaded = await context.hold(request.args.get("model"))
    defaults = params_json(loaded.defaults, stream=False, redact=True)
    return json_response(
        {
            "default_generation_settings": {"params": defaults, "n_ctx": loaded.info.n_ctx},
            "total_slots": loaded.info.n_slots,
            "model_alias": loaded.name,
            "model_path": str(loaded.path),
            "modalities": {
                "vision": "image" in loaded.modalities,
                "video": False,
                "audio": "audio" in loaded.modalities,
            },
            "media_marker": loaded.settings.media.media_marker,
            "endpoint_slots": http.slots,
            "endpoint_props": False,
            "endpoint_metrics": http.metrics,
            "ui": http.ui,
            "chat_template": loaded.chat.source,
            "chat_template_caps": loaded.chat.capabilities,
            "bos_token": _spelling(loaded, loaded.vocabulary.bos) or "",
            "eos_token": _spelling(loaded, loaded.vocabulary.eos) or "",
            "build_info": f"slotwise {__version__}",
            "is_sleeping": False,
        }
    )


@blueprint.get("/tokenizer_info")
async def tokenizer_info() -> Response:
    """vLLM's route, by which lm-eval finds out that it can tokenise here."""
    loaded = await context.hold(request.args.get("model"))
    return json_response(
        {
            "tokenizer_class": "llama.cpp",
            "name_or_path": loaded.name,
            "vocab_size": loaded.vocabulary.size,
            "model_max_length": loaded.info.n_ctx,
            "bos_token": _spelling(loaded, loaded.vocabulary.bos),
            "eos_token": _spelling(loaded, loaded.vocabulary.eos),
            "chat_template": loaded.chat.source,
        }
    )


def _spelling(loaded: LoadedModel, token: int | None) -> str | None:
    return None if token is None else loaded.vocabulary.detokenize([token])


def _if_loaded(name: str) -> LoadedModel | None:
    own = context.resolve(name)
    return next((loaded for loaded in context.manager().loaded_models() if loaded.name == own), None)


def _capabilities(name: str) -> list[str]:
    loaded = _if_loaded(name)
    return ["completion", "multimodal"] if loaded and loaded.modalities else ["completion"]


def _model(name: str) -> Json:
    """OpenAI's and llama-server's fields, and then Anthropic's."""
    manager = context.manager()
    if adapter := manager.adapters.names.get(name):
        # `parent` is how vLLM marks an adapter.
        return _model(adapter.model) | {"id": name, "display_name": name, "aliases": [], "parent": adapter.model}
    loaded = _if_loaded(name)
    entry = {
        "id": name,
        "aliases": sorted(manager.source(name).alias),
        "tags": sorted(set(manager.source(name).tags)),
        "object": "model",
        "created": _STARTED,
        "owned_by": "slotwise",
        "meta": loaded and _meta(loaded),
        "architecture": loaded and {"input_modalities": ["text", *sorted(loaded.modalities)]},
        "type": "model",
        "display_name": name,
        "created_at": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(_STARTED)),
        "lifecycle": "active",
        "max_input_tokens": loaded and loaded.info.n_ctx,
    }
    return entry | {"status": {"value": manager.state(name)}} if manager.several else entry


def _meta(loaded: LoadedModel) -> Json:
    info = loaded.info
    return {
        "n_vocab": loaded.vocabulary.size,
        "n_ctx": info.n_ctx,
        "n_ctx_train": info.n_ctx_train,
        "n_embd": info.n_embd,
        "n_params": info.n_params,
        "size": info.model_bytes,
    }
