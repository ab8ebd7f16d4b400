"""Anthropic's Message Batches: the request that makes a batch, and the batch as an object."""

from datetime import UTC, datetime
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from api.batches.records import Batch
from api.batches.requests import AnthropicLine
from api.dialects.wire import Json


class NewMessageBatch(Struct, kw_only=True):
    """`completion_window` is slotwise's own."""

    requests: list[AnthropicLine]
    completion_window: str = "24h"


class MessageBatchOutline(NewMessageBatch, kw_only=True):
    """The body once its requests have been written to the disk, and a 0 stands for each."""

    requests: list[Any] = field(default_factory=list)


class MessageBatchQuery(Struct, kw_only=True):
    after_id: str | None = None
    before_id: str | None = None
    limit: Annotated[int, Meta(ge=1, le=1000)] = 20


def message_batch_object(batch: Batch, results_url: str) -> Json:
    """As at Anthropic, every request counts as `processing` until the batch has ended."""
    tally = batch.tally
    counts = dict.fromkeys(("processing", "succeeded", "errored", "canceled", "expired"), 0)
    if batch.ended:
        unanswered = "canceled" if batch.outcome == "cancelled" else "expired"
        counts |= {"succeeded": tally.succeeded, "errored": tally.failed, unanswered: tally.unanswered}
        status = "ended"
    else:
        counts["processing"] = tally.total
        status = "canceling" if batch.cancel_asked else "in_progress"
    return {
        "id": batch.id,
        "type": "message_batch",
        "processing_status": status,
        "request_counts": counts,
        "created_at": _time(batch.created),
        "expires_at": _time(batch.expires),
        "cancel_initiated_at": _time(batch.cancel_asked),
        "ended_at": _time(batch.ended),
        "archived_at": None,
        "results_url": results_url if batch.ended else None,
    }


def _time(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
