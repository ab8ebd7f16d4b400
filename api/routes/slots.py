"""Looking at slots and requests, and cancelling a request."""

import contextlib
import re
import time
from collections.abc import AsyncIterator
from typing import Any

import anyio
import msgspec
from quart import Blueprint, Response, request

from actors.front.models.loaded import LoadedModel
from api.dialects.native.objects import params_json
from api.http import context
from api.http.context import current
from api.keys.keyring import Keyring
from api.monitor.requests import request_view
from api.monitor.scope import Scope
from api.monitor.traces import RECENT_TRACES
from api.monitor.views import SlotView, engine_view
from runtime.errors import Fault, RequestError

FRAME_SECONDS = 0.25

blueprint = Blueprint("slots", __name__)


@blueprint.before_request
async def refuse_if_disabled() -> None:
    if not current().settings.http.slots:
        message = "This server does not support slots endpoint. Start it with `--slots`"
        raise RequestError(message, fault=Fault.NOT_SUPPORTED)


@blueprint.get("/slots")
async def list_slots() -> Response:
    scope = context.scope()
    slots = _slots(scope)
    if request.args.get("fail_on_no_slot") and slots and not _has_available_slot(scope):
        raise RequestError("no slot available", fault=Fault.UNAVAILABLE)
    return _json(slots)


@blueprint.get("/slots/<int(signed=True):number>")
async def show_slot(number: int) -> Response:
    scope = context.scope()
    if len(scope.names) > 1:
        raise RequestError(f"name the slot's model with ?model=, one of: {', '.join(scope.names)}", param="model")
    slots = _slots(scope)
    if not 0 <= number < len(slots):
        known = f"the slots are 0 to {len(slots) - 1}" if slots else "the model is not loaded"
        raise RequestError(f"there is no slot {number}: {known}", fault=Fault.NOT_FOUND)
    return _json(slots[number])


@blueprint.get("/slots/live")
async def follow_slots() -> Response:
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    frames = _frames(context.scope(), current().keyring, request.args.get("model"))
    return Response(frames, content_type="text/event-stream", headers=headers)


@blueprint.get("/requests")
async def list_requests() -> Response:
    if "id" in request.args:
        return await show_request(request.args["id"])
    scope = context.scope()
    live = scope.live(time.time())
    return _json(
        {
            "running": [view for view in live if view.state != "queued"],
            "queued": [view for view in live if view.state == "queued"],
            "recent": scope.recent(),
        }
    )


@blueprint.get("/requests/<path:request_id>")
async def show_request(request_id: str) -> Response:
    job = _job()
    if view := context.scope().trace(request_id, job, time.time()):
        return _json(view)
    message = f"no request that runs, or is among the last {RECENT_TRACES}, has {_which(request_id, job)}"
    raise RequestError(message, fault=Fault.NOT_FOUND)


@blueprint.delete("/requests")
async def cancel_request_in_query() -> Response:
    """For an id that cannot stand in a path, such as `.`."""
    if "id" not in request.args:
        raise RequestError("name the request to cancel with ?id=", param="id")
    return await cancel_request(request.args["id"])


@blueprint.delete("/requests/<path:request_id>")
async def cancel_request(request_id: str) -> Response:
    job, arrived = _job(), _number("arrived", r"[0-9]{1,18}(\.[0-9]{1,18})?")
    if not context.scope().cancel(request_id, job, float(arrived) if arrived else None):
        raise RequestError(f"no running or queued request has {_which(request_id, job)}", fault=Fault.NOT_FOUND)
    return _json({"id": request_id, "cancelled": True})


def _job() -> int | None:
    job = _number("job", "[0-9]{1,18}")
    return int(job) if job else None


def _number(name: str, pattern: str) -> str | None:
    given = request.args.get(name)
    if given is not None and not re.fullmatch(pattern, given):
        raise RequestError(f"`{name}` takes the number that /requests gives", param=name)
    return given


def _which(request_id: str, job: int | None) -> str:
    return f"the id '{request_id}'" + ("" if job is None else f" and the job {job}")


def _json(value: object) -> Response:
    return Response(msgspec.json.encode(value), content_type="application/json", headers={"Cache-Control": "no-store"})


async def _frames(scope: Scope, keyring: Keyring, model: str | None) -> AsyncIterator[bytes]:
    """Until the last requests have ended at shutdown, or the key may no longer look."""
    seen = 0
    with contextlib.suppress(RequestError):
        while key := keyring.renewed(scope.key):
            scope = Scope.select(scope.manager, scope.observer, key, model)
            frame, seen, last = scope.frame(time.time(), seen), scope.observer.ended, scope.manager.closed
            yield b"data: " + msgspec.json.encode(frame) + b"\n\n"
            if last:
                return
            await anyio.sleep(FRAME_SECONDS)


def _slots(scope: Scope) -> list[dict[str, Any]]:
    if scope.manager.starting:
        raise RequestError("Loading model", fault=Fault.UNAVAILABLE)
    now = time.time()
    return [
        ({"model": loaded.name} if scope.manager.several else {}) | _slot_json(scope, loaded, slot, now)
        for loaded in scope.loaded_models()
        for slot in scope.engine(loaded, now).slots
    ]


def _has_available_slot(scope: Scope) -> bool:
    engines = (engine_view(loaded, time.time()) for loaded in scope.loaded_models())
    return any(slot.available for engine in engines for slot in engine.slots)


def _slot_json(scope: Scope, loaded: LoadedModel, slot: SlotView, now: float) -> dict[str, Any]:
    """llama-server's fields, which describe the slot's current or latest request, then slotwise's."""
    last = loaded.supervisor.last_request(slot.id)
    last = last if last and scope.sees(last) else None
    params = last.params if last else loaded.defaults
    view = slot.request or (request_view(last, None, now) if last else None)
    busy = slot.state != "idle"
    generated = view.generated_tokens if view and busy else 0
    return {
        "id": slot.id,
        "n_ctx": loaded.info.n_ctx,
        "speculative": loaded.info.speculates,
        "is_processing": busy,
        "id_task": view.job if view else -1,
        "n_prompt_tokens": slot.held_tokens,
        "n_prompt_tokens_processed": view.evaluated_tokens if view else 0,
        "n_prompt_tokens_cache": view.cached_tokens if view else 0,
        "params": params_json(params, stream=bool(last and last.stream), redact=True),
        "next_token": [
            {
                "has_next_token": busy,
                "has_new_line": bool(busy and last and last.usage.has_new_line),
                "n_remain": max(0, params.n_predict - generated) if busy and params.n_predict >= 0 else -1,
                "n_decoded": generated,
            }
        ],
        "state": slot.state,
        "shared_tokens": slot.shared_tokens,
        "request": view,
        "next_turn": slot.next_turn,
    }
