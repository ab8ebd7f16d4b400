"""The replies of Anthropic's Messages, Files and Message Batches."""

from typing import Literal, NotRequired, TypedDict

from api.dialects.wire import Json
from api.routes.openapi.replies.shared import Extras, TokenProbs


class AnthropicErrorDetails(TypedDict):
    type: str
    message: str


class AnthropicError(TypedDict):
    type: Literal["error"]
    error: AnthropicErrorDetails
    request_id: str | None


class ContentBlock(TypedDict):
    type: Literal["text", "thinking", "tool_use"]
    text: NotRequired[str]
    citations: NotRequired[None]
    thinking: NotRequired[str]
    signature: NotRequired[str]
    id: NotRequired[str]
    name: NotRequired[str]
    input: NotRequired[Json]
    caller: NotRequired[Json]


class MessageUsage(TypedDict):
    input_tokens: int
    cache_read_input_tokens: int
    cache_creation_input_tokens: int
    cache_creation: dict[str, int]
    output_tokens: int
    output_tokens_details: dict[str, int]
    server_tool_use: None
    service_tier: str
    inference_geo: None


class MessageEnding(TypedDict, total=False):
    stop_reason: Literal["end_turn", "stop_sequence", "tool_use", "max_tokens", "model_context_window_exceeded"] | None
    stop_sequence: str | None
    stop_details: None
    container: None


class Message(MessageEnding):
    id: str
    type: Literal["message"]
    role: Literal["assistant"]
    model: str
    content: list[ContentBlock]
    usage: MessageUsage
    logprobs: NotRequired[list[TokenProbs]]


class MessageDelta(MessageEnding, total=False):
    type: Literal["text_delta", "thinking_delta", "input_json_delta", "signature_delta"]
    text: str
    thinking: str
    partial_json: str
    signature: str


class MessageEvent(Extras):
    type: Literal[
        "message_start",
        "content_block_start",
        "content_block_delta",
        "content_block_stop",
        "message_delta",
        "message_stop",
        "ping",
    ]
    message: NotRequired[Message]
    index: NotRequired[int]
    content_block: NotRequired[ContentBlock]
    delta: NotRequired[MessageDelta]
    usage: NotRequired[MessageUsage]
    logprobs: NotRequired[list[TokenProbs]]


class AnthropicFile(TypedDict):
    id: str
    type: Literal["file"]
    filename: str
    mime_type: str
    size_bytes: int
    created_at: str
    expires_at: str | None
    downloadable: bool


class AnthropicDeleted(TypedDict):
    id: str
    type: Literal["file_deleted", "message_batch_deleted"]
    message_batch_id: NotRequired[str]


class MessageBatch(TypedDict):
    id: str
    type: Literal["message_batch"]
    processing_status: Literal["in_progress", "canceling", "ended"]
    request_counts: dict[str, int]
    created_at: str
    expires_at: str
    cancel_initiated_at: str | None
    ended_at: str | None
    archived_at: None
    results_url: str | None


class MessageResult(TypedDict):
    type: Literal["succeeded", "errored", "canceled", "expired"]
    message: NotRequired[Message]
    error: NotRequired[AnthropicError]


class MessageBatchLine(TypedDict):
    custom_id: str
    result: MessageResult
