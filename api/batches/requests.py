"""A line of a batch as a request: OpenAI's and Anthropic's envelopes around a body."""

from typing import Annotated, Literal, NamedTuple, get_args

from msgspec import Meta, Struct

from api.batches.records import Batch
from api.dialects.wire import Json, typed
from runtime.errors import RequestError

Endpoint = Literal["/v1/chat/completions", "/v1/responses", "/v1/completions", "/v1/embeddings", "/v1/messages"]
LONGEST_ID = 512
CustomId = Annotated[str, Meta(min_length=1, max_length=LONGEST_ID)]


class OpenAILine(Struct, kw_only=True):
    custom_id: CustomId
    method: Literal["POST"] = "POST"
    url: str | None = None
    body: Json


class AnthropicLine(Struct, kw_only=True):
    custom_id: CustomId
    params: Json


class LineRequest(NamedTuple):
    custom_id: str
    url: str
    body: Json


def read_request(batch: Batch, line: Json) -> LineRequest:
    """As in an HTTP request's body, a field that is null counts as left out. Raises RequestError."""
    if batch.dialect == "anthropic":
        message = typed(line, AnthropicLine)
        return LineRequest(message.custom_id, batch.endpoint, _without_nulls(message.params))
    request = typed(line, OpenAILine)
    url = request.url or batch.endpoint
    check_endpoint(url, "url")
    return LineRequest(request.custom_id, url, _without_nulls(request.body))


def check_endpoint(url: str, param: str) -> None:
    if url not in get_args(Endpoint):
        raise RequestError(f"`{param}` must be one of {', '.join(get_args(Endpoint))}", param=param)


def _without_nulls(body: Json) -> Json:
    return {name: value for name, value in body.items() if value is not None}
