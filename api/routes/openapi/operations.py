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
from api.routes import conversations, generation, router, saved_slots, storage, tokens
from api.routes.ollama import EmbedBody, OldEmbedBody, PullBody, ShowBody
from api.routes.openapi.replies import anthropic, chat, monitoring, native, ollama, openai, responses, shared
from api.routes.responses import LookupBody, RetrieveQuery, StreamQuery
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
_COMPLETION = (native.Completion, list[native.Completion])
_FILE = (openai.File, anthropic.AnthropicFile)
_RESPONSE_EVENTS = {EVENTS: responses.ResponseEvent}

_GENERATION = [
    _generates(_CHAT, "Chat Completions", ChatBody, chat.ChatCompletion, (chat.ChatCompletionChunk, shared.Error)),
    _generates(
        "/v1/completions", "Completions", CompletionsBody, chat.TextCompletion, (chat.TextCompletion, shared.Error)
    ),
    _generates(_with_v1("/responses"), "Responses", ResponsesBody, responses.Response, responses.ResponseEvent),
    _generates(
        "/v1/messages", "Messages", MessagesBody, anthropic.Message, (anthropic.MessageEvent, anthropic.AnthropicError)
    ),
    _generates(
        "/completion /completions", "Complete a prompt", CompletionBody, _COMPLETION, (native.Completion, shared.Error)
    ),
    _generates("/infill", "Fill in a gap", InfillBody, _COMPLETION, (native.Completion, shared.Error)),
    Operation("GET", _with_v1("/responses"), "Responses over a WebSocket", status=101),
    Operation(
        "POST", "/v1/chat/completions/control", "End a reply's reasoning", shared.Success, (generation.ControlBody,)
    ),
    Operation(
        "POST",
        _with_v1("/audio/transcriptions"),
        "Transcribe a recording",
        openai.Transcription,
        (Parameters, TranscriptionForm, Recording),
        other_replies={EVENTS: (openai.TranscriptionDelta, openai.Transcription, shared.Error), "text/plain": str},
        body_type=FORM,
    ),
]

_EMBEDDINGS = [
    Operation("POST", "/v1/embeddings", "Embed inputs", openai.Embeddings, (EmbeddingsBody,)),
    Operation(
        "POST", "/embedding /embeddings", "Embed, as llama-server", list[native.NativeEmbedding], (EmbeddingsBody,)
    ),
    Operation(
        "POST", _RERANK, "Score documents against a query", (openai.Ranking, list[openai.TeiRank]), (RerankBody,)
    ),
]

_TOKENS = [
    Operation("POST", "/tokenize", "Turn text into tokens", native.Tokens, (tokens.TokenizeBody,)),
    Operation("POST", "/detokenize", "Turn tokens into text", native.Detokenized, (tokens.DetokenizeBody,)),
    Operation("POST", "/apply-template", "Render a chat's prompt", native.Prompt, (ChatBody,)),
    Operation("POST", "/v1/messages/count_tokens", "Count a Messages prompt", responses.InputTokens, (MessagesBody,)),
    Operation(
        "POST", _with_v1("/chat/completions/input_tokens"), "Count a chat's prompt", responses.InputTokens, (ChatBody,)
    ),
    Operation(
        "POST", _with_v1("/responses/input_tokens"), "Count a Responses prompt", responses.InputTokens, (ResponsesBody,)
    ),
]

_STORED_REPLIES = [
    Operation("GET", _RESPONSE, "Read a response", responses.Response, (), (RetrieveQuery,), _RESPONSE_EVENTS),
    Operation("DELETE", _RESPONSE, "Delete a response", responses.Deleted),
    Operation("POST", _with_v1("/responses/{id}/cancel"), "Cancel a response", responses.Response),
    Operation("GET", _with_v1("/responses/{id}/input_items"), "List its input", responses.Items, query=(PageQuery,)),
    Operation(
        "POST", _with_v1("/responses/compact"), "Compact a history", responses.Compaction, (Parameters, CompactBody)
    ),
    Operation("GET", "/v1/stream", "Resume a stream", query=(StreamQuery,), other_replies={EVENTS: Json}),
    Operation("DELETE", "/v1/stream", "Stop and delete a stream", query=(StreamQuery,), status=204),
    Operation("POST", "/v1/streams/lookup", "Find named streams", list[native.Stream], (LookupBody,)),
]

