"""Prometheus's text format. Each figure is declared once, by a `Series` on the field that holds it."""

import functools
import inspect
from collections import defaultdict
from collections.abc import Iterator, Mapping
from copy import copy
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Histogram, Metric, disable_created_metrics, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from api.monitor.requests import RequestView
from api.monitor.totals import KeyFigures, ModelFigures, ServerFigures, Speeds, Totals
from api.monitor.views import EngineView
from runtime.status import Series, Snapshot

WAIT_BUCKETS = (0.005, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
GAP_BUCKETS = (0.0025, 0.005, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 10)


class ModelSources(NamedTuple):
    """What one model's figures are read from. `live` is None unless it is the first name of a loaded model."""

    loaded: bool
    totals: Totals
    live: tuple[EngineView, Snapshot] | None
    keys: Mapping[str, KeyFigures]
    waiting: int


def declared(kind: type) -> dict[str, Series]:
    """Return the series of a class, by the name of the field or property that has each."""
    hints = inspect.get_annotations(kind)
    for name, member in vars(kind).items():
        if isinstance(member, property):
            hints[name] = member.fget.__annotations__["return"]
    marks = ((name, mark) for name, hint in hints.items() for mark in getattr(hint, "__metadata__", ()))
    return {name: mark for name, mark in marks if isinstance(mark, Series)}


class Latencies:
    """One model's histograms."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        waits = functools.partial(Histogram, buckets=WAIT_BUCKETS, registry=self.registry)
        gaps = functools.partial(Histogram, buckets=GAP_BUCKETS, registry=self.registry)
        self.queue = waits("slotwise_queue_wait_seconds", "The wait for the model and a slot")
        self.first = waits("slotwise_time_to_first_token_seconds", "The time from arrival to the first token")
        self.gap = gaps(
            "slotwise_time_between_tokens_seconds",
            "The gap between a reply's tokens; those that leave the engine together share theirs equally",
        )


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._latencies: defaultdict[str, Latencies] = defaultdict(Latencies)
        self._scraped: defaultdict[str, Totals] = defaultdict(Totals)

    def tokens(self, model: str, count: int, seconds: float) -> None:
        gap = self._latencies[model].gap
        for _ in range(count):
            gap.observe(seconds / count)

    def finished(self, request: RequestView) -> None:
        latencies = self._latencies[request.model]
        latencies.queue.observe(request.queue_ms / 1000)
        if request.first_token_ms is not None:
            latencies.first.observe(request.first_token_ms / 1000)

    def scrape(self, server: ServerFigures, models: Mapping[str, ModelSources], *, label_models: bool) -> bytes:
        found = list(_families(server))
        for model, sources in models.items():
            labels = {"model": model} if label_models else {}
            found += [_with_labels(family, labels) for family in self._model_families(model, sources)]
            self._scraped[model] = copy(sources.totals)
        return generate_latest(_Merged(found))

    def _model_families(self, model: str, sources: ModelSources) -> Iterator[Metric]:
        yield from _families(ModelFigures(loaded=sources.loaded, waiting=sources.waiting))
        yield from _families(sources.totals, Speeds.between(self._scraped[model], sources.totals))
        if sources.live:
            engine, snapshot = sources.live
            yield from _families(engine, snapshot)
            if engine.encoder:
                yield from _families(engine.encoder)
        for name, key in sources.keys.items():
            yield from (_with_labels(family, {"key": name}) for family in _families(key.used, key))
        yield from self._latencies[model].registry.collect()


class _Merged(Collector):
    """The format wants all samples of one name together."""

    def __init__(self, families: list[Metric]) -> None:
        self._by_name: dict[str, Metric] = {}
        for family in families:
            merged = self._by_name.setdefault(family.name, Metric(family.name, family.documentation, family.type))
            merged.samples += family.samples

    def collect(self) -> list[Metric]:
        return list(self._by_name.values())


def _families(*sources: object) -> Iterator[Metric]:
    for source in sources:
        for name, series in declared(type(source)).items():
            yield _family(series, getattr(source, name))


def _family(series: Series, value: float | Mapping[str, float]) -> Metric:
    kind = CounterMetricFamily if series.name.endswith("_total") else GaugeMetricFamily
    if not isinstance(value, Mapping):
        return kind(series.name, series.help, value)
    family = kind(series.name, series.help, labels=[series.label])
    for label, number in value.items():
        family.add_metric([label], number)
    return family


def _with_labels(family: Metric, labels: dict[str, str]) -> Metric:
    family.samples = [sample._replace(labels=labels | sample.labels) for sample in family.samples]
    return family
