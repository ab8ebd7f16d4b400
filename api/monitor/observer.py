"""Hears from the supervisors, writes the log lines, and remembers what the views and the metrics need."""

import os
import time
from collections import Counter, defaultdict, deque
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import structlog

from actors.front.engine.inflight import job_ids
from actors.front.engine.observer import Counts
from api.keys.quota import Quotas
from api.monitor.requests import RequestView, request_view
from api.monitor.totals import TIERS, Totals
from api.monitor.traces import Trace, Traces
from api.monitor.usage import UsageLog
from api.monitor.waiting import WaitingTable
from runtime.errors import Fault, RequestError
from runtime.request.params import SamplingParams
from runtime.settings.schema import Settings
from runtime.status import Caller, ChatInfo, EngineInfo, RequestStatus

if TYPE_CHECKING:
    from api.monitor.metrics import Metrics
    from api.monitor.spans import SpanExporter

RECENT_REQUESTS = 256

log = structlog.get_logger()


class ServerObserver:
    def __init__(self, settings: Settings) -> None:
        self.totals: defaultdict[str, Totals] = defaultdict(Totals)
        self.by_key: defaultdict[tuple[str, str], Counts] = defaultdict(Counts)  # by model and key
        self.rate_limited: Counter[tuple[str, str]] = Counter()
        self.quotas = Quotas()
        self.usage = UsageLog(Path(settings.server_dir), Path(settings.data_dir)) if settings.http.usage else None
        self.waiting = WaitingTable(self.finished)
        self.traces = Traces(self._traced)
        self.ended = 0
        self._spans = _span_exporter()
        self.metrics: Metrics | None = None
        self._recent: deque[RequestView] = deque(maxlen=RECENT_REQUESTS)
        if settings.http.metrics:
            # Importing prometheus_client is a cost that only --metrics should add to start-up.
            from api.monitor import metrics

            self.metrics = metrics.Metrics()

    def recent(self, since: int = 0) -> list[RequestView]:
        """Newest first: the remembered requests that ended after `ended` stood at `since`."""
        return list(islice(self._recent, self.ended - since))

    def loaded(self, model: str, info: EngineInfo, chat: ChatInfo) -> None:
        log.info(
            "model loaded",
            model=model,
            kind=info.description,
            device=", ".join(info.devices) or "CPU",
            threads=info.n_threads,
            weights=_mebibytes(info.model_bytes),
        )
        log.info(
            "context fitted to free memory; -c sets it" if info.context_fitted else "context",
            model=model,
            per_request=info.n_ctx,
            trained=info.n_ctx_train,
            pool=info.n_cells,
            pool_memory=_mebibytes(info.n_cells * info.cell_bytes),
            slots=info.n_slots,
        )
        if info.pooling == "none":
            log.info(
                "chat",
                model=model,
                tool_syntax=chat.tool_syntax,
                tools_written_by="template" if chat.tools_native else "slotwise",
                reasoning=chat.reasoning_syntax or "none",
            )

    def tokens(self, model: str, count: int, seconds: float) -> None:
        if self.metrics:
            self.metrics.tokens(model, count, seconds)

    def charge(self, caller: Caller, tokens: int) -> None:
        self.quotas.spend(caller.key, tokens, time.monotonic())

    def used(self, model: str, caller: Caller, counts: Counts) -> None:
        self.by_key[model, caller.key] = self.by_key[model, caller.key].plus(counts)
        if self.usage:
            self.usage.add(caller.key, model, counts)

    def finished(self, status: RequestStatus) -> None:
        request = self._remember(status)
        self.totals[status.model].add(request, status.usage)
        if self.metrics:
            self.metrics.finished(request)
        write = log.error if status.outcome is Fault.INTERNAL else log.info
        write("request", **_log_fields(request))

    def refused(self, caller: Caller, model: str, arrived: float, error: RequestError) -> int:
        """List a request that was refused before it queued among those that ended, and return its number there.

        It counts for nothing. `model` is empty if it was refused before its model was known.
        """
        status = RequestStatus(
            job=next(job_ids),
            model=model,
            caller=caller,
            params=SamplingParams(),
            stream=False,
            arrived=arrived,
            ended=time.time(),
            outcome=error.fault,
            cause=error.message,
        )
        self._remember(status)
        return status.job

    def _remember(self, status: RequestStatus) -> RequestView:
        request = request_view(status, None, time.time())
        self._recent.appendleft(request)
        self.ended += 1
        return request

    def _traced(self, trace: Trace) -> None:
        self.totals[trace.model].add_time(trace.stopwatch)
        if self._spans:
            self._spans.export(trace)


def _span_exporter() -> "SpanExporter | None":
    """Return None unless OpenTelemetry's variables ask for spans. They may be set for other programs too."""
    endpoint = _otlp_variable("ENDPOINT")
    if not endpoint or "otlp" not in (os.environ.get("OTEL_TRACES_EXPORTER") or "otlp"):
        return None
    if (_otlp_variable("PROTOCOL") or "http/protobuf") != "http/protobuf":
        log.warning("no spans are sent: set OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf, the only one supported")
        return None
    try:
        from api.monitor.spans import SpanExporter
    except ImportError:
        log.warning("no spans are sent: OpenTelemetry's SDK is missing; install slotwise with its extra, `otel`")
        return None
    return SpanExporter()


def _otlp_variable(name: str) -> str | None:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}")


def _log_fields(request: RequestView) -> dict[str, object]:
    ended_in_prompt = request.cached_tokens + request.evaluated_tokens < request.prompt_tokens
    fields = {
        "id": request.id,
        "route": request.route,
        "model": request.model,
        "key": request.key or None,
        "user": request.user or None,
        "slot": request.slot,
        "finish": request.outcome,
        "reasoning_looped": request.reasoning_looped or None,
        "queue_ms": request.queue_ms,
        "first_token_ms": request.first_token_ms,
        "total_ms": request.age_ms,
        "prompt": request.prompt_tokens,
        "cached": request.cached_tokens,
        **{f"cached_{tier}": getattr(request.cache, tier) or None for tier in TIERS},
        "evaluated": request.evaluated_tokens if ended_in_prompt else None,
        "generated": request.generated_tokens,
        "prompt_per_second": request.prompt_per_second,
        "generated_per_second": request.generated_per_second,
        "draft_acceptance": request.draft_acceptance,
        "miss": request.miss.detail if request.miss else None,
        "cause": request.cause,
    }
    return {name: value for name, value in fields.items() if value is not None}


def _mebibytes(size: int) -> str:
    return f"{size / 2**20:,.0f} MiB"
