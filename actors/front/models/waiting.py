"""The requests that wait for a model: which model each waits for, and which may not wait."""

from actors.front.models.managed import ManagedModel, Waiter
from actors.front.models.table import ModelTable
from runtime.errors import Fault, RequestError

SHUTTING_DOWN = "the server is shutting down"


class Waitlist:
    """Each model keeps its own waiters, and admits them when it is ready."""

    def __init__(self, table: ModelTable, *, several: bool) -> None:
        self._table = table
        self._several = several
        self._closed = False

    def __bool__(self) -> bool:
        return any(model.waiters for model in self._table)

    def add(self, waiter: Waiter) -> None:
        if not self._several:
            # A reload may have renamed the model, and such a server takes any name.
            waiter.name = next(iter(self._table)).name
        model = self._table.get(waiter.name)
        if not model:
            message = f"model '{waiter.name}' is no longer offered"
            waiter.answer(RequestError(message, param="model", fault=Fault.NOT_FOUND))
        elif refusal := self._refusal(model, waiter):
            waiter.answer(refusal)
        else:
            model.add_waiter(waiter)

    def remove(self, waiter: Waiter) -> None:
        """The request has left. If it was admitted meanwhile, it counts as a user of its model."""
        if not waiter.model or isinstance(waiter.outcome, RequestError):
            return
        if waiter.outcome:
            waiter.model.release()
        else:
            waiter.model.waiters.remove(waiter)

    def take_all(self) -> list[Waiter]:
        """Return the waiters, oldest first, for the caller to add again."""
        waiters = [waiter for model in self._table for waiter in model.waiters]
        for model in self._table:
            model.waiters.clear()
        return sorted(waiters, key=lambda waiter: waiter.arrived)

    def refuse_unwanted(self) -> None:
        """Answer those that could wait when they came, and no longer can."""
        for model in self._table:
            for waiter in list(model.waiters):
                if refusal := self._refusal(model, waiter):
                    model.waiters.remove(waiter)
                    waiter.answer(refusal)

    def close(self) -> None:
        self._closed = True
        for model in self._table:
            model.refuse_waiters(SHUTTING_DOWN)

    def _refusal(self, model: ManagedModel, waiter: Waiter) -> RequestError | None:
        if not (waiter.autoload or model.asleep or model.is_coming):
            message = f"model '{waiter.name}' is not loaded, and autoload is off; an admin can POST /models/load"
            return RequestError(message, param="model")
        if self._closed:
            return RequestError(SHUTTING_DOWN, fault=Fault.UNAVAILABLE)
        return None
