"""OpenAI's Batch API: the request that makes a batch, and the batch as an object."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from api.batches.records import RETENTION_SECONDS, Batch
from api.dialects.wire import Json

_MetadataKey = Annotated[str, Meta(max_length=64)]
_MetadataValue = Annotated[str, Meta(max_length=512)]


class OutputExpiry(Struct, kw_only=True):
    anchor: Literal["created_at"] = "created_at"
    seconds: Annotated[int, Meta(ge=3600, le=RETENTION_SECONDS)]


class NewBatch(Struct, kw_only=True):
    input_file_id: str
    endpoint: str
    completion_window: str = "24h"
    metadata: Annotated[dict[_MetadataKey, _MetadataValue], Meta(max_length=16)] | None = None
    output_expires_after: OutputExpiry | None = None


class BatchQuery(Struct, kw_only=True):
    after: str | None = None
    limit: Annotated[int, Meta(ge=1, le=100)] = 20


def batch_object(batch: Batch) -> Json:
    """Once it has ended, `failed` counts the lines of its error file, which include those that were never answered."""
    tally = batch.tally
    ends = {f"{outcome}_at": None for outcome in ("completed", "failed", "expired", "cancelled")}
    error = {"code": "invalid_file", "message": batch.error, "param": "input_file_id", "line": None}
    return {
        "id": batch.id,
        "object": "batch",
        "endpoint": batch.endpoint,
        "model": batch.sole_model or (batch.models[0] if len(batch.models) == 1 else None),
        "errors": {"object": "list", "data": [error]} if batch.error else None,
        "input_file_id": batch.input_file_id,
        "completion_window": batch.window,
        "status": batch.status,
        "output_file_id": batch.output_file_id if batch.ended else None,
        "error_file_id": batch.error_file_id if batch.ended else None,
        "created_at": int(batch.created),
        "in_progress_at": whole_seconds(batch.started),
        "expires_at": int(batch.expires),
        "finalizing_at": whole_seconds(batch.finalizing),
        "cancelling_at": whole_seconds(batch.cancel_asked),
        **ends,
        **({f"{batch.outcome}_at": int(batch.ended)} if batch.ended else {}),
        "request_counts": {
            "total": tally.total,
            "completed": tally.succeeded,
            "failed": tally.failed + (tally.unanswered if batch.ended else 0),
        },
        "usage": {
            "input_tokens": tally.input_tokens,
            "input_tokens_details": {"cached_tokens": tally.cached_tokens},
            "output_tokens": tally.output_tokens,
            "output_tokens_details": {"reasoning_tokens": tally.reasoning_tokens},
            "total_tokens": tally.input_tokens + tally.output_tokens,
        },
        "metadata": batch.metadata,
        "seconds_left": batch.seconds_left,
        "waiting": batch.waiting,
    }


def whole_seconds(time: float | None) -> int | None:
    return None if time is None else int(time)
