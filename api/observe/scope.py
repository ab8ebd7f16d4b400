"""The models that an operator asks about. Looking never loads a model, and never keeps one loaded."""

from dataclasses import dataclass

from actors.fleet import Fleet
from actors.replica import Replica
from api.observe.observer import ServerObserver
from api.observe.requests import RequestView
from api.observe.views import Frame, ModelState, ModelView, engine_view, live_requests

QUEUE_HEAD = 32


@dataclass(frozen=True)
class Scope:
    fleet: Fleet
    observer: ServerObserver
    names: list[str]

    @classmethod
    def select(cls, fleet: Fleet, observer: ServerObserver, model: str | None) -> "Scope":
        """Every model, or the one that `model` names."""
        return cls(fleet, observer, [fleet.resolve(model)] if model else fleet.names())

    def replicas(self) -> list[Replica]:
        return [replica for replica in self.fleet.loaded() if replica.name in self.names]

    def live(self, now: float, *, max_queued: int | None = None) -> list[RequestView]:
        """Running and queued requests, oldest first."""
        views = [view for replica in self.replicas() for view in live_requests(replica, now, max_queued=max_queued)]
        return sorted(views, key=lambda view: view.arrived)

    def recent(self, since: int = 0) -> list[RequestView]:
        return [request for request in self.observer.recent(since) if request.model in self.names]

    def models(self, now: float) -> list[ModelView]:
        replicas = {replica.name: replica for replica in self.replicas()}
        return [self._model(name, replicas.get(name), now) for name in self.names]

    def frame(self, now: float, since: int) -> Frame:
        queued = [request for request in self.live(now, max_queued=QUEUE_HEAD) if request.state == "queued"]
        return Frame(time=round(now, 3), models=self.models(now), queued=queued, ended=self.recent(since))

    def _model(self, name: str, replica: Replica | None, now: float) -> ModelView:
        state: ModelState = "restarting" if replica and not replica.supervisor.healthy else self.fleet.state(name)
        engine = engine_view(replica, now) if replica else None
        running = [slot.request for slot in engine.slots if slot.request] if engine else []
        totals = self.observer.totals[name]
        return ModelView(
            name=name,
            state=state,
            cached_tokens=totals.cached.total() + sum(request.cached_tokens for request in running),
            evaluated_tokens=totals.evaluated + sum(request.evaluated_tokens for request in running),
            generated_tokens=totals.generated + sum(request.generated_tokens for request in running),
            engine=engine,
        )
