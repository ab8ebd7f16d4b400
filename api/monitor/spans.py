"""Sends each request's trace to an OpenTelemetry collector, in the conventions for generative AI. No text goes out.

The SDK is an optional extra, and reads its own `OTEL_*` variables.
"""

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, SERVICE_VERSION, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Link, SpanKind, StatusCode, get_current_span, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from api.monitor.traces import Trace, batch_means
from runtime import __version__
from runtime.errors import Fault
from runtime.request.events import Ending
from runtime.request.timing import Cause, Stopwatch

Attributes = dict[str, str | int | float | bool | list[str]]

# The first of these words that a route contains gives its operation.
_OPERATIONS = {
    "embed": "embeddings",
    "rerank": "rerank",
    "transcriptions": "transcription",
    "chat": "chat",
    "messages": "chat",
    "responses": "chat",
}
_FINISH_REASONS = {
    Ending.EOS: "stop",
    Ending.STOP_WORD: "stop",
    Ending.TOOL_CALLS: "tool_calls",
    Ending.LIMIT: "length",
    Ending.CONTEXT: "length",
    Ending.LOOP: "length",
    Ending.TIME_LIMIT: "length",
}


class SpanExporter:
    """A thread of the SDK sends the spans, and drops them if the collector is too slow. It sends the last at exit."""

    def __init__(self) -> None:
        ours = Resource.create({SERVICE_NAME: "slotwise", SERVICE_VERSION: __version__})
        provider = TracerProvider(resource=ours.merge(OTELResourceDetector().detect()))
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = provider.get_tracer("slotwise", __version__)
        self._propagator = TraceContextTextMapPropagator()

    def export(self, trace: Trace) -> None:
        """Send a span for the request, and inside it one for each cause, from its first moment to its last."""
        stopwatch = trace.stopwatch
        arrived = int(trace.arrived * 1e9)

        def nanoseconds(moment: float) -> int:
            return arrived + int((moment - stopwatch.began) * 1e9)

        attributes = _request_attributes(trace) | _job_attributes(trace)
        parent, links = self._place_of(trace)
        span = self._tracer.start_span(
            f"{_operation(trace)} {trace.model}",
            parent,
            SpanKind.SERVER,
            attributes,
            links,
            start_time=arrived,
        )
        if not span.is_recording():
            return
        if isinstance(trace.outcome, Fault):
            span.set_status(StatusCode.ERROR)
        inside = set_span_in_context(span)
        for cause, spent in stopwatch.spent.items():
            details = _cause_attributes(stopwatch, cause)
            child = self._tracer.start_span(cause, inside, attributes=details, start_time=nanoseconds(spent.first))
            child.end(nanoseconds(spent.last))
        span.end(nanoseconds(stopwatch.since))

    def _place_of(self, trace: Trace) -> tuple[Context, list[Link]]:
        """Return a span's parent and links. A night's batch is too large for one trace, so its lines only link."""
        caller = self._propagator.extract(trace.parent)
        if not trace.backfill:
            return caller, []
        origin = get_current_span(caller).get_span_context()
        return Context(), [Link(origin)] if origin.is_valid else []


def _operation(trace: Trace) -> str:
    return next((name for word, name in _OPERATIONS.items() if word in trace.caller.route), "text_completion")


def _request_attributes(trace: Trace) -> Attributes:
    attributes: Attributes = {
        "gen_ai.operation.name": _operation(trace),
        "gen_ai.provider.name": "slotwise",
        "gen_ai.request.model": trace.model,
        "url.path": trace.caller.route,
        "slotwise.request.id": trace.caller.id,
    }
    if trace.caller.key:
        attributes["slotwise.key"] = trace.caller.key
    if isinstance(trace.outcome, Fault):
        attributes["error.type"] = trace.outcome.value
    return attributes | {f"slotwise.seconds.{cause}": spent.seconds for cause, spent in trace.stopwatch.spent.items()}


def _job_attributes(trace: Trace) -> Attributes:
    job = trace.last_job
    if job is None:
        return {}
    attributes: Attributes = {
        "gen_ai.response.model": job.model,
        "gen_ai.usage.input_tokens": trace.used.prompt_tokens,
        "gen_ai.usage.cache_read.input_tokens": trace.used.cached_tokens,
    }
    if _operation(trace) in ("embeddings", "rerank"):
        return attributes
    attributes |= {
        "gen_ai.request.stream": job.stream,
        "gen_ai.request.temperature": job.params.temperature,
        "gen_ai.request.top_k": job.params.top_k,
        "gen_ai.request.top_p": job.params.top_p,
        "gen_ai.usage.output_tokens": trace.used.generated_tokens,
        "gen_ai.response.finish_reasons": [
            _FINISH_REASONS[ending] if isinstance(ending, Ending) else "error" for ending in trace.endings
        ],
    }
    if job.params.n_predict >= 0:
        attributes["gen_ai.request.max_tokens"] = job.params.n_predict
    if job.params.n_cmpl > 1:
        attributes["gen_ai.request.choice.count"] = job.params.n_cmpl
    if job.caller.reply:
        attributes["gen_ai.response.id"] = job.caller.reply
    if job.stream and job.first_token_ms is not None:
        attributes["gen_ai.response.time_to_first_chunk"] = job.arrived - trace.arrived + job.first_token_ms / 1000
    return attributes


def _cause_attributes(stopwatch: Stopwatch, cause: Cause) -> Attributes:
    attributes: Attributes = {"slotwise.seconds": stopwatch.spent[cause].seconds}
    if sums := stopwatch.batches.get(cause):
        means = batch_means(sums)
        attributes |= {f"slotwise.batch.{name}": getattr(means, name) for name in means.__struct_fields__}
    return attributes
