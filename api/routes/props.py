"""What a model is like, for clients that adapt to it."""

from quart import Blueprint, Response, request

from actors.front.model import LoadedModel
from api import context
from api.dialects.native import params_json
from api.dialects.wire import Json, json_response
from runtime import __version__

blueprint = Blueprint("props", __name__)
_BUILD = f"slotwise {__version__}"


@blueprint.get("/props")
async def props() -> Response:
    """Asking neither wakes a model nor keeps it awake."""
    manager, http, asked = context.manager(), context.settings().http, request.args.get("model")
    if manager.several and not asked:
        return json_response(_router_props())
    await manager.catalog.look_for(asked)
    asked = manager.catalog.known_as(asked)
    status = manager.status(context.resolve(asked))
    # A model that is on its way out may have other settings than those that are now on offer.
    known = status.loaded or status.last
    current = known and known.settings.adapters == status.offer.settings.adapters
    loaded = manager.adapters.as_asked(known, asked) if known and current else await context.hold(asked)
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
            "is_sleeping": bool(current and status.last),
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


def _router_props() -> Json:
    router = context.settings().router
    return {
        "role": "router",
        "max_instances": router.models_max,
        "models_autoload": router.models_autoload,
        "model_alias": "slotwise",
        "model_path": "none",
        "default_generation_settings": {"params": {}, "n_ctx": 0},
        "build_info": _BUILD,
    }