_CONVERSATIONS = [
    Operation(
        "POST",
        _with_v1("/conversations"),
        "Create one",
        responses.Conversation,
        (conversations.CreateConversationBody,),
    ),
    Operation(
        "GET", _with_v1("/conversations"), "List conversations", shared.Page[responses.Conversation], query=(PageQuery,)
    ),
    Operation("GET", _CONVERSATION, "Read a conversation", responses.Conversation),
    Operation(
        "POST", _CONVERSATION, "Set its metadata", responses.Conversation, (conversations.UpdateConversationBody,)
    ),
    Operation("DELETE", _CONVERSATION, "Delete a conversation", responses.Deleted),
    Operation("POST", _ITEMS, "Add items", responses.Items, (conversations.AddItemsBody,)),
    Operation("GET", _ITEMS, "List its items", responses.Items, query=(PageQuery,)),
    Operation("GET", _ITEM, "Read an item", Json),
    Operation("DELETE", _ITEM, "Delete an item", responses.Conversation),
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
        (shared.Page[openai.File], shared.Page[anthropic.AnthropicFile]),
        query=(anthropic_files.ListQuery, openai_files.ListQuery),
    ),
    Operation("GET", "/v1/files/{id}", "Describe a file", _FILE),
    Operation("GET", "/v1/files/{id}/content", "Download a file", other_replies={"application/octet-stream": Binary}),
    Operation("DELETE", "/v1/files/{id}", "Delete a file", (responses.Deleted, anthropic.AnthropicDeleted)),
    Operation("POST", "/v1/uploads", "Begin an upload in parts", openai.Upload, (openai_files.CreateUploadBody,)),
    Operation("POST", "/v1/uploads/{id}/parts", "Add a part", openai.UploadPart, (PartForm,), body_type=FORM),
    Operation("POST", "/v1/uploads/{id}/complete", "Join the parts", openai.Upload, (openai_files.CompleteUploadBody,)),
    Operation("POST", "/v1/uploads/{id}/cancel", "Cancel an upload", openai.Upload),
]

_BATCHES = [
    Operation("POST", "/v1/batches", "Run a file's requests", openai.Batch, (NewBatch,)),
    Operation("GET", "/v1/batches", "List batches", shared.Page[openai.Batch], query=(BatchQuery,)),
    Operation("GET", "/v1/batches/{id}", "Read a batch", openai.Batch),
    Operation("POST", "/v1/batches/{id}/cancel", "Cancel a batch", openai.Batch),
    Operation("DELETE", "/v1/batches/{id}", "Delete a batch", responses.Deleted),
    Operation(
        "POST", "/v1/messages/batches", "Run a list of Messages requests", anthropic.MessageBatch, (NewMessageBatch,)
    ),
    Operation(
        "GET", "/v1/messages/batches", "List them", shared.Page[anthropic.MessageBatch], query=(MessageBatchQuery,)
    ),
    Operation("GET", "/v1/messages/batches/{id}", "Read a message batch", anthropic.MessageBatch),
    Operation("POST", "/v1/messages/batches/{id}/cancel", "Cancel a message batch", anthropic.MessageBatch),
    Operation("DELETE", "/v1/messages/batches/{id}", "Delete a message batch", anthropic.AnthropicDeleted),
    Operation(
        "GET",
        "/v1/messages/batches/{id}/results",
        "Read a message batch's results",
        other_replies={"application/x-jsonl": anthropic.MessageBatchLine},
    ),
    Operation("GET", "/batches", "List the batches of both APIs, with their progress", monitoring.Batches),
    Operation("POST", "/batches/{id}/cancel", "Cancel a batch of either API", monitoring.BatchProgress),
]

