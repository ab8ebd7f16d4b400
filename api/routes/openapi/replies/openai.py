"""The replies of OpenAI's other APIs: embeddings and ranks, transcriptions, files and batches."""

from typing import Literal, NotRequired, TypedDict

from api.dialects.wire import Json
from api.routes.openapi.replies.responses import ResponseUsage
from api.routes.openapi.replies.shared import TokenDetails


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
