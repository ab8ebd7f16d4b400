"""A model's LoRA adapters, and the scales that apply to a request that asks for none."""

from quart import Blueprint, Response, request

from api import context
from api.body import read_json_list
from api.dialects.wire import json_response
from runtime.request.adapters import adapter_set
from runtime.request.params import SamplingParams
from runtime.request.reading import read_params

blueprint = Blueprint("adapters", __name__)


@blueprint.get("/lora-adapters")
async def adapters() -> Response:
    catalog, asked = context.manager().adapters, request.args.get("model")
    # Front ends ask at start-up and name no model, which must neither fail nor load one.
    if not any(catalog.files[name] for name in ([context.resolve(asked)] if asked else context.model_names())):
        return json_response([])
    model = context.resolve(asked)
    loaded = await context.hold(model)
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
    context.require_admin("set the adapters for everybody")
    catalog, model = context.manager().adapters, context.resolve(request.args.get("model"))
    scales = read_params({"lora": await read_json_list()}, SamplingParams()).lora
    catalog.defaults[model] = adapter_set(scales, len(catalog.files[model]))
    return json_response({"success": True})
