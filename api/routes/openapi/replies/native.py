"""The replies of llama-server's own routes for completions, tokens, streams and models."""

from typing import Literal, NotRequired, TypedDict

from api.dialects.wire import Json
from api.routes.openapi.replies.shared import Extras, TokenProbs


class Completion(Extras, total=False):
    index: int
    content: str
    tokens: list[int]
    id_slot: int
    stop: bool
    model: str
    tokens_predicted: int
    tokens_evaluated: int
    tokens_cached: int
    generation_settings: Json
    prompt: str
    has_new_line: bool
    truncated: bool
    stop_type: Literal["eos", "word", "limit"]
    stopping_word: str
    completion_probabilities: list[TokenProbs]


class NativeEmbedding(TypedDict):
    index: int
    embedding: list[list[float]]


class Piece(TypedDict):
    id: int
    piece: str | list[int]


class Tokens(TypedDict):
    tokens: list[int | Piece]


class Prompt(TypedDict):
    prompt: str


class Detokenized(Prompt):
    content: str


class Stream(TypedDict):
    conversation_id: str
    is_done: bool
    total_bytes: int
    started_at: int
    completed_at: int


class Status(TypedDict):
    status: str


class ModelStatus(TypedDict):
    value: str
    failed: NotRequired[bool]
    error: NotRequired[str]
    progress: NotRequired[Json]


class Model(TypedDict):
    id: str
    object: Literal["model"]
    type: NotRequired[Literal["model"]]
    display_name: NotRequired[str]
    aliases: NotRequired[list[str]]
    tags: NotRequired[list[str]]
    parent: NotRequired[str]
    created: NotRequired[int]
    created_at: NotRequired[str]
    owned_by: NotRequired[str]
    lifecycle: NotRequired[str]
    max_input_tokens: NotRequired[int | None]
    meta: NotRequired[dict[str, int] | None]
    architecture: NotRequired[dict[str, list[str]] | None]
    status: NotRequired[ModelStatus]
    source: NotRequired[str]
    pinned: NotRequired[bool]
    shares_with: NotRequired[list[str]]
    path: NotRequired[str]


class Models(TypedDict):
    object: Literal["list"]
    data: list[Model]
    models: list[Json]
    first_id: str | None
    last_id: str | None
    has_more: bool
    needs_restart: NotRequired[list[str]]


class ModelEvent(TypedDict):
    model: str
    event: str
    data: NotRequired[Json]


class Props(TypedDict):
    default_generation_settings: Json
    model_alias: str
    model_path: str
    build_info: str
    # Of a model
    total_slots: NotRequired[int]
    modalities: NotRequired[dict[str, bool]]
    media_marker: NotRequired[str]
    endpoint_slots: NotRequired[bool]
    endpoint_props: NotRequired[bool]
    endpoint_metrics: NotRequired[bool]
    ui: NotRequired[bool]
    chat_template: NotRequired[str]
    chat_template_caps: NotRequired[dict[str, bool]]
    bos_token: NotRequired[str]
    eos_token: NotRequired[str]
    is_sleeping: NotRequired[bool]
    # Of a server with several, if none is named
    role: NotRequired[Literal["router"]]
    max_instances: NotRequired[int]
    models_autoload: NotRequired[bool]


class TokenizerInfo(TypedDict):
    tokenizer_class: str
    name_or_path: str
    vocab_size: int
    model_max_length: int
    bos_token: str | None
    eos_token: str | None
    chat_template: str


class Adapter(TypedDict):
    id: int
    name: str
    path: str
    scale: float
    task_name: str
    prompt_prefix: str
