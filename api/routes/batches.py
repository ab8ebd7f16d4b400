"""OpenAI's Batch API, Anthropic's Message Batches, and the list of all batches with their progress."""

import functools
import time

from msgspec.structs import replace
from quart import Blueprint, Response, request

from api.batches.anthropic import MessageBatchQuery, message_batch_object
from api.batches.openai import BatchQuery, NewBatch, batch_object, whole_seconds
from api.batches.records import Batch, Dialect, cancelled
from api.batches.store import not_found
from api.dialects.wire import Json, page_of, typed
from api.http.body import read_json, stream_body
from api.http.context import current
from api.http.replies import event_stream, json_response
from api.pipeline.batches.deletion import delete_batch
from api.pipeline.batches.intake import accept_file, accept_messages
from api.pipeline.batches.line import why_waiting
from runtime.errors import Fault, RequestError

blueprint = Blueprint("batches", __name__)

_OVERVIEW_ROWS = 100


@blueprint.post("/v1/batches")
async def create_batch() -> Response:
    return json_response(_openai(await accept_file(current(), typed(await read_json(), NewBatch))))


@blueprint.get("/v1/batches")
async def list_batches() -> Response:
    query = typed(request.args.to_dict(), BatchQuery)
    batches, has_more = await _page("openai", query.limit, after=query.after)
    return json_response({"object": "list", **page_of(list(map(_openai, batches)), has_more)})


@blueprint.get("/v1/batches/<id>")
async def get_batch(id: str) -> Response:
    return json_response(_openai(await _own(id, "openai")))


@blueprint.post("/v1/batches/<id>/cancel")
async def cancel_batch(id: str) -> Response:
    return json_response(_openai(await _cancel(await _own(id, "openai"))))


@blueprint.delete("/v1/batches/<id>")
async def delete_openai_batch(id: str) -> Response:
    await delete_batch(current(), await _own(id, "openai"))
    return json_response({"id": id, "object": "batch", "deleted": True})


@blueprint.post("/v1/messages/batches")
async def create_message_batch() -> Response:
    return json_response(_anthropic(await accept_messages(current(), stream_body())))


@blueprint.get("/v1/messages/batches")
async def list_message_batches() -> Response:
    query = typed(request.args.to_dict(), MessageBatchQuery)
    if query.after_id and query.before_id:
        raise RequestError("Give `after_id` or `before_id`, not both", param="before_id")
    batches, has_more = await _page("anthropic", query.limit, after=query.after_id, before=query.before_id)
    return json_response(page_of(list(map(_anthropic, batches)), has_more))


@blueprint.get("/v1/messages/batches/<id>")
async def get_message_batch(id: str) -> Response:
    return json_response(_anthropic(await _own(id, "anthropic")))


@blueprint.post("/v1/messages/batches/<id>/cancel")
async def cancel_message_batch(id: str) -> Response:
    return json_response(_anthropic(await _cancel(await _own(id, "anthropic"))))


@blueprint.delete("/v1/messages/batches/<id>")
async def delete_message_batch(id: str) -> Response:
    await delete_batch(current(), await _own(id, "anthropic"))
    return json_response({"id": id, "message_batch_id": id, "type": "message_batch_deleted"})


@blueprint.get("/v1/messages/batches/<id>/results")
async def message_batch_results(id: str) -> Response:
    call, batch = current(), await _own(id, "anthropic")
    if not (batch.ended and batch.output_file_id):
        raise RequestError("The batch has no results yet; wait until its `processing_status` is `ended`")
    if not (file := await call.files.find(batch.owner, batch.output_file_id)):
        raise RequestError("The file of the batch's results has been deleted", fault=Fault.NOT_FOUND)
    return event_stream(await call.files.stream(file, call.holds), "application/x-jsonl")


@blueprint.get("/batches")
async def overview() -> Response:
    key = current().key
    owner = None if key.admin else key.owner
    batches = await current().batches.look(lambda catalog: catalog.overview(owner, _OVERVIEW_ROWS))
    return json_response({"data": list(map(_progress, batches or []))})


@blueprint.post("/batches/<id>/cancel")
async def cancel_any(id: str) -> Response:
    key = current().key
    batch = await current().batches.look(lambda catalog: catalog.find(id))
    if not (batch and (key.admin or batch.owner == key.owner)):
        raise not_found(id)
    return json_response(_progress(await _cancel(batch)))


async def _own(id: str, dialect: Dialect) -> Batch:
    batch = await current().batches.look(lambda catalog: catalog.find(id))
    if not (batch and batch.owner == current().key.owner and batch.dialect == dialect):
        raise not_found(id)
    return batch


async def _page(
    dialect: Dialect, limit: int, *, after: str | None = None, before: str | None = None
) -> tuple[list[Batch], bool]:
    """Return batches, newest first, and whether there are more in the direction of travel."""
    store, owner = current().batches, current().key.owner
    if before:
        found = await store.look(lambda catalog: catalog.newer(owner, dialect, before, limit + 1)) or []
        return found[:limit][::-1], len(found) > limit
    found = await store.look(lambda catalog: catalog.older(owner, dialect, after or None, limit + 1)) or []
    return found[:limit], len(found) > limit


async def _cancel(batch: Batch) -> Batch:
    store = current().batches
    batch = await store.update(batch.id, functools.partial(cancelled, now=time.time()))
    store.notify()
    return batch


def _explained(batch: Batch) -> Batch:
    return replace(batch, waiting=why_waiting(batch, current().manager, current().keyring))


def _openai(batch: Batch) -> Json:
    return batch_object(_explained(batch))


def _anthropic(batch: Batch) -> Json:
    """Anthropic's SDKs send the key to `results_url`, so it has the scheme by which a proxy was reached."""
    scheme = "https" if request.headers.get("X-Forwarded-Proto") == "https" else request.scheme
    path = f"{current().settings.http.api_prefix}/v1/messages/batches/{batch.id}/results"
    return message_batch_object(batch, f"{scheme}://{request.host}{path}")


def _progress(batch: Batch) -> Json:
    return {
        "id": batch.id,
        "key": batch.key_name,
        "endpoint": batch.endpoint,
        "models": [batch.sole_model] if batch.sole_model else batch.models,
        "status": batch.status,
        "total": batch.tally.total,
        "completed": batch.tally.succeeded,
        "failed": batch.tally.failed,
        "created_at": int(batch.created),
        "expires_at": int(batch.expires),
        "ended_at": whole_seconds(batch.ended),
        "seconds_left": batch.seconds_left,
        "waiting": _explained(batch).waiting,
        "error": batch.error,
    }
