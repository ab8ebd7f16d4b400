"""Every route that is served: what reads its request, and what its reply is. A test fails if one is missing."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec import field as struct_field

from actors.protocol import Action
from api.batches.anthropic import MessageBatchQuery, NewMessageBatch
from api.batches.openai import BatchQuery, NewBatch
from api.dialects.embeddings import EmbeddingsBody, RerankBody
from api.dialects.messages import files as anthropic_files
from api.dialects.messages.body import MessagesBody
from api.dialects.native.completion import CompletionBody, InfillBody
from api.dialects.ollama import body as ollama_body
from api.dialects.ollama.common import CommonFields
from api.dialects.openai import files as openai_files
from api.dialects.openai.chat import ChatBody
from api.dialects.openai.completions import CompletionsBody
from api.dialects.openai.transcription import TranscriptionForm
from api.dialects.responses.body import ResponsesBody
from api.dialects.responses.compact_body import CompactBody
from api.dialects.responses.listing import PageQuery
from api.dialects.wire import Json
from api.monitor.traces import TraceView
from api.monitor.views import Frame
from api.routes import conversations, generation, ollama, responses, router, saved_slots, storage, tokens
from api.routes.openapi import replies as r
from runtime.request.params import AdapterScale

JSON = "application/json"
EVENTS = "text/event-stream"
LINES = "application/x-ndjson"
FORM = "multipart/form-data"


class Parameters:
    """Stands for the engine's parameters, which the same body holds beside the dialect's own fields."""


@dataclass(frozen=True)
class Operation:
    """A route under all of its `paths`, which are separated by spaces.

    `reply` is a type, or a tuple of the types that it may be. `other_replies` has more of those by content type, and
    for a stream each is the type of one event. All the types in `body` read the same object.
    """

    method: str
    paths: str
    summary: str
    reply: Any = None
    body: tuple[Any, ...] = ()
    query: tuple[type, ...] = ()
    other_replies: Mapping[str, Any] = field(default_factory=dict)
    body_type: str = JSON
    status: int = 200


# The queries and form fields that routes read by name.


class ModelQuery(Struct):
    model: str | None = None


class ModelsQuery(Struct):
    reload: bool = False


class DeletionQuery(Struct):
    model: str


class SlotsQuery(ModelQuery):
    fail_on_no_slot: bool = False


class ActionQuery(ModelQuery, kw_only=True):
    action: Action


class JobQuery(ModelQuery):
    job: int | None = None


class ArrivalQuery(JobQuery):
    arrived: float | None = None


class IdQuery(Struct):
    id: str | None = None


class UsageQuery(ModelQuery):
    first: date | None = struct_field(default=None, name="from")
    to: date | None = None
    key: str | None = None


Binary = Annotated[str, Meta(extra_json_schema={"format": "binary"})]


class FileForm(Struct):
    file: Binary
    purpose: Annotated[str, Meta(description="Such as batch or user_data. OpenAI's API requires it")] = "user_data"


class PartForm(Struct):
    data: Binary


class Recording(Struct):
    file: Annotated[Binary, Meta(description="Required, unless `file_id` names a stored file")] = ""
    file_id: str = ""
    response_format: Literal["json", "verbose_json", "text"] = "json"


def _with_v1(path: str) -> str:
    return f"/v1{path} {path}"


def _generates(paths: str, summary: str, body: type, reply: Any, event: Any) -> Operation:
    return Operation("POST", paths, summary, reply, (Parameters, body), other_replies={EVENTS: event})


_CHAT = _with_v1("/chat/completions")
_RESPONSE = _with_v1("/responses/{id}")
_CONVERSATION = _with_v1("/conversations/{id}")
_ITEMS = _with_v1("/conversations/{id}/items")
_ITEM = _with_v1("/conversations/{id}/items/{item_id}")
_RERANK = "/v1/rerank /v2/rerank /v1/reranking /rerank /reranking"
_COMPLETION = (r.Completion, list[r.Completion])
_FILE = (r.File, r.AnthropicFile)
_RESPONSE_EVENTS = {EVENTS: r.ResponseEvent}

_GENERATION = [
    _generates(_CHAT, "Chat Completions", ChatBody, r.ChatCompletion, (r.ChatCompletionChunk, r.Error)),
    _generates("/v1/completions", "Completions", CompletionsBody, r.TextCompletion, (r.TextCompletion, r.Error)),
    _generates(_with_v1("/responses"), "Responses", ResponsesBody, r.Response, r.ResponseEvent),
    _generates("/v1/messages", "Messages", MessagesBody, r.Message, (r.MessageEvent, r.AnthropicError)),
    _generates("/completion /completions", "Complete a prompt", CompletionBody, _COMPLETION, (r.Completion, r.Error)),
    _generates("/infill", "Fill in a gap", InfillBody, _COMPLETION, (r.Completion, r.Error)),
    Operation("GET", _with_v1("/responses"), "Responses over a WebSocket", status=101),
    Operation("POST", "/v1/chat/completions/control", "End a reply's reasoning", r.Success, (generation.ControlBody,)),
    Operation(
        "POST",
        _with_v1("/audio/transcriptions"),
        "Transcribe a recording",
        r.Transcription,
        (Parameters, TranscriptionForm, Recording),
        other_replies={EVENTS: (r.TranscriptionDelta, r.Transcription, r.Error), "text/plain": str},
        body_type=FORM,
    ),
]

_EMBEDDINGS = [
    Operation("POST", "/v1/embeddings", "Embed inputs", r.Embeddings, (EmbeddingsBody,)),
    Operation("POST", "/embedding /embeddings", "Embed, as llama-server", list[r.NativeEmbedding], (EmbeddingsBody,)),
    Operation("POST", _RERANK, "Score documents against a query", (r.Ranking, list[r.TeiRank]), (RerankBody,)),
]

_TOKENS = [
    Operation("POST", "/tokenize", "Turn text into tokens", r.Tokens, (tokens.TokenizeBody,)),
    Operation("POST", "/detokenize", "Turn tokens into text", r.Detokenized, (tokens.DetokenizeBody,)),
    Operation("POST", "/apply-template", "Render a chat's prompt", r.Prompt, (ChatBody,)),
    Operation("POST", "/v1/messages/count_tokens", "Count a Messages prompt", r.InputTokens, (MessagesBody,)),
    Operation("POST", _with_v1("/chat/completions/input_tokens"), "Count a chat's prompt", r.InputTokens, (ChatBody,)),
    Operation("POST", _with_v1("/responses/input_tokens"), "Count a Responses prompt", r.InputTokens, (ResponsesBody,)),
]

_STORED_REPLIES = [
    Operation("GET", _RESPONSE, "Read a response", r.Response, (), (responses.RetrieveQuery,), _RESPONSE_EVENTS),
    Operation("DELETE", _RESPONSE, "Delete a response", r.Deleted),
    Operation("POST", _with_v1("/responses/{id}/cancel"), "Cancel a response", r.Response),
    Operation("GET", _with_v1("/responses/{id}/input_items"), "List its input", r.Items, query=(PageQuery,)),
    Operation("POST", _with_v1("/responses/compact"), "Compact a history", r.Compaction, (Parameters, CompactBody)),
    Operation("GET", "/v1/stream", "Resume a stream", query=(responses.StreamQuery,), other_replies={EVENTS: Json}),
    Operation("DELETE", "/v1/stream", "Stop and delete a stream", query=(responses.StreamQuery,), status=204),
    Operation("POST", "/v1/streams/lookup", "Find named streams", list[r.Stream], (responses.LookupBody,)),
]

_CONVERSATIONS = [
    Operation(
        "POST", _with_v1("/conversations"), "Create one", r.Conversation, (conversations.CreateConversationBody,)
    ),
    Operation("GET", _with_v1("/conversations"), "List conversations", r.Page[r.Conversation], query=(PageQuery,)),
    Operation("GET", _CONVERSATION, "Read a conversation", r.Conversation),
    Operation("POST", _CONVERSATION, "Set its metadata", r.Conversation, (conversations.UpdateConversationBody,)),
    Operation("DELETE", _CONVERSATION, "Delete a conversation", r.Deleted),
    Operation("POST", _ITEMS, "Add items", r.Items, (conversations.AddItemsBody,)),
    Operation("GET", _ITEMS, "List its items", r.Items, query=(PageQuery,)),
    Operation("GET", _ITEM, "Read an item", Json),
    Operation("DELETE", _ITEM, "Delete an item", r.Conversation),
]

_FILES = [
    Operation(
        "POST",
        "/v1/files",
        "Upload a file",
        _FILE,
        (openai_files.UploadForm, anthropic_files.UploadForm, FileForm),
        body_type=FORM,
    ),
    Operation(
        "GET",
        "/v1/files",
        "List files",
        (r.Page[r.File], r.Page[r.AnthropicFile]),
        query=(anthropic_files.ListQuery, openai_files.ListQuery),
    ),
    Operation("GET", "/v1/files/{id}", "Describe a file", _FILE),
    Operation("GET", "/v1/files/{id}/content", "Download a file", other_replies={"application/octet-stream": Binary}),
    Operation("DELETE", "/v1/files/{id}", "Delete a file", (r.Deleted, r.AnthropicDeleted)),
    Operation("POST", "/v1/uploads", "Begin an upload in parts", r.Upload, (openai_files.CreateUploadBody,)),
    Operation("POST", "/v1/uploads/{id}/parts", "Add a part", r.UploadPart, (PartForm,), body_type=FORM),
    Operation("POST", "/v1/uploads/{id}/complete", "Join the parts", r.Upload, (openai_files.CompleteUploadBody,)),
    Operation("POST", "/v1/uploads/{id}/cancel", "Cancel an upload", r.Upload),
]

_BATCHES = [
    Operation("POST", "/v1/batches", "Run a file's requests", r.Batch, (NewBatch,)),
    Operation("GET", "/v1/batches", "List batches", r.Page[r.Batch], query=(BatchQuery,)),
    Operation("GET", "/v1/batches/{id}", "Read a batch", r.Batch),
    Operation("POST", "/v1/batches/{id}/cancel", "Cancel a batch", r.Batch),
    Operation("DELETE", "/v1/batches/{id}", "Delete a batch", r.Deleted),
    Operation("POST", "/v1/messages/batches", "Run a list of Messages requests", r.MessageBatch, (NewMessageBatch,)),
    Operation("GET", "/v1/messages/batches", "List them", r.Page[r.MessageBatch], query=(MessageBatchQuery,)),
    Operation("GET", "/v1/messages/batches/{id}", "Read a message batch", r.MessageBatch),
    Operation("POST", "/v1/messages/batches/{id}/cancel", "Cancel a message batch", r.MessageBatch),
    Operation("DELETE", "/v1/messages/batches/{id}", "Delete a message batch", r.AnthropicDeleted),
    Operation(
        "GET",
        "/v1/messages/batches/{id}/results",
        "Read a message batch's results",
        other_replies={"application/x-jsonl": r.MessageBatchLine},
    ),
    Operation("GET", "/batches", "List the batches of both APIs, with their progress", r.Batches),
    Operation("POST", "/batches/{id}/cancel", "Cancel a batch of either API", r.BatchProgress),
]

_MODELS = [
    Operation("GET", _with_v1("/models"), "List the models", r.Models, query=(ModelsQuery,)),
    Operation("GET", "/v1/models/{name}", "Describe a model", r.Model),
    Operation("GET", "/props", "Read a model's settings", r.Props, query=(ModelQuery,)),
    Operation("GET", "/tokenizer_info", "Describe a model's tokenizer", r.TokenizerInfo, query=(ModelQuery,)),
    Operation("GET", "/lora-adapters", "List a model's adapters", list[r.Adapter], query=(ModelQuery,)),
    Operation("POST", "/lora-adapters", "Set the default adapters", r.Success, (list[AdapterScale],), (ModelQuery,)),
    Operation("POST", "/models/load", "Load a model", r.Success, (router.ModelBody,)),
    Operation("POST", "/models/unload", "Unload a model", r.Success, (router.ModelBody,)),
    Operation("POST", "/models", "Download a model", r.Success, (router.DownloadBody,)),
    Operation("DELETE", "/models", "Delete a downloaded model", r.Success, query=(DeletionQuery,)),
    Operation("GET", "/models/sse", "Follow the models' states", other_replies={EVENTS: r.ModelEvent}),
]

_MONITORING = [
    Operation("GET", _with_v1("/health"), "Whether the server can answer", r.Status),
    Operation("GET", "/slots", "List the slots", list[r.Slot], query=(SlotsQuery,)),
    Operation("GET", "/slots/live", "Follow slots and requests", query=(ModelQuery,), other_replies={EVENTS: Frame}),
    Operation("GET", "/slots/{slot}", "Read a slot", r.Slot, query=(ModelQuery,)),
    Operation(
        "POST", "/slots/{slot}", "Save, restore or erase", r.SlotAction, (saved_slots.ActionBody,), (ActionQuery,)
    ),
    Operation("GET", "/requests", "List requests, or time one", (r.Requests, TraceView), query=(IdQuery, JobQuery)),
    Operation("DELETE", "/requests", "Cancel the request in the query", r.Cancelled, query=(IdQuery, ArrivalQuery)),
    Operation("GET", "/requests/{id}", "A request's time by cause", TraceView, query=(JobQuery,)),
    Operation("DELETE", "/requests/{id}", "Cancel a request", r.Cancelled, query=(ArrivalQuery,)),
    Operation("GET", "/metrics", "Prometheus's metrics", query=(ModelQuery,), other_replies={"text/plain": str}),
    Operation("GET", "/v1/loads", "The load, for a gateway", r.Loads, query=(ModelQuery,)),
    Operation("GET", "/usage", "Requests and tokens by day, key and model", r.Usage, query=(UsageQuery,)),
    Operation("GET", "/storage", "The bytes of each key's files and conversations", storage.StorageList),
    Operation("DELETE", "/storage", "Delete those of a removed key", storage.StorageDeletion, (), (storage.KeyQuery,)),
    Operation("GET", "/openapi.json", "This document", Json),
]


def _ollama_generates(path: str, summary: str, body: type, reply: type) -> Operation:
    return Operation("POST", path, summary, reply, (CommonFields, body), other_replies={LINES: (reply, r.OllamaError)})


_OLLAMA = [
    _ollama_generates("/api/chat", "Chat", ollama_body.ChatBody, r.OllamaChat),
    _ollama_generates("/api/generate", "Complete a prompt", ollama_body.GenerateBody, r.OllamaGeneration),
    Operation("POST", "/api/embed", "Embed inputs", r.OllamaEmbeddings, (CommonFields, ollama.EmbedBody)),
    Operation("POST", "/api/embeddings", "Embed one text", r.OllamaEmbedding, (CommonFields, ollama.OldEmbedBody)),
    Operation("GET", "/api/version", "The versions of the API and the server", r.OllamaVersion),
    Operation("GET", "/api/tags", "List the models", r.OllamaModels),
    Operation("GET", "/api/ps", "List the loaded models", r.OllamaModels),
    Operation("POST", "/api/show", "Describe a model", r.OllamaCard, (ollama.ShowBody,)),
    Operation("POST", "/api/pull", "Check that a model is served", r.Status, (ollama.PullBody,), (), {LINES: r.Status}),
]

# By the tag that groups them.
OPERATIONS = {
    "Generation": _GENERATION,
    "Embeddings": _EMBEDDINGS,
    "Tokens": _TOKENS,
    "Stored replies": _STORED_REPLIES,
    "Conversations": _CONVERSATIONS,
    "Files": _FILES,
    "Batches": _BATCHES,
    "Models": _MODELS,
    "Monitoring": _MONITORING,
    "Ollama": _OLLAMA,
}


def error_of(path: str) -> tuple[type, ...]:
    """The envelopes in which a route may refuse a request."""
    if path.startswith("/v1/files"):
        return r.Error, r.AnthropicError
    if path.startswith("/v1/messages"):
        return (r.AnthropicError,)
    return (r.OllamaError,) if path.startswith("/api/") else (r.Error,)
