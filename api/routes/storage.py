"""Each key's files, conversations and batches, and deleting them once the key has been removed."""

import functools
from collections import Counter
from typing import TYPE_CHECKING, Literal

from msgspec import Struct
from quart import Blueprint, Response, request

from api.batches.catalog import Catalog
from api.dialects.wire import typed
from api.http.context import current
from api.http.replies import json_response
from api.pipeline.batches.deletion import delete_batches_of
from api.pipeline.call import Call
from runtime.errors import Fault, RequestError
from runtime.settings.keys import named_owner

if TYPE_CHECKING:
    from api.store.database import Database

blueprint = Blueprint("storage", __name__)


class KeyQuery(Struct):
    key: str


class KeyStorage(Struct):
    """Keys without a name are counted together, since only the digests of their secrets tell them apart."""

    key: str
    removed: bool
    file_bytes: int = 0
    conversation_bytes: int = 0
    batch_bytes: int = 0


class StorageList(Struct):
    data: list[KeyStorage]


class StorageDeletion(Struct):
    key: str
    deleted: Literal[True] = True


@blueprint.get("/storage")
async def list_storage() -> Response:
    call = current()
    call.require_admin("see what keys have stored")
    files, conversations, batches = await _sizes(call)
    rows: dict[tuple[str, bool], KeyStorage] = {}
    for owner in sorted({*files, *conversations, *batches}):
        name, removed = _name(owner), call.keyring.has_removed(owner)
        row = rows.setdefault((name, removed), KeyStorage(name, removed))
        row.file_bytes += files[owner]
        row.conversation_bytes += conversations[owner]
        row.batch_bytes += batches[owner]
    return json_response(StorageList(list(rows.values())))


@blueprint.delete("/storage")
async def delete_storage() -> Response:
    call = current()
    call.require_admin("delete what a key has stored")
    name = typed(request.args.to_dict(), KeyQuery).key
    owners = {owner for sizes in await _sizes(call) for owner in sizes if _name(owner) == name}
    if not owners:
        raise RequestError("No key of that name has anything stored; see GET /storage", fault=Fault.NOT_FOUND)
    removed = list(filter(call.keyring.has_removed, owners))
    if not removed:
        raise RequestError("That key has not been removed; remove it and reload first", param="key")
    for owner in removed:
        # First, since a batch that ends stores its results as files.
        await delete_batches_of(call, owner)
        await call.files.delete_all(owner)
        await _delete_conversations(call, owner)
    return json_response(StorageDeletion(name))


async def _sizes(call: Call) -> tuple[Counter[str], Counter[str], Counter[str]]:
    """Return the bytes of files, of conversations and of batches, by owner."""
    conversations = await call.recorder.store.use(lambda database: database.conversations.sizes())
    return Counter(await call.files.sizes()), Counter(conversations), Counter(await call.batches.look(Catalog.sizes))


async def _delete_conversations(call: Call, owner: str) -> None:
    """One at a time, so that other keys' requests get their turn at the store."""
    store = call.recorder.store
    for id in await store.use(lambda database: database.conversations.ids(owner)) or ():
        await store.erase(functools.partial(_delete_conversation, owner, id))


def _delete_conversation(owner: str, id: str, database: "Database") -> None:
    database.conversations.delete(owner, id)


def _name(owner: str) -> str:
    prefix = named_owner("")
    return owner.removeprefix(prefix) if owner.startswith(prefix) else ""