_MODELS = [
    Operation("GET", _with_v1("/models"), "List the models", native.Models, query=(ModelsQuery,)),
    Operation("GET", "/v1/models/{name}", "Describe a model", native.Model),
    Operation("GET", "/props", "Read a model's settings", native.Props, query=(ModelQuery,)),
    Operation("GET", "/tokenizer_info", "Describe a model's tokenizer", native.TokenizerInfo, query=(ModelQuery,)),
    Operation("GET", "/lora-adapters", "List a model's adapters", list[native.Adapter], query=(ModelQuery,)),
    Operation(
        "POST", "/lora-adapters", "Set the default adapters", shared.Success, (list[AdapterScale],), (ModelQuery,)
    ),
    Operation("POST", "/models/load", "Load a model", shared.Success, (router.ModelBody,)),
    Operation("POST", "/models/unload", "Unload a model", shared.Success, (router.ModelBody,)),
    Operation("POST", "/models", "Download a model", shared.Success, (router.DownloadBody,)),
    Operation("DELETE", "/models", "Delete a downloaded model", shared.Success, query=(DeletionQuery,)),
    Operation("GET", "/models/sse", "Follow the models' states", other_replies={EVENTS: native.ModelEvent}),
]

_MONITORING = [
    Operation("GET", _with_v1("/health"), "Whether the server can answer", native.Status),
    Operation("GET", "/slots", "List the slots", list[monitoring.Slot], query=(SlotsQuery,)),
    Operation("GET", "/slots/live", "Follow slots and requests", query=(ModelQuery,), other_replies={EVENTS: Frame}),
    Operation("GET", "/slots/{slot}", "Read a slot", monitoring.Slot, query=(ModelQuery,)),
    Operation(
        "POST",
        "/slots/{slot}",
        "Save, restore or erase",
        monitoring.SlotAction,
        (saved_slots.ActionBody,),
        (ActionQuery,),
    ),
    Operation(
        "GET", "/requests", "List requests, or time one", (monitoring.Requests, TraceView), query=(IdQuery, JobQuery)
    ),
    Operation(
        "DELETE", "/requests", "Cancel the request in the query", monitoring.Cancelled, query=(IdQuery, ArrivalQuery)
    ),
    Operation("GET", "/requests/{id}", "A request's time by cause", TraceView, query=(JobQuery,)),
    Operation("DELETE", "/requests/{id}", "Cancel a request", monitoring.Cancelled, query=(ArrivalQuery,)),
    Operation("GET", "/metrics", "Prometheus's metrics", query=(ModelQuery,), other_replies={"text/plain": str}),
    Operation("GET", "/v1/loads", "The load, for a gateway", monitoring.Loads, query=(ModelQuery,)),
    Operation("GET", "/usage", "Requests and tokens by day, key and model", monitoring.Usage, query=(UsageQuery,)),
    Operation("GET", "/storage", "The bytes of each key's files and conversations", storage.StorageList),
    Operation("DELETE", "/storage", "Delete those of a removed key", storage.StorageDeletion, (), (storage.KeyQuery,)),
    Operation("GET", "/openapi.json", "This document", Json),
]


def _ollama_generates(path: str, summary: str, body: type, reply: type) -> Operation:
    return Operation(
        "POST", path, summary, reply, (CommonFields, body), other_replies={LINES: (reply, ollama.OllamaError)}
    )


_OLLAMA = [
    _ollama_generates("/api/chat", "Chat", ollama_body.ChatBody, ollama.OllamaChat),
    _ollama_generates("/api/generate", "Complete a prompt", ollama_body.GenerateBody, ollama.OllamaGeneration),
    Operation("POST", "/api/embed", "Embed inputs", ollama.OllamaEmbeddings, (CommonFields, EmbedBody)),
    Operation("POST", "/api/embeddings", "Embed one text", ollama.OllamaEmbedding, (CommonFields, OldEmbedBody)),
    Operation("GET", "/api/version", "The versions of the API and the server", ollama.OllamaVersion),
    Operation("GET", "/api/tags", "List the models", ollama.OllamaModels),
    Operation("GET", "/api/ps", "List the loaded models", ollama.OllamaModels),
    Operation("POST", "/api/show", "Describe a model", ollama.OllamaCard, (ShowBody,)),
    Operation(
        "POST", "/api/pull", "Check that a model is served", native.Status, (PullBody,), (), {LINES: native.Status}
    ),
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
        return shared.Error, anthropic.AnthropicError
    if path.startswith("/v1/messages"):
        return (anthropic.AnthropicError,)
    return (ollama.OllamaError,) if path.startswith("/api/") else (shared.Error,)
