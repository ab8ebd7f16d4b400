"""Stored items and conversations, as the routes that list them show them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from api.dialects.wire import Json, page_of
from runtime.errors import Fault, RequestError


class PageQuery(Struct):
    after: str = ""
    limit: Annotated[int, Meta(ge=1, le=100)] = 20
    order: Literal["asc", "desc"] = "desc"


def page(entries: list[Json], *, more: bool) -> Json:
    return {"object": "list", **page_of(entries, more)}


def listed(item: Json, id: str) -> Json:
    """An item in its full form, where a request may use a short one."""
    item = {"status": "completed"} | item | {"id": id, "type": item.get("type") or "message"}
    if item["type"] == "message" and isinstance(text := item.get("content"), str):
        said = {"type": "output_text", "text": text, "annotations": []}
        item["content"] = [said if item.get("role") == "assistant" else {"type": "input_text", "text": text}]
    return item


def conversation_not_found(id: str) -> RequestError:
    return RequestError(f"Conversation with id '{id:.128}' not found.", param="conversation", fault=Fault.NOT_FOUND)
