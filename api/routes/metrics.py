"""Figures: Prometheus's /metrics, the load report that gateways route by, and who used what."""

import dataclasses
import time
from datetime import UTC, date, datetime
from functools import reduce

import anyio
import msgspec
from quart import Blueprint, Response, request

from actors.front.engine.observer import Counts
from api.http import context
from api.http.context import current
from api.http.replies import json_response
from api.monitor.keys import key_figures
from api.monitor.load import load
from api.monitor.totals import ServerFigures
from api.monitor.usage import READ_SECONDS
from api.monitor.usage_file import UsageFileError, UsageSelection
from api.monitor.views import engine_view
from api.pipeline.batches.line import why_waiting
from runtime.errors import Fault, RequestError
from runtime.settings.keys import Key

blueprint = Blueprint("metrics", __name__)
_STARTED = int(time.time())
_FILTERS = ("from", "to", "key", "model")


@blueprint.get("/metrics")
async def scrape() -> Response:
    observer = current().observer
    if observer.metrics is None:
        message = "This server does not support metrics endpoint. Start it with `--metrics`"
        raise RequestError(message, fault=Fault.NOT_SUPPORTED)
    # Only --metrics pays for importing prometheus_client.
    from api.monitor.metrics import ModelSources

    scope, now = context.scope(), time.time()
    live = {loaded.name: (engine_view(loaded, now), loaded.supervisor.snapshot) for loaded in scope.loaded_models()}
    keys = key_figures(scope, current().keyring, now)
    loaded, waiting = scope.by_name(), observer.waiting
    models = {
        name: ModelSources(
            name in loaded, observer.totals[name], live.get(name), keys[name], len(waiting.requests(name))
        )
        for name in scope.names
    }
    batches = current().batches.unfinished
    server = ServerFigures(
        evicted=current().recorder.store.evicted,
        batches=len(batches),
        batches_waiting=sum(bool(why_waiting(batch, scope.manager, current().keyring)) for batch in batches),
        batch_lines=sum(batch.tally.unanswered for batch in batches),
    )
    text = observer.metrics.scrape(server, models, label_models=scope.manager.several)
    headers = {"Process-Start-Time-Unix": str(_STARTED)}
    return Response(text, content_type="text/plain; version=0.0.4; charset=utf-8", headers=headers)


@blueprint.get("/v1/loads")
async def report_load() -> Response:
    scope, now = context.scope(), time.time()
    # The report holds only sums, and those are of every key's requests.
    scope = dataclasses.replace(scope, key=Key())
    report = {
        "timestamp": datetime.fromtimestamp(now, UTC),
        "dp_rank_count": 1,
        "loads": [load(scope.models(now), scope.live(now))],
    }
    return Response(msgspec.json.encode(report), content_type="application/json")


@blueprint.get("/usage")
async def report_usage() -> Response:
    if (usage := current().observer.usage) is None:
        raise RequestError("This server does not count usage. Start it with `--usage`", fault=Fault.NOT_SUPPORTED)
    try:
        with anyio.fail_after(READ_SECONDS):
            rows = await usage.read(_selection(), current().keyring.names_ever())
    except (UsageFileError, TimeoutError) as error:
        cause = str(error) or f"the disk with the usage counts has not answered for {READ_SECONDS:g} s"
        raise RequestError(cause, fault=Fault.UNAVAILABLE) from error
    data = [row._asdict() | counts._asdict() for row, counts in rows.items()]
    response = json_response({"data": data, "total": reduce(Counts.plus, rows.values(), Counts())._asdict()})
    response.headers["Cache-Control"] = "no-store"
    return response


def _selection() -> UsageSelection:
    for name, values in request.args.lists():
        if name not in _FILTERS or len(values) > 1:
            raise RequestError(f"/usage takes only {', '.join(_FILTERS)}, and each of them once", param=name)
    viewer = current().key
    key = request.args.get("key", None if viewer.admin else viewer.name)
    if not viewer.admin and key == viewer.table_name:
        key = viewer.name
    if key != viewer.name:
        current().require_admin("read another key's usage")
    first, last = _day("from", date.min), _day("to", date.max)
    if first > last:
        raise RequestError("`from` is after `to`", param="from")
    model = request.args.get("model")
    return UsageSelection(first, last, key, model and _counted_as(model))


def _counted_as(model: str) -> str:
    """An adapter counts as its model. A model that is no longer served still has its counts."""
    manager = current().manager
    adapter = manager.adapters.names.get(model)
    return adapter.model if adapter else manager.aliases().get(model, model)


def _day(name: str, default: date) -> str:
    try:
        return date.fromisoformat(request.args.get(name, default.isoformat())).isoformat()
    except ValueError:
        raise RequestError(f"`{name}` takes a day, such as 2026-01-31", param=name) from None
