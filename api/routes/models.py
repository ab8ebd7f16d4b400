"""Whether the server is up, and what it serves."""

import time

from quart import Blueprint, Response, request

from actors.replica import Replica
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
    fleet = context.fleet()
    if fleet.closing:
        raise RequestError("Shutting down", fault=Fault.UNAVAILABLE)
    if fleet.starting or not (fleet.several or all(replica.supervisor.healthy for replica in fleet.loaded())):
        raise RequestError("Loading model", fault=Fault.UNAVAILABLE)
    return json_response({"status": "ok"})


@blueprint.get("/models")
@blueprint.get("/v1/models")
async def models() -> Response:
    names = context.fleet().names()
    # `models` is the list in Ollama's shape, which some clients read instead.
    ollama = [{"name": name, "model": name, "type": "model", "capabilities": ["completion"]} for name in names]
    return json_response({"object": "list", "data": [_model(name) for name in names], "models": ollama})


@blueprint.get("/v1/models/<path:name>")
async def model(name: str) -> Response:
    return json_response(_model(context.fleet().resolve(name)))


@blueprint.get("/props")
async def props() -> Response:
    http = context.settings().http
    replica = await context.replica(request.args.get("model"))
    vocabulary = replica.vocabulary
    defaults = params_json(replica.defaults, stream=False, redact=True)
    return json_response(
        {
            "default_generation_settings": {"params": defaults, "n_ctx": replica.info.n_ctx},
            "total_slots": replica.info.n_slots,
            "model_alias": replica.name,
            "model_path": str(replica.path),
            "modalities": {"vision": False, "video": False, "audio": False},
            "endpoint_slots": http.slots,
            "endpoint_props": False,
            "endpoint_metrics": http.metrics,
            "ui": http.ui,
            "chat_template": replica.chat.source,
            "chat_template_caps": replica.chat.capabilities,
            "bos_token": "" if vocabulary.bos is None else vocabulary.detokenize([vocabulary.bos]),
            "eos_token": "" if vocabulary.eos is None else vocabulary.detokenize([vocabulary.eos]),
            "build_info": f"slotwise {__version__}",
            "is_sleeping": False,
        }
    )


def _model(name: str) -> Json:
    fleet = context.fleet()
    replica = next((replica for replica in fleet.loaded() if replica.name == name), None)
    entry = {
        "id": name,
        "aliases": sorted(fleet.source(name).alias),
        "tags": sorted(set(fleet.source(name).tags)),
        "object": "model",
        "created": _STARTED,
        "owned_by": "slotwise",
        "meta": replica and _meta(replica),
    }
    return entry | {"status": {"value": fleet.state(name)}} if fleet.several else entry


def _meta(replica: Replica) -> Json:
    info = replica.info
    return {
        "n_vocab": replica.vocabulary.size,
        "n_ctx": info.n_ctx,
        "n_ctx_train": info.n_ctx_train,
        "n_embd": info.n_embd,
        "n_params": info.n_params,
        "size": info.model_bytes,
    }
