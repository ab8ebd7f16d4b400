"""The replies of OpenAI's Responses and Conversations."""

from typing import Any, Literal, NotRequired, TypedDict

from api.dialects.wire import Json
from api.routes.openapi.replies.shared import Extras, Page, TokenDetails, TokenProbs


class ResponseUsage(TypedDict):
    input_tokens: int
    input_tokens_details: TokenDetails
    output_tokens: int
    output_tokens_details: TokenDetails
    total_tokens: int


class OutputPart(TypedDict):
    type: Literal["output_text", "reasoning_text"]
    text: str
    annotations: NotRequired[list[Json]]
    logprobs: NotRequired[list[TokenProbs]]


class OutputItem(TypedDict):
    id: str
    type: Literal["message", "reasoning", "function_call", "custom_tool_call", "tool_search_call", "compaction"]
    status: NotRequired[Literal["in_progress", "completed", "incomplete"]]
    role: NotRequired[Literal["assistant"]]
    content: NotRequired[list[OutputPart]]
    summary: NotRequired[list[Json]]
    encrypted_content: NotRequired[str]
    call_id: NotRequired[str]
    name: NotRequired[str]
    namespace: NotRequired[str]
    arguments: NotRequired[str | Json]
    input: NotRequired[str]
    execution: NotRequired[str]


class ResponseError(TypedDict):
    code: str
    message: str


class Response(Extras):
    id: str
    object: Literal["response"]
    created_at: int
    completed_at: int | None
    model: str
    status: Literal["queued", "in_progress", "completed", "incomplete", "failed", "cancelled"]
    output: list[OutputItem]
    error: ResponseError | None
    incomplete_details: dict[str, str] | None
    usage: ResponseUsage | None
    store: bool
    background: bool
    # The rest repeats the request.
    previous_response_id: NotRequired[str | None]
    conversation: NotRequired[Json | None]
    instructions: NotRequired[Any]
    tools: NotRequired[list[Json]]
    tool_choice: NotRequired[str | Json]
    parallel_tool_calls: NotRequired[bool]
    max_tool_calls: NotRequired[int | None]
    reasoning: NotRequired[Json | None]
    text: NotRequired[Json]
    truncation: NotRequired[str]
    temperature: NotRequired[float]
    top_p: NotRequired[float]
    top_logprobs: NotRequired[int]
    presence_penalty: NotRequired[float]
    frequency_penalty: NotRequired[float]
    max_output_tokens: NotRequired[int | None]
    metadata: NotRequired[Any]
    service_tier: NotRequired[str]
    safety_identifier: NotRequired[str | None]
    prompt_cache_key: NotRequired[str | None]
    prompt_cache_retention: NotRequired[str | None]
    user: NotRequired[str | None]


class ResponseEvent(Extras):
    type: str
    sequence_number: int
    response: NotRequired[Response]
    item: NotRequired[OutputItem]
    part: NotRequired[OutputPart]
    item_id: NotRequired[str]
    output_index: NotRequired[int]
    content_index: NotRequired[int]
    delta: NotRequired[str]
    text: NotRequired[str]
    arguments: NotRequired[str]
    input: NotRequired[str]
    name: NotRequired[str]
    namespace: NotRequired[str]
    logprobs: NotRequired[list[TokenProbs]]


class Compaction(TypedDict):
    id: str
    object: Literal["response.compaction"]
    created_at: int
    output: list[Json]
    usage: ResponseUsage


class Conversation(TypedDict):
    id: str
    object: Literal["conversation"]
    created_at: int
    metadata: dict[str, str]


class Items(Page[Json]):
    pass


class Deleted(TypedDict):
    id: str
    object: str
    deleted: bool


class InputTokens(TypedDict):
    object: NotRequired[Literal["response.input_tokens"]]
    input_tokens: int
