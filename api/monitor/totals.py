"""The figures that the front counts: for the server, for each model and for each key."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

from actors.front.engine.observer import Counts
from api.monitor.requests import RequestView
from runtime.request.events import Usage
from runtime.request.timing import Stopwatch
from runtime.status import Series

TIERS = ("own", "shared", "ram", "disk")


@dataclass
class Totals:
    """Sums over the requests of one model that have ended."""

    evaluated: Annotated[int, Series("llamacpp:prompt_tokens_total", "Prompt tokens evaluated")] = 0
    generated: Annotated[int, Series("llamacpp:tokens_predicted_total", "Tokens generated")] = 0
    prompt_seconds: Annotated[float, Series("llamacpp:prompt_seconds_total", "Time in prefill")] = 0.0
    generation_seconds: Annotated[float, Series("llamacpp:tokens_predicted_seconds_total", "Time in generation")] = 0.0
    drafts: Annotated[int, Series("llamacpp:spec_decode_num_drafts_total", "Drafts verified")] = 0
    drafted: Annotated[int, Series("llamacpp:spec_decode_num_draft_tokens_total", "Tokens drafted")] = 0
    drafts_accepted: Annotated[int, Series("llamacpp:spec_decode_num_accepted_tokens_total", "Drafted tokens kept")] = 0
    longest: Annotated[int, Series("llamacpp:n_tokens_max", "The longest prompt and reply so far")] = 0
    reasoning_loops: Annotated[
        int, Series("slotwise_reasoning_loops_total", "Replies whose reasoning was closed because it looped")
    ] = 0
    cached: Annotated[
        Counter[str], Series("slotwise_cached_tokens_total", "Prompt tokens reused, by source", "tier")
    ] = field(default_factory=lambda: Counter(dict.fromkeys(TIERS, 0)))
    outcomes: Annotated[
        Counter[str], Series("slotwise_requests_total", "Requests that ended, by outcome", "finish")
    ] = field(default_factory=Counter)
    misses: Annotated[
        Counter[str], Series("slotwise_cache_misses_total", "Prompts that extended no cached one", "reason")
    ] = field(default_factory=Counter)
    seconds: Annotated[
        defaultdict[str, float], Series("slotwise_request_seconds_total", "Time of requests, by cause", "cause")
    ] = field(default_factory=lambda: defaultdict(float))

    @property
    def all_cached(self) -> Annotated[int, Series("llamacpp:prompt_tokens_cached_total", "Prompt tokens reused")]:
        return self.cached.total()

    def add(self, request: RequestView, usage: Usage) -> None:
        self.evaluated += request.evaluated_tokens
        self.generated += request.generated_tokens
        self.prompt_seconds += usage.prompt_ms / 1000
        self.generation_seconds += usage.generation_ms / 1000
        self.reasoning_loops += usage.reasoning_looped
        self.drafts += usage.drafts
        self.drafted += usage.drafted
        self.drafts_accepted += usage.drafts_accepted
        self.longest = max(self.longest, request.cached_tokens + request.evaluated_tokens + request.generated_tokens)
        for tier in TIERS:
            self.cached[tier] += getattr(usage.cache, tier)
        self.outcomes[str(request.outcome)] += 1
        if request.miss:
            self.misses[request.miss.reason] += 1

    def add_time(self, stopwatch: Stopwatch) -> None:
        for cause, spent in stopwatch.spent.items():
            self.seconds[cause] += spent.seconds


class Speeds(NamedTuple):
    prefill: Annotated[float, Series("llamacpp:prompt_tokens_seconds", "Mean prefill speed since the last scrape")]
    generation: Annotated[
        float, Series("llamacpp:predicted_tokens_seconds", "Mean generation speed since the last scrape")
    ]

    @classmethod
    def between(cls, last: Totals, now: Totals) -> "Speeds":
        return cls(
            _rate(now.evaluated - last.evaluated, now.prompt_seconds - last.prompt_seconds),
            _rate(now.generated - last.generated, now.generation_seconds - last.generation_seconds),
        )


class ServerFigures(NamedTuple):
    evicted: Annotated[int, Series("slotwise_store_evicted_total", "Stored responses removed for lack of room")]
    batches: Annotated[int, Series("slotwise_batches_unfinished", "Batches in the data folder that have not ended")]
    batches_waiting: Annotated[int, Series("slotwise_batches_waiting", "Those of them that something holds up")]
    batch_lines: Annotated[int, Series("slotwise_batch_lines_unanswered", "Their lines that have no result yet")]


class ModelFigures(NamedTuple):
    loaded: Annotated[bool, Series("slotwise_model_loaded", "1 while the model is loaded")]
    waiting: Annotated[int, Series("slotwise_requests_waiting_for_model", "Requests that wait for it to load")]


class KeyFigures(NamedTuple):
    used: Counts
    rate_limited: Annotated[int, Series("slotwise_key_rate_limited_total", "Requests refused with 429")]
    running: Annotated[int, Series("slotwise_key_requests_running", "Requests that hold a slot")]
    queued: Annotated[int, Series("slotwise_key_requests_queued", "Requests that wait")]


def _rate(tokens: int, seconds: float) -> float:
    return tokens / seconds if seconds > 0 else 0.0
