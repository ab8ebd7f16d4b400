"""The replies that show slots, requests, load, usage and the progress of batches."""

from typing import NotRequired, TypedDict

from api.dialects.wire import Json
from api.monitor.load import ServerLoad
from api.monitor.requests import RequestView
from api.routes.openapi.replies.openai import BatchCounts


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
