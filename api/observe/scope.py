"""The models that an operator asks about. Looking never loads a model, and never keeps one loaded."""

from dataclasses import dataclass

from actors.front.manager import ModelManager
from actors.front.model import LoadedModel
from api.observe.observer import ServerObserver
from api.observe.requests import RequestView
from api.observe.views import Frame, ModelState, ModelView, engine_view, live_requests

QUEUE_HEAD = 32


@dataclass(frozen=True)
class Scope:
    manager: ModelManager
    observer: ServerObserver
    names: list[str]

    @classmethod
    def select(cls, manager: ModelManager, observer: ServerObserver, model: str | None) -> "Scope":
        """Every model, or the one that `model` names."""
        return cls(manager, observer, [manager.resolve(model)] if model else manager.names())

    def loaded_models(self) -> list[LoadedModel]:
        return [loaded for loaded in self.manager.loaded_models() if loaded.name in self.names]

    def live(self, now: float, *, max_queued: int | None = None) -> list[RequestView]:
        """Running and queued requests, oldest first."""
        views = [view for loaded in self.loaded_models() for view in live_requests(loaded, now, max_queued=max_queued)]
        return sorted(views, key=lambda view: view.arrived)

    def recent(self, since: int = 0) -> list[RequestView]:
        return [request for request in self.observer.recent(since) if request.model in self.names]

    def models(self, now: float) -> list[ModelView]:
        loaded_models = {loaded.name: loaded for loaded in self.loaded_models()}
        return [self._model(name, loaded_models.get(name), now) for name in self.names]

    def frame(self, now: float, since: int) -> Frame:
        queued = [request for request in self.live(now, max_queued=QUEUE_HEAD) if request.state == "queued"]
        return Frame(time=round(now, 3), models=self.models(now), queued=queued, ended=self.recent(since))

    def _model(self, name: str, loaded: LoadedModel | None, now: float) -> ModelView:
        state: ModelState = "restarting" if loaded and not loaded.supervisor.running else self.manager.state(name)
        engine = engine_view(loaded, now) if loaded else None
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
