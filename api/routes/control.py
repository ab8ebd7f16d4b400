"""Steering a chat completion while it runs."""

from typing import Literal

from msgspec import Struct
from quart import Blueprint, Response

from api import context
from api.body import read_json, typed
from api.dialects.wire import json_response

blueprint = Blueprint("control", __name__)


class ControlBody(Struct):
    id: str
    action: Literal["reasoning_end"]


@blueprint.post("/v1/chat/completions/control")
async def control() -> Response:
    """The id says which model it is, so none is loaded for this."""
    body, scope = typed(await read_json(), ControlBody), context.scope()
    for loaded in scope.loaded_models():
        jobs = [s for s in loaded.supervisor.requests() if body.id and s.caller.reply == body.id and scope.sees(s)]
        if jobs:
            problem = loaded.supervisor.end_reasoning({status.job for status in jobs})
            return json_response({"success": False, "message": problem} if problem else {"success": True})
    return json_response({"success": False, "message": "no running completion has that id"})
