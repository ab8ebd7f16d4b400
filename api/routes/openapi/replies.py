"""The shapes of the replies that are built as plain JSON. A test holds real replies to them, field by field.

Where a list mixes kinds of objects, one type has the fields of them all, and its `type` says which apply.
"""

from typing import Any, Generic, Literal, NotRequired, TypedDict, TypeVar

from api.dialects.wire import Json
from api.monitor.load import ServerLoad
from api.monitor.requests import RequestView

_T = TypeVar("_T")


# What several dialects share


class Page(TypedDict, Generic[_T]):
    object: NotRequired[Literal["list"]]
    data: list[_T]
    first_id: str | None
    last_id: str | None
    has_more: bool
    next_page: NotRequired[str | None]


class Success(TypedDict):
    success: bool
    message: NotRequired[str]


class ErrorDetails(TypedDict):
    code: int | str
    message: str
    type: str
    param: str | None
    n_prompt_tokens: NotRequired[int]
    n_ctx: NotRequired[int]


class Error(TypedDict):
    error: ErrorDetails


class Timings(TypedDict):
    cache_n: int
    prompt_n: int
    prompt_ms: float
    prompt_per_token_ms: float
    prompt_per_second: float
    predicted_n: int
    predicted_ms: float
    predicted_per_token_ms: float
    predicted_per_second: float
    draft_n: NotRequired[int]
    draft_n_accepted: NotRequired[int]


class PromptProgress(TypedDict):
    total: int
    cache: int
    processed: int
    time_ms: int


class Extras(TypedDict, total=False):
    timings: Timings
    prompt_progress: PromptProgress


class Candidate(TypedDict):
    id: int
    token: str
    bytes: list[int]
    logprob: NotRequired[float]
    prob: NotRequired[float]


class TokenProbs(Candidate):
    top_logprobs: NotRequired[list[Candidate]]
    top_probs: NotRequired[list[Candidate]]


class TokenDetails(TypedDict, total=False):
    cached_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int
    accepted_prediction_tokens: int
    rejected_prediction_tokens: int


# OpenAI's Chat Completions and Completions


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


# OpenAI's Responses and Conversations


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


# OpenAI's other APIs


class EmbeddingUsage(TypedDict):
    prompt_tokens: int
    total_tokens: int


class Embedding(TypedDict):
    object: Literal["embedding"]
    index: int
    embedding: list[float] | str
    encoding_format: NotRequired[str]


class Embeddings(TypedDict):
    object: Literal["list"]
    model: str
    usage: EmbeddingUsage
    data: list[Embedding]


class Rank(TypedDict):
    index: int
    relevance_score: float
    document: NotRequired[dict[str, str]]


class Ranking(TypedDict):
    object: Literal["list"]
    model: str
    usage: EmbeddingUsage
    results: list[Rank]


class TeiRank(TypedDict):
    index: int
    score: float
    text: NotRequired[str]


class TranscriptionUsage(TypedDict):
    type: Literal["tokens", "duration"]
    seconds: NotRequired[int]
    input_tokens: NotRequired[int]
    output_tokens: NotRequired[int]
    total_tokens: NotRequired[int]
    input_tokens_details: NotRequired[TokenDetails]


class Transcription(TypedDict):
    text: str
    usage: TranscriptionUsage
    type: NotRequired[Literal["transcript.text.done"]]
    task: NotRequired[Literal["transcribe"]]
    language: NotRequired[str]
    duration: NotRequired[float]


class TranscriptionDelta(TypedDict):
    type: Literal["transcript.text.delta"]
    delta: str


class File(TypedDict):
    id: str
    object: Literal["file"]
    bytes: int
    created_at: int
    expires_at: int | None
    filename: str
    purpose: str
    status: str
    status_details: None


class Upload(TypedDict):
    id: str
    object: Literal["upload"]
    bytes: int
    created_at: int
    expires_at: int
    filename: str
    purpose: str
    status: Literal["pending", "completed", "cancelled"]
    file: File | None


class UploadPart(TypedDict):
    id: str
    object: Literal["upload.part"]
    created_at: int
    upload_id: str


class BatchCounts(TypedDict):
    total: int
    completed: int
    failed: int


class Batch(TypedDict):
    id: str
    object: Literal["batch"]
    endpoint: str
    model: str | None
    errors: Json | None
    input_file_id: str
    completion_window: str
    status: str
    output_file_id: str | None
    error_file_id: str | None
    created_at: int
    in_progress_at: int | None
    expires_at: int
    finalizing_at: int | None
    cancelling_at: int | None
    completed_at: int | None
    failed_at: int | None
    expired_at: int | None
    cancelled_at: int | None
    request_counts: BatchCounts
    usage: ResponseUsage
    metadata: dict[str, str] | None
    seconds_left: float | None
    waiting: str | None


# Anthropic's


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


# Ollama's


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


# llama-server's, and slotwise's own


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


class NextToken(TypedDict):
    has_next_token: bool
    has_new_line: bool
    n_remain: int
    n_decoded: int


class Slot(TypedDict):
    id: int
    model: NotRequired[str]
    n_ctx: int
    speculative: bool
    is_processing: bool
    id_task: int
    n_prompt_tokens: int
    n_prompt_tokens_processed: int
    n_prompt_tokens_cache: int
    params: Json
    next_token: list[NextToken]
    state: str
    shared_tokens: int
    request: RequestView | None
    next_turn: str | None


class SlotAction(TypedDict):
    id_slot: int
    filename: NotRequired[str]
    n_saved: NotRequired[int]
    n_written: NotRequired[int]
    n_restored: NotRequired[int]
    n_read: NotRequired[int]
    n_erased: NotRequired[int]
    timings: NotRequired[dict[str, float]]


class Requests(TypedDict):
    running: list[RequestView]
    queued: list[RequestView]
    recent: list[RequestView]


class Cancelled(TypedDict):
    id: str
    cancelled: bool


class Loads(TypedDict):
    timestamp: str
    dp_rank_count: int
    loads: list[ServerLoad]


class UsageCounts(TypedDict):
    requests: int
    prompt_tokens: int
    cached_tokens: int
    generated_tokens: int


class UsageRow(UsageCounts):
    day: str
    key: str
    model: str


class Usage(TypedDict):
    data: list[UsageRow]
    total: UsageCounts


class BatchProgress(BatchCounts):
    id: str
    key: str
    endpoint: str
    models: list[str]
    status: str
    created_at: int
    expires_at: int
    ended_at: int | None
    seconds_left: float | None
    waiting: str | None
    error: str | None


class Batches(TypedDict):
    data: list[BatchProgress]
