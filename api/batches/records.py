"""A batch, whichever API made it, and the changes that it goes through. Times are seconds since the epoch."""

import re
import secrets
import time
from enum import Enum, auto
from typing import Literal

from msgspec import Struct
from msgspec.structs import astuple, replace

from api.files.records import new_file_id
from runtime.errors import RequestError

Dialect = Literal["openai", "anthropic"]
Outcome = Literal["completed", "failed", "cancelled", "expired"]

DAY = 86400
# For how long a batch is listed after it has ended, and its results are kept unless it says otherwise.
RETENTION_SECONDS = 30 * DAY
_WINDOW_UNITS = {"s": 1, "m": 60, "h": 3600, "d": DAY}
_LONGEST_WINDOW_DAYS = 30
_ID_PREFIXES = {"openai": "batch_", "anthropic": "msgbatch_"}


class Tally(Struct, frozen=True, kw_only=True):
    """Lines, their results' bytes, and the tokens of those that succeeded. `input_tokens` includes `cached_tokens`."""

    total: int = 0
    succeeded: int = 0
    failed: int = 0
    result_bytes: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0

    @property
    def unanswered(self) -> int:
        return self.total - self.succeeded - self.failed

    def __add__(self, other: "Tally") -> "Tally":
        sums = map(sum, zip(astuple(self), astuple(other), strict=True))
        return Tally(**dict(zip(self.__struct_fields__, sums, strict=True)))


class Batch(Struct, frozen=True, kw_only=True):
    id: str
    dialect: Dialect
    owner: str
    key_name: str
    endpoint: str
    window: str  # the time until it expires, as the client wrote it
    size: int = 0  # of its input, in bytes
    input_file_id: str = ""
    metadata: dict[str, str] | None = None
    output_lifetime: float = RETENTION_SECONDS
    trace_parent: dict[str, str] = {}  # the `traceparent` and `tracestate` of the request that made it

    # What the server that accepted it offered. Servers with other models can share its data folder, or follow it there.
    sole_model: str = ""  # the model of a server that has one, and gives it whatever name a line asks for
    offered: frozenset[str] = frozenset()

    created: float
    expires: float
    started: float | None = None  # when its lines had been indexed
    cancel_asked: float | None = None
    finalizing: float | None = None  # when its outcome was decided, after which no line is answered
    ended: float | None = None

    models: tuple[str, ...] = ()  # the first few that its lines name
    tally: Tally = Tally()
    seconds_left: float | None = None
    waiting: str | None = None  # why its next line cannot begin
    outcome: Outcome | None = None
    error: str | None = None  # why it failed as a whole
    # Chosen before the files are written, so that writing them again after a crash makes no second pair.
    output_file_id: str | None = None
    error_file_id: str | None = None

    @property
    def status(self) -> str:
        """In OpenAI's words."""
        if self.ended and self.outcome:
            return self.outcome
        if self.cancel_asked:
            return "cancelling"
        if self.finalizing:
            return "finalizing"
        return "in_progress" if self.started else "validating"


class Step(Enum):
    INDEX = auto()
    ANSWER = auto()
    FINISH = auto()


def new_batch_id(dialect: Dialect) -> str:
    """Ids of one dialect sort by their age."""
    return f"{_ID_PREFIXES[dialect]}{time.time_ns() // 1000:014x}{secrets.token_hex(6)}"


def window_seconds(window: str) -> int:
    """OpenAI takes only `24h`, which one card may not make do with."""
    found = re.fullmatch(r"([0-9]{1,9})([smhd])", window)
    seconds = int(found[1]) * _WINDOW_UNITS[found[2]] if found else 0
    if not 0 < seconds <= _LONGEST_WINDOW_DAYS * DAY:
        message = f"`completion_window` takes a time such as 24h, 90m or 7d, up to {_LONGEST_WINDOW_DAYS}d"
        raise RequestError(message, param="completion_window")
    return seconds


def next_step(batch: Batch, now: float) -> Step | None:
    """Even a batch that is cancelled at once is indexed, since its results name every line."""
    if batch.ended:
        return None
    if not batch.started:
        return Step.INDEX
    over = batch.cancel_asked or batch.finalizing or now >= batch.expires or not batch.tally.unanswered
    return Step.FINISH if over else Step.ANSWER


def rejected(batch: Batch, error: str, now: float) -> Batch:
    if batch.ended:
        return batch
    return replace(batch, outcome="failed", error=error, ended=now, output_file_id=None, error_file_id=None)


def progressed(batch: Batch, tally: Tally, seconds_left: float | None, waiting: str | None) -> Batch:
    """A replica's report can arrive after a newer one."""
    if batch.finalizing or tally.unanswered > batch.tally.unanswered:
        return batch
    return replace(batch, tally=tally, seconds_left=seconds_left, waiting=waiting)


def cancelled(batch: Batch, now: float) -> Batch:
    """A batch whose outcome has been decided stays as it is."""
    return batch if batch.outcome or batch.cancel_asked else replace(batch, cancel_asked=now)


def finalized(batch: Batch, tally: Tally, now: float) -> Batch:
    """Decide the outcome, and which files there will be. Anthropic has all results in one."""
    if batch.finalizing:
        return batch
    outcome: Outcome = "expired" if tally.unanswered else "completed"
    in_one_file = batch.dialect == "anthropic"
    return replace(
        batch,
        finalizing=now,
        outcome="cancelled" if batch.cancel_asked else outcome,
        tally=tally,
        seconds_left=None,
        waiting=None,
        output_file_id=new_file_id() if in_one_file or tally.succeeded else None,
        error_file_id=new_file_id() if not in_one_file and tally.succeeded < tally.total else None,
    )
