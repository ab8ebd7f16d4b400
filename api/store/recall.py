"""Puts stored items into a Responses request: those of the previous response, and those that it refers to."""

import functools
from typing import TYPE_CHECKING

import msgspec
from quart import g

from api import context
from api.dialects.responses.body import ResponsesBody
from api.dialects.wire import Json
from runtime.errors import RequestError

if TYPE_CHECKING:
    from api.store.database import Database

_PREVIOUS = "previous_response_id"


async def recall(body: ResponsesBody) -> None:
    store, most = context.current().recorder.store, context.settings().limits.max_body_size
    references = [at for at, item in enumerate(body.items) if _is_reference(item)]
    needs = {_PREVIOUS: body.previous_response_id, "background": body.background, "item_reference": references}
    if not store.enabled and (name := next(filter(needs.get, needs), None)):
        message = f"`{name}` needs stored responses, and this server runs with --no-store-responses"
        raise RequestError(message, param="input" if name == "item_reference" else name)
    if body.background and body.store is False:
        raise RequestError("`background` needs `store`, or nobody could fetch the response", param="background")
    if not (body.previous_response_id or references):
        return
    work = functools.partial(_recall, body, references, context.key().owner, most - g.body_size)
    if (found := await store.use(work)) is None:
        raise _no_response(body) if body.previous_response_id else _no_item(body.items[references[0]])
    body.items, size = found
    g.body_size += size
    if not body.input and body.continue_final_message is None:
        # The previous reply is whole, and no start of this one.
        body.continue_final_message = False


def _is_reference(item: Json) -> bool:
    """The SDKs let a reference leave out its type."""
    return item.get("type") == "item_reference" or (
        item.keys() <= {"id", "type"} and "id" in item and not item.get("type")
    )


def _recall(
    body: ResponsesBody, references: list[int], owner: str, room: int, database: "Database"
) -> tuple[list[Json], int]:
    """The request's items, and the bytes that the store added to them."""
    items, size = list(body.items), 0
    for at in references:
        id = items[at].get("id")
        if not isinstance(id, str) or (found := database.items.find(owner, id)) is None:
            raise _no_item(items[at])
        _check_size(size := size + len(found), room)
        items[at] = msgspec.json.decode(found)
    if not body.previous_response_id:
        return items, size
    if not (record := database.response(owner, body.previous_response_id)):
        raise _no_response(body)
    if record.running:
        raise RequestError("The previous response is still running: wait for it, or cancel it", param=_PREVIOUS)
    if not record.ended or record.response["status"] == "failed":
        raise RequestError("The previous response failed: send its request again", param=_PREVIOUS)
    with database.history(record.number) as (places, _):
        _check_size(size := size + sum(place.size for place in places), room)
        return [*map(database.items.read, places), *items], size


def _check_size(size: int, room: int) -> None:
    if size > room:
        message = "With its stored items the request is over --max-body-size; raise that, or start a new conversation"
        raise RequestError(message, param="input")


def _no_response(body: ResponsesBody) -> RequestError:
    # OpenAI's words, by which clients know to send the whole history instead.
    message = f"Previous response with id '{body.previous_response_id!s:.128}' not found."
    return RequestError(f"{message} Send the whole history in place of `{_PREVIOUS}`.", param=_PREVIOUS)


def _no_item(reference: Json) -> RequestError:
    message = f"Item with id '{reference.get('id')!s:.128}' not found. An `item_reference` needs a stored response."
    return RequestError(message, param="input")
