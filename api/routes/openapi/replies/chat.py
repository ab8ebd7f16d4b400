"""The replies of OpenAI's Chat Completions and Completions."""

from typing import Literal, NotRequired, TypedDict

from api.dialects.wire import Json
from api.routes.openapi.replies.shared import Extras, TokenDetails, TokenProbs


class CompletionUsage(TypedDict):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: TokenDetails
    completion_tokens_details: TokenDetails


class FunctionCall(TypedDict):
    name: NotRequired[str]
    arguments: str


class CustomCall(TypedDict):
    name: str
    input: str


class ToolCall(TypedDict, total=False):
    index: int
    id: str
    type: Literal["function", "custom"]
    function: FunctionCall
    custom: CustomCall


class AssistantMessage(TypedDict, total=False):
    role: Literal["assistant"]
    content: str | None
    reasoning_content: str
    tool_calls: list[ToolCall]
    refusal: None
    annotations: list[Json]


class Logprobs(TypedDict, total=False):
    content: list[TokenProbs]
    refusal: None
    tokens: list[str]
    token_logprobs: list[float | None]
    top_logprobs: list[dict[str, float] | None]
    text_offset: list[int]


class Choice(TypedDict):
    index: int
    finish_reason: Literal["stop", "length", "tool_calls"] | None
    logprobs: NotRequired[Logprobs | None]


class ChatChoice(Choice):
    message: AssistantMessage


class ChatChunkChoice(Choice):
    delta: AssistantMessage


class TextChoice(Choice):
    text: str


class Choices(Extras):
    id: str
    created: int
    model: str
    system_fingerprint: str
    service_tier: NotRequired[str]


class ChatCompletion(Choices):
    object: Literal["chat.completion"]
    choices: list[ChatChoice]
    usage: CompletionUsage


class ChatCompletionChunk(Choices):
    object: Literal["chat.completion.chunk"]
    choices: list[ChatChunkChoice]
    usage: NotRequired[CompletionUsage]


class TextCompletion(Choices):
    object: Literal["text_completion"]
    choices: list[TextChoice]
    usage: NotRequired[CompletionUsage]
