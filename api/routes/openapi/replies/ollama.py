"""The replies of Ollama's API."""

from typing import Literal, NotRequired, TypedDict

from api.dialects.wire import Json
from api.routes.openapi.replies.shared import TokenProbs


class OllamaError(TypedDict):
    error: str


class OllamaMessage(TypedDict):
    role: Literal["assistant"]
    content: str
    thinking: NotRequired[str]
    tool_calls: NotRequired[list[Json]]


class OllamaReply(TypedDict):
    model: str
    created_at: str
    done: bool
    done_reason: NotRequired[Literal["stop", "length", "load", "unload"]]
    logprobs: NotRequired[list[TokenProbs]]
    total_duration: NotRequired[int]
    load_duration: NotRequired[int]
    prompt_eval_count: NotRequired[int]
    prompt_eval_cached_count: NotRequired[int]
    prompt_eval_duration: NotRequired[int]
    eval_count: NotRequired[int]
    eval_duration: NotRequired[int]


class OllamaChat(OllamaReply):
    message: OllamaMessage


class OllamaGeneration(OllamaReply):
    response: str
    thinking: NotRequired[str]
    context: NotRequired[list[int]]


class OllamaEmbeddings(TypedDict):
    model: str
    embeddings: list[list[float]]
    prompt_eval_count: NotRequired[int]
    total_duration: int
    load_duration: int


class OllamaEmbedding(TypedDict):
    embedding: list[float]


class OllamaVersion(TypedDict):
    version: str
    slotwise: str


class OllamaModel(TypedDict):
    name: str
    model: str
    modified_at: str
    size: int
    digest: str
    details: Json
    capabilities: list[str]
    size_vram: NotRequired[int]
    expires_at: NotRequired[str]
    context_length: NotRequired[int]


class OllamaModels(TypedDict):
    models: list[OllamaModel]


class OllamaCard(TypedDict):
    modelfile: str
    parameters: str
    template: str
    system: NotRequired[str]
    messages: NotRequired[list[Json]]
    details: Json
    model_info: Json
    capabilities: list[str]
    modified_at: str
