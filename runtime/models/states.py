"""A model's life on a server: the states that it can be in, and what takes it from one to another."""

from enum import Enum, auto


class ModelState(Enum):
    UNLOADED = auto()
    ASLEEP = auto()  # unloaded for being idle, so any request may load it again, even with autoload off
    FAILED = auto()  # it could not load or keep running, and is not tried again until somebody asks for it
    LOADING = auto()
    LOADED = auto()  # the only state in which it takes new requests
    YIELDING = auto()  # it finishes its requests, because another model needs its place or its memory
    DRAINING = auto()  # it finishes its requests, because an admin unloaded it
    OUTDATED = auto()  # it finishes its requests, because it is now offered with other settings, or not at all
    REPLACING = auto()  # it gets new processes, and its unfinished requests wait for those
    UNLOADING = auto()  # its processes are exiting
    FALLING_ASLEEP = auto()  # the same, on the way to ASLEEP


class Trigger(Enum):
    WANTED = auto()  # a request or an admin asks for it
    STARTED = auto()  # it is wanted, and there is a place for it
    READY = auto()  # its engine and its workers are ready
    PLACE_NEEDED = auto()  # it is the one to make way for another model
    PLACE_NOT_NEEDED = auto()
    EVICTED = auto()  # its place is needed, and its last request has ended
    UNLOAD_ASKED = auto()  # by an admin, or because nobody wants it any more before it has loaded
    OUTDATED = auto()  # it is no longer offered, or is offered with other settings or files
    UP_TO_DATE = auto()  # it is offered as it was loaded
    REPLACED = auto()  # it is outdated and has finished draining, or a process that restarted found other files
    EXPIRED = auto()  # it has been idle for long enough, or has finished draining for good
    ENDED = auto()  # its processes have exited
    GAVE_UP = auto()  # the same, with an error


# The states in which a model has an engine that runs requests.
SERVING = frozenset({ModelState.LOADED, ModelState.YIELDING, ModelState.DRAINING, ModelState.OUTDATED})
STARTING = frozenset({ModelState.LOADING, ModelState.REPLACING})
STOPPING = frozenset({ModelState.UNLOADING, ModelState.FALLING_ASLEEP})
# The states in which it has processes, and so takes one of the places that --models-max counts.
RESIDENT = SERVING | STARTING | STOPPING

_EXITS = {Trigger.ENDED: ModelState.UNLOADED, Trigger.GAVE_UP: ModelState.FAILED}
_WHILE_STARTING = {
    Trigger.READY: ModelState.LOADED,
    Trigger.UNLOAD_ASKED: ModelState.UNLOADING,
    Trigger.EXPIRED: ModelState.FALLING_ASLEEP,
    **_EXITS,
}

_TRANSITIONS: dict[ModelState, dict[Trigger, ModelState]] = {
    ModelState.UNLOADED: {
        Trigger.STARTED: ModelState.LOADING,
    },
    ModelState.ASLEEP: {
        Trigger.STARTED: ModelState.LOADING,
        Trigger.UNLOAD_ASKED: ModelState.UNLOADED,
    },
    ModelState.FAILED: {
        Trigger.WANTED: ModelState.UNLOADED,
    },
    ModelState.LOADING: _WHILE_STARTING,
    ModelState.REPLACING: _WHILE_STARTING,
    ModelState.LOADED: {
        Trigger.PLACE_NEEDED: ModelState.YIELDING,
        Trigger.UNLOAD_ASKED: ModelState.DRAINING,
        Trigger.OUTDATED: ModelState.OUTDATED,
        Trigger.REPLACED: ModelState.REPLACING,
        Trigger.EXPIRED: ModelState.FALLING_ASLEEP,
        **_EXITS,
    },
    ModelState.YIELDING: {
        Trigger.PLACE_NOT_NEEDED: ModelState.LOADED,
        Trigger.EVICTED: ModelState.UNLOADING,
        Trigger.UNLOAD_ASKED: ModelState.DRAINING,
        Trigger.OUTDATED: ModelState.OUTDATED,
        Trigger.REPLACED: ModelState.REPLACING,
        Trigger.EXPIRED: ModelState.FALLING_ASLEEP,
        **_EXITS,
    },
    ModelState.DRAINING: {
        Trigger.REPLACED: ModelState.UNLOADING,
        Trigger.EXPIRED: ModelState.UNLOADING,
        **_EXITS,
    },
    ModelState.OUTDATED: {
        Trigger.UP_TO_DATE: ModelState.LOADED,
        Trigger.UNLOAD_ASKED: ModelState.DRAINING,
        Trigger.REPLACED: ModelState.REPLACING,
        Trigger.EXPIRED: ModelState.UNLOADING,
        **_EXITS,
    },
    ModelState.UNLOADING: _EXITS,
    ModelState.FALLING_ASLEEP: {
        Trigger.UNLOAD_ASKED: ModelState.UNLOADING,
        Trigger.ENDED: ModelState.ASLEEP,
        Trigger.GAVE_UP: ModelState.FAILED,
    },
}


def next_state(state: ModelState, trigger: Trigger) -> ModelState:
    """Return the state that follows. A trigger that the table does not list for this state changes nothing.

    That is no error: a model may report that it is ready just after an admin has unloaded it.
    """
    return _TRANSITIONS[state].get(trigger, state)
