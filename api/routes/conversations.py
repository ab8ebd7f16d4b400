"""Conversations: lists of items that the server keeps for a key, and that responses continue."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct
from quart import Blueprint, Response, request

from api.dialects.base import check_limit
from api.dialects.responses.compacted import unsealed
from api.dialects.responses.items import History
from api.dialects.responses.listing import PageQuery, conversation_not_found, page
from api.dialects.responses.recall import require_store, resolved
from api.dialects.responses.sealing import is_sealed
from api.dialects.wire import Json, new_id, typed
from api.http.body import read_json
from api.http.context import current
from api.http.replies import json_response
from api.media.placing import references
from api.store.recall import Recall, add_items
from runtime.errors import RequestError
from runtime.request.prompts import Conversation

if TYPE_CHECKING:
    from api.store.conversations import Conversations

blueprint = Blueprint("conversations", __name__)

# OpenAI's limits.
Metadata = Annotated[
    dict[Annotated[str, Meta(max_length=64)], Annotated[str, Meta(max_length=512)]], Meta(max_length=16)
]


class CreateConversationBody(Struct):
    items: list[Json] = []
    metadata: Metadata = {}


class UpdateConversationBody(Struct):
    metadata: Metadata = {}


class AddItemsBody(Struct):
    items: list[Json]


@blueprint.post("/v1/conversations")
@blueprint.post("/conversations")
async def create() -> Response:
    body = typed(await read_json(optional=True), CreateConversationBody)
    items, owner, id = await _checked(body.items), current().key.owner, new_id("conv_")
    created = await current().recorder.store.write(
        lambda database: database.conversations.create(owner, id, body.metadata, items),
        undo=lambda database: database.conversations.delete(owner, id),
    )
    return json_response(created)


@blueprint.get("/v1/conversations")
@blueprint.get("/conversations")
async def list_conversations() -> Response:
    query, call = typed(request.args.to_dict(), PageQuery), current()
    found = await call.recorder.store.use(lambda database: database.conversations.owned_page(call.key.owner, query))
    return json_response(found or page([], more=False))


@blueprint.get("/v1/conversations/<id>")
@blueprint.get("/conversations/<id>")
async def retrieve(id: str) -> Response:
    return await _reply(id, lambda conversations, owner: conversations.describe(owner, id))


@blueprint.post("/v1/conversations/<id>")
@blueprint.post("/conversations/<id>")
async def update(id: str) -> Response:
    sent = await read_json()
    if "metadata" not in sent:
        raise RequestError("`metadata` is required; null empties it", param="metadata")
    body = typed(sent, UpdateConversationBody)
    return await _reply(id, lambda conversations, owner: conversations.update(owner, id, body.metadata))


@blueprint.delete("/v1/conversations/<id>")
@blueprint.delete("/conversations/<id>")
async def delete(id: str) -> Response:
    await retrieve(id)
    owner = current().key.owner
    await current().recorder.store.erase(lambda database: database.conversations.delete(owner, id))
    return json_response({"id": id, "object": "conversation.deleted", "deleted": True})


@blueprint.post("/v1/conversations/<id>/items")
@blueprint.post("/conversations/<id>/items")
async def create_items(id: str) -> Response:
    items, reader = await _checked(typed(await read_json(), AddItemsBody).items), current().reader()
    added = await add_items(reader, id, lambda conversations: conversations.add(reader.owner, id, items))
    return json_response(page(added, more=False))


@blueprint.get("/v1/conversations/<id>/items")
@blueprint.get("/conversations/<id>/items")
async def list_items(id: str) -> Response:
    query, room = typed(request.args.to_dict(), PageQuery), current().settings.limits.max_body_size
    return await _reply(id, lambda conversations, owner: conversations.items_page(owner, id, query, room))


@blueprint.get("/v1/conversations/<id>/items/<item_id>")
@blueprint.get("/conversations/<id>/items/<item_id>")
async def retrieve_item(id: str, item_id: str) -> Response:
    return await _reply(id, lambda conversations, owner: conversations.item(owner, id, item_id))


@blueprint.delete("/v1/conversations/<id>/items/<item_id>")
@blueprint.delete("/conversations/<id>/items/<item_id>")
async def delete_item(id: str, item_id: str) -> Response:
    conversation, owner = await retrieve(id), current().key.owner
    await current().recorder.store.erase(lambda database: database.conversations.delete_items(owner, id, [item_id]))
    return conversation


async def _reply(id: str, work: Callable[["Conversations", str], Json]) -> Response:
    """The reply counts against --max-body-memory for as long as its client takes to read it."""
    reader = current().reader()
    found = await reader.own_store.use(lambda database: work(database.conversations, reader.owner))
    if found is None:
        raise conversation_not_found(id)
    response = json_response(found)
    reader.charge(response.content_length or 0)
    return response


async def _checked(items: list[Json]) -> list[Json]:
    """Return the items to store. One that a model cannot be given is refused now, or every later response would be."""
    call = current()
    limits = call.settings.limits
    stored = Recall(call.reader(), room=limits.max_body_size - call.body_size)
    require_store(stored, "conversation")
    check_limit(limits, "max_messages", len(items), "items", "items")
    items = await resolved(items, stored)
    if any(map(is_sealed, items)):
        seal = await stored.seal()
        await call.offload(lambda: unsealed(items, seal))
    for id in await call.offload(lambda: _file_ids(History(None, (), items))):
        if not await call.files.find(call.key.owner, id):
            raise RequestError(f"No file has the id `{id[:64]}`", param="items")
    return items


def _file_ids(history: History) -> set[str]:
    return {each.file_id for each in references([Conversation(messages=history.messages)]) if each.file_id}
