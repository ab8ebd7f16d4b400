"""Puts stored items into a Responses request: those of earlier turns, and those that it refers to."""

from collections.abc import Sequence

from api.dialects.base import StoredItems
from api.dialects.fields import string
from api.dialects.wire import Json
from runtime.errors import RequestError

PREVIOUS = "previous_response_id"
_RESULTS = ("function_call_output", "custom_tool_call_output")


def require_store(stored: StoredItems, name: str, param: str | None = None) -> None:
    """Refuse what needs the store on a server that has none."""
    if not stored.enabled:
        message = f"`{name}` needs stored responses, and this server runs with --no-store-responses"
        raise RequestError(message, param=param or name)


async def resolved(items: Sequence[Json], stored: StoredItems) -> list[Json]:
    """Return the items, with each reference replaced by its item."""
    own = list(items)
    references = {at: item.get("id") for at, item in enumerate(own) if is_reference(item)}
    if references:
        require_store(stored, "item_reference", "input")
    found = await stored.items([id for id in references.values() if isinstance(id, str)])
    for at, id in references.items():
        if not isinstance(id, str) or id not in found:
            message = f"Item with id '{id!s:.128}' not found. An `item_reference` needs a stored response."
            raise RequestError(message, param="input")
        own[at] = found[id]
    return own


async def previous_items(id: str, stored: StoredItems) -> list[Json]:
    require_store(stored, PREVIOUS)
    if (earlier := await stored.history(id)) is None:
        # OpenAI's words, by which clients know to send the whole history instead.
        message = f"Previous response with id '{id:.128}' not found."
        raise RequestError(f"{message} Send the whole history in place of `{PREVIOUS}`.", param=PREVIOUS)
    return earlier


def check_results(added: Sequence[Json], history: Sequence[Json]) -> None:
    """Refuse an added result whose call is not in `history`. Its client has continued from the wrong response.

    A client that sends its whole history may leave out what it likes, so this is only for one that the server keeps.
    """
    answered = [string(item, "call_id") for item in added if item.get("type") in _RESULTS]
    if not answered:
        return
    called = {str(item.get("call_id") or item.get("id")) for item in history if item.get("type") not in _RESULTS}
    for call_id in answered:
        if call_id and call_id not in called:
            message = f"No tool call found for function call output with call_id {call_id:.128}."
            raise RequestError(f"{message} Continue from the response that made the call.", param="input")


def is_reference(item: Json) -> bool:
    """The SDKs let a reference leave out its type."""
    return item.get("type") == "item_reference" or (
        item.keys() <= {"id", "type"} and "id" in item and not item.get("type")
    )
