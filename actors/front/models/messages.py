"""What the model manager hears: from requests, from admins, and from each model's lifecycle."""

from msgspec import Struct

from actors.front.models.lifecycle import Report
from actors.front.models.managed import ManagedModel, Waiter


class Wait(Struct, frozen=True):
    waiter: Waiter


class StopWaiting(Struct, frozen=True):
    """The request was cancelled. It may have been answered in the meantime."""

    waiter: Waiter


class Review(Struct, frozen=True):
    """Something that every turn of the manager's loop looks at has changed: a model is idle, or one asks for room."""


class Load(Struct, frozen=True):
    name: str


class Estimate(Struct, frozen=True):
    name: str


class Unload(Struct, frozen=True):
    name: str


class KeepAlive(Struct, frozen=True):
    name: str
    seconds: float


class CatalogChanged(Struct, frozen=True):
    """After a reload, `new_files` has the models whose files were replaced since they were loaded."""

    new_files: tuple[ManagedModel, ...] = ()


class Close(Struct, frozen=True):
    """The drain timeout counts from `since`."""

    since: float


class FromLifecycle(Struct, frozen=True):
    model: ManagedModel
    report: Report


Message = Wait | StopWaiting | Review | Load | Estimate | Unload | KeepAlive | CatalogChanged | Close | FromLifecycle
