"""Whether the server is up, what it serves, and what a model and its adapters are like."""

import time

import anyio.to_thread
from quart import Blueprint, Response, request

from actors.front.models.downloads import Download
from actors.front.models.loaded import LoadedModel
from actors.front.models.managed import ModelStatus
from actors.front.models.manager import ModelManager
from api.dialects.native.objects import params_json
from api.dialects.wire import Json
from api.http import context
from api.http.body import read_json_list
from api.http.context import current
from api.http.replies import json_response
from runtime import __version__
from runtime.errors import Fault, RequestError
from runtime.models.downloaded import DownloadRecords
from runtime.request.adapters import adapter_set
from runtime.request.params import SamplingParams
from runtime.request.reading import read_params
from runtime.settings.keys import Key

blueprint = Blueprint("models", __name__)
_STARTED = int(time.time())
_BUILD = f"slotwise {__version__}"


@blueprint.get("/health")
@blueprint.get("/v1/health")
async def health() -> Response:
    """With several models, one's trouble is not the server's."""
    manager = current().manager
    current().logged = True  # an answer to a probe is no refusal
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
    manager, key = current().manager, current().key
    reloaded = {}
    if context.query_switch("reload"):
        current().require_admin("reload the settings")
        reloaded["needs_restart"] = await current().reload()
    else:
        await manager.catalog.rescan()
    downloads = await _downloads() if key.admin and manager.several else {}
    usable = [name for name in current().model_names() if not manager.catalog.offers[name].hidden]
    names = [*usable, *(name for name, adapter in manager.adapters.names.items() if adapter.model in usable)]
    # `models` is the list in Ollama's shape, which some clients read instead.
    ollama = [{"name": name, "model": name, "type": "model", "capabilities": _capabilities(name)} for name in names]
    data = {name: model_json(manager, key, name) for name in names}
    for name, status in downloads.items():
        data[name] = data.get(name, {"id": name, "object": "model", "source": "cache"}) | {"status": status}
    page = {"has_more": False, "first_id": names[0] if names else None, "last_id": names[-1] if names else None}
    return json_response({"object": "list", "data": list(data.values()), "models": ollama, **page, **reloaded})


@blueprint.get("/v1/models/<path:name>")
async def model(name: str) -> Response:
    manager = current().manager
    await manager.catalog.look_for(name)
    name, own = manager.catalog.known_as(name) or name, current().resolve(name)
    return json_response(model_json(manager, current().key, name if name in manager.adapters.names else own))


async def _downloads() -> dict[str, Json]:
    """The status of each that is not whole. Only llama-server's route has them, since they cannot be used."""
    if request.path != "/models":
        return {}
    settings = current().settings
    records = DownloadRecords(settings.data_dir, settings.server_dir)
    broken = await anyio.to_thread.run_sync(lambda: [name for name, r in records.all().items() if not r.whole])
    running = current().manager.downloads.running
    return {name: {"value": "incomplete"} for name in broken if name not in current().manager.aliases()} | {
        name: {"value": "downloading", "progress": progress_json(download)} for name, download in running.items()
    }


def progress_json(download: Download) -> Json:
    return {file: {"done": step.done, "total": step.total} for file, step in download.progress.items()}


def _capabilities(name: str) -> list[str]:
    loaded = current().manager.status(current().resolve(name)).loaded
    return ["completion", "multimodal"] if loaded and loaded.modalities else ["completion"]


def model_json(manager: ModelManager, key: Key, name: str) -> Json:
    """OpenAI's and llama-server's fields, and then Anthropic's."""
    if adapter := manager.adapters.names.get(name):
        # `parent` is how vLLM marks an adapter.
        own = {"id": name, "display_name": name, "aliases": [], "parent": adapter.model}
        return model_json(manager, key, adapter.model) | own
    status = manager.status(name)
    loaded, offer = status.loaded or status.last, status.offer
    entry: Json = {
        "id": name,
        "aliases": sorted(offer.settings.source.alias),
        "tags": sorted(set(offer.settings.source.tags)),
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
    if manager.several:
        entry |= {"status": status_json(status, key), "source": offer.origin}
        entry |= {"pinned": status.pinned, "shares_with": list(filter(key.may_use, status.shares_with))}
        entry |= {"path": str(offer.path)} if key.admin and offer.path else {}
    if key.admin and name in manager.catalog.reverted:
        entry["reload_error"] = manager.catalog.reverted[name]
    return entry


def status_json(status: ModelStatus, key: Key) -> Json:
    """The list is open to callers without a key, and the cause of a failure names files."""
    failure = {"failed": True, **({"error": status.error} if key.admin else {})} if status.error else {}
    return {"value": status.state, **failure}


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


@blueprint.get("/props")
async def props() -> Response:
    """Asking neither wakes a model nor keeps it awake."""
    manager, http, asked = current().manager, current().settings.http, request.args.get("model")
    if manager.several and not asked:
        return json_response(_router_props())
    await manager.catalog.look_for(asked)
    asked = manager.catalog.known_as(asked)
    status = manager.status(current().resolve(asked))
    # A model that is on its way out may have other settings than those that are now on offer.
    known = status.loaded or status.last
    is_current = not status.outdated
    loaded = manager.adapters.as_asked(known, asked) if known and is_current else await current().hold(asked)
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
            "build_info": _BUILD,
            "is_sleeping": bool(is_current and status.last),
        }
    )


@blueprint.get("/tokenizer_info")
async def tokenizer_info() -> Response:
    """vLLM's route, by which lm-eval finds out that it can tokenise here."""
    loaded = await current().hold(request.args.get("model"))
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


def _router_props() -> Json:
    router = current().settings.router
    return {
        "role": "router",
        "max_instances": router.models_max,
        "models_autoload": router.models_autoload,
        "model_alias": "slotwise",
        "model_path": "none",
        "default_generation_settings": {"params": {}, "n_ctx": 0},
        "build_info": _BUILD,
    }


@blueprint.get("/lora-adapters")
async def adapters() -> Response:
    catalog, asked = current().manager.adapters, request.args.get("model")
    # Front ends ask at start-up and name no model, which must neither fail nor load one.
    if not any(catalog.files[name] for name in ([current().resolve(asked)] if asked else current().model_names())):
        return json_response([])
    model = current().resolve(asked)
    loaded = await current().hold(model)
    scales = dict(catalog.defaults.get(model, ()))
    names = {adapter.id: name for name, adapter in catalog.names.items() if adapter.model == model}
    return json_response(
        [
            {
                "id": id,
                "name": names[id],
                "path": catalog.files[model][id].path,
                "scale": scales.get(id, 0.0),
                "task_name": adapter.task_name,
                "prompt_prefix": adapter.prompt_prefix,
            }
            for id, adapter in enumerate(loaded.info.adapters)
        ]
    )


@blueprint.post("/lora-adapters")
async def set_defaults() -> Response:
    """An adapter that the body leaves out is turned off. Requests that have begun keep the adapters that they have."""
    current().require_admin("set the adapters for everybody")
    catalog, model = current().manager.adapters, current().resolve(request.args.get("model"))
    scales = read_params({"lora": await read_json_list()}, SamplingParams()).lora
    catalog.defaults[model] = adapter_set(scales, len(catalog.files[model]))
    return json_response({"success": True})
