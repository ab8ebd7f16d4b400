"""What one key asks about, and may see. Looking never loads a model, and never keeps one loaded."""

from dataclasses import dataclass

from msgspec.structs import replace

from actors.front.models.loaded import LoadedModel
from actors.front.models.manager import ModelManager
from api.monitor.observer import ServerObserver
from api.monitor.requests import RequestView, request_view
from api.monitor.traces import TraceView, trace_view
from api.monitor.views import EngineView, Frame, ModelState, ModelView, Viewer, engine_view, live_requests
from runtime.settings.keys import Key
from runtime.status import RequestStatus

QUEUE_HEAD = 32


@dataclass(frozen=True)
class Scope:
    manager: ModelManager
    observer: ServerObserver
    key: Key
    names: list[str]
    narrowed: bool = False  # whether it asks about one model only

    @classmethod
    def select(cls, manager: ModelManager, observer: ServerObserver, key: Key, model: str | None) -> "Scope":
        """Every model that the key may see, or the one that `model` names."""
        names = [name for name in manager.names() if key.admin or key.may_use(name)]
        if model:
            return cls(manager, observer, key, [manager.resolve(model, names.__contains__)], narrowed=True)
        return cls(manager, observer, key, names)

    def loaded_models(self) -> list[LoadedModel]:
        """A model that several of the names share is there once, under the first."""
        return self.manager.loaded_models(set(self.names))

    def sees(self, status: RequestStatus) -> bool:
        return self.key.may_see(status.caller.key)

    def live(self, now: float, *, max_queued: int | None = None) -> list[RequestView]:
        """Running and queued requests, oldest first."""
        views = [view for loaded in self.loaded_models() for view in live_requests(loaded, now, self.sees, max_queued)]
        for name in self.names:
            waiting = self._waiting(name)[:max_queued]
            views += [replace(request_view(status, None, now), waits_for_model=True) for status in waiting]
        return sorted(views, key=lambda view: view.arrived)

    def recent(self, since: int = 0) -> list[RequestView]:
        # A request that was refused before its model was known has none.
        names = self.names if self.narrowed else [*self.names, ""]
        return [view for view in self.observer.recent(since) if view.model in names and self.key.may_see(view.key)]

    def trace(self, request_id: str, job: int | None, now: float) -> TraceView | None:
        """The newest request with that id, or the one that has `job`."""
        named = (trace for trace in self.observer.traces if trace.caller.id == request_id)
        seen = (trace for trace in named if trace.model in self.names and self.key.may_see(trace.caller.key))
        found = [trace for trace in seen if job is None or any(job in jobs for jobs in trace.jobs)]
        if not found:
            return None
        trace = max(found, key=lambda trace: trace.stopwatch.began)
        status, stopwatch = trace.progress()
        if status is None:
            return trace_view(trace, stopwatch, None)
        slots = (slot for loaded in self.loaded_models() for slot in loaded.supervisor.snapshot.slots)
        slot = next((slot for slot in slots if slot.job == status.job and slot.state != "idle"), None)
        return trace_view(trace, stopwatch, request_view(status, None if status.outcome else slot, now))

    def cancel(self, request_id: str, job: int | None, arrived: float | None = None) -> bool:
        """Every request with that id, or only the one that has `job`. Return whether there was any.

        The numbers of jobs begin again with each server, so a client may also say when the request `arrived`.
        """

        def chosen(statuses: list[RequestStatus]) -> set[int]:
            named = (status for status in statuses if status.caller.id == request_id and self.sees(status))
            return {s.job for s in named if job in (None, s.job) and arrived in (None, round(s.arrived, 3))}

        waiting = [job for name in self.names for job in chosen(self._waiting(name))]
        for number in waiting:
            self.observer.waiting.cancel(number)
        supervisors = [loaded.supervisor for loaded in self.loaded_models()]
        cancelled = [supervisor.cancel(request_id, chosen(supervisor.requests())) for supervisor in supervisors]
        return bool(waiting) or any(cancelled)

    def engine(self, loaded: LoadedModel, now: float) -> EngineView:
        return self._own_part(engine_view(loaded, now))

    def models(self, now: float) -> list[ModelView]:
        loaded_models = self.by_name()
        return [self._model(name, loaded_models.get(name), now) for name in self.names]

    def by_name(self) -> dict[str, LoadedModel]:
        """The loaded models, by each of their names."""
        found = self.loaded_models()
        return {name: loaded for loaded in found for name in self.manager.names_sharing(loaded.name)}

    def frame(self, now: float, since: int) -> Frame:
        return Frame(
            time=round(now, 3),
            viewer=Viewer(self.key.name, self.key.admin),
            draining=self.manager.closing,
            models=self.models(now),
            queued=[request for request in self.live(now, max_queued=QUEUE_HEAD) if request.state == "queued"],
            ended=self.recent(since),
        )

    def _waiting(self, model: str) -> list[RequestStatus]:
        return list(filter(self.sees, self.observer.waiting.requests(model)))

    def _own_part(self, engine: EngineView) -> EngineView:
        """Of another key's slot, there stays how busy and how full it is."""
        slots = [
            s if not s.request or self.key.may_see(s.request.key) else replace(s, request=None) for s in engine.slots
        ]
        return replace(engine, slots=slots)

    def _model(self, name: str, loaded: LoadedModel | None, now: float) -> ModelView:
        state: ModelState = "restarting" if loaded and not loaded.supervisor.running else self.manager.state(name)
        engine = engine_view(loaded, now) if loaded and loaded.name == name else None
        unfinished = [each.usage for each in loaded.supervisor.requests() if each.model == name] if loaded else []
        cached = sum(usage.cache.tokens for usage in unfinished)
        totals, status = self.observer.totals[name], self.manager.status(name)
        autoload = self.manager.settings.router.models_autoload or not self.manager.several
        return ModelView(
            name=name,
            state=state,
            failed=status.error is not None,
            error=status.error if self.key.admin else None,
            loads_on_request=autoload or status.asleep,
            cached_tokens=totals.all_cached + cached,
            evaluated_tokens=totals.evaluated + sum(usage.processed for usage in unfinished) - cached,
            generated_tokens=totals.generated + sum(usage.generated for usage in unfinished),
            waiting=len(self.observer.waiting.requests(name)),
            shares=loaded.name if loaded and loaded.name != name else None,
            engine=engine and self._own_part(engine),
        )
