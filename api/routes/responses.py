"""Stored responses, and llama-server's resumable streams: reading one again, stopping it, and deleting it."""

import functools
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from msgspec import Meta, Struct, field
from quart import Blueprint, Response, request

from actors.front.models.forget import forget
from api.dialects.base import check_limit
from api.dialects.responses.listing import PageQuery, listed, page
from api.dialects.wire import Json, typed
from api.http.body import read_json
from api.http.context import current
from api.http.replies import event_stream, json_response
from api.store.reading import Reader
from api.store.records import stream_stored_as
from runtime.errors import Fault, RequestError
from runtime.request.params import INT32_MAX

if TYPE_CHECKING:
    from api.store.database import Database

_T = TypeVar("_T")
blueprint = Blueprint("responses", __name__)


class RetrieveQuery(Struct):
    stream: bool = False
    starting_after: Annotated[int, Meta(ge=-1, le=INT32_MAX)] = -1


@blueprint.get("/v1/responses/<id>")
@blueprint.get("/responses/<id>")
async def retrieve(id: str) -> Response:
    query, reader = typed(request.args.to_dict(), RetrieveQuery), current().reader()
    found = _known(await reader.response(id), id)
    if not query.stream:
        return _charged(reader, await reader.current(found))
    return event_stream(reader.events_after(found, query.starting_after))


@blueprint.post("/v1/responses/<id>/cancel")
@blueprint.post("/responses/<id>/cancel")
async def cancel(id: str) -> Response:
    reader = current().reader()
    return _charged(reader, await reader.current(await reader.cancel(_known(await reader.response(id), id))))


@blueprint.delete("/v1/responses/<id>")
@blueprint.delete("/responses/<id>")
async def delete(id: str) -> Response:
    recorder, reader = current().recorder, current().reader()
    record = _known(await reader.record(id), id)
    if run := recorder.response(current().key.owner, id):
        await reader.cancel(run)
    # In this order, since the cache can no longer be reached through a response that is gone.
    await forget(current().manager, id)
    await reader.store.erase(lambda database: database.delete(record.number))
    return json_response({"id": id, "object": "response.deleted", "deleted": True})


@blueprint.get("/v1/responses/<id>/input_items")
@blueprint.get("/responses/<id>/input_items")
async def input_items(id: str) -> Response:
    query = typed(request.args.to_dict(), PageQuery)
    reader = current().reader()
    record = _known(await reader.record(id), id)
    return _charged(reader, await reader.store.use(functools.partial(_page, record.number, query)))


def _charged(reader: Reader, stored: Json | None) -> Response:
    """The reply stays in memory for as long as its client takes to read it."""
    response = json_response(stored)
    reader.charge(response.content_length or 0)
    return response


def _known(found: _T | None, id: str) -> _T:
    """Another key's response is not found either, so that nobody learns that it exists."""
    if found is None:
        raise RequestError(f"Response with id '{id:.128}' not found.", fault=Fault.NOT_FOUND)
    return found


def _page(number: int, query: PageQuery, database: "Database") -> Json:
    with database.history(number) as (places, inputs):
        places = places[:inputs][:: 1 if query.order == "asc" else -1]
        ids = [place.id for place in places]
        if query.after and query.after not in ids:
            raise RequestError(f"The response has no input item '{query.after:.128}'", param="after")
        start = ids.index(query.after) + 1 if query.after else 0
        items = [listed(database.items.read(place), place.id) for place in places[start : start + query.limit]]
    return page(items, more=start + query.limit < len(places))


class StreamQuery(Struct):
    conv_id: Annotated[str, Meta(min_length=1)]
    offset: Annotated[int, Meta(ge=0, le=2**62)] = field(default=0, name="from")


class LookupBody(Struct):
    conversation_ids: list[Any] = []


@blueprint.get("/v1/stream")
async def resume() -> Response:
    query, reader = _query(), current().reader()
    if current().recorder.pending_streams.has(current().key.owner, query.conv_id):
        raise RequestError("The stream has not begun: its model may be loading", fault=Fault.UNAVAILABLE)
    if not (found := await reader.stream(query.conv_id)):
        raise RequestError("Stream not found or expired", fault=Fault.NOT_FOUND)
    return event_stream(reader.bytes_from(found, query.offset))


@blueprint.delete("/v1/stream")
async def stop() -> Response:
    owner, name = current().key.owner, _query().conv_id
    await current().recorder.delete_stream(owner, name)
    await forget(current().manager, stream_stored_as(owner, name))
    return Response(b"", status=204)


@blueprint.post("/v1/streams/lookup")
async def lookup() -> Response:
    asked = typed(await read_json(), LookupBody).conversation_ids
    check_limit(current().settings.limits, "max_inputs", len(asked), "conversations", "conversation_ids")
    streams = await current().reader().streams([name for name in asked if name and isinstance(name, str)])
    return json_response(
        [
            {
                "conversation_id": name,
                "is_done": not found.running,
                "total_bytes": found.length,
                "started_at": int(found.created),
                "completed_at": 0 if found.running else int(found.ended or found.created),
            }
            for name, found in sorted(streams.items())
        ]
    )


def _query() -> StreamQuery:
    return typed({name: value for name, value in request.args.items() if value}, StreamQuery)
