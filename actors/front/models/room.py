"""Making room for a model: a place under --models-max, and memory. Whom to evict is decided in `choose_evictions`."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import anyio
import anyio.to_thread
import msgspec
import structlog

from actors.front.child import ChildProcess, cannot_start
from actors.front.models.managed import ManagedModel
from actors.front.models.table import ModelTable
from runtime.children.launch import SIZER
from runtime.errors import StartupError
from runtime.models.delegate import stopping_children
from runtime.models.model_files import ModelFiles, find_files
from runtime.models.orders import MeasureModel, ModelSize
from runtime.models.states import ModelState, Trigger
from runtime.placement.eviction import Memory, choose_evictions, has_room, total
from runtime.placement.report import amount
from runtime.settings.schema import Settings

_MEASURE_SECONDS = 60.0
_decode_size = msgspec.msgpack.Decoder(ModelSize).decode
_log = structlog.get_logger()


@dataclass(frozen=True)
class _Claim:
    """A model that waits until the others hold no more than `allowance`."""

    model: ManagedModel
    allowance: Memory
    granted: anyio.Event = field(default_factory=anyio.Event)


class Room:
    """Models take turns from being measured until they have loaded, so that two never count on the same memory."""

    def __init__(self, table: ModelTable, settings: Callable[[], Settings], wake_manager: Callable[[], None]) -> None:
        self._table = table
        self._settings = settings
        self._wake_manager = wake_manager
        self._turn = anyio.Semaphore(1)
        self._claim: _Claim | None = None

    @property
    def places(self) -> float:
        return self._settings().router.models_max or math.inf

    async def wait_for(self, model: ManagedModel, files: ModelFiles, turn: contextlib.ExitStack) -> None:
        """Return when `model` may load. Its lifecycle calls this, and closes `turn` when the load has ended."""
        if self._settings().router.models_memory_margin == 0:
            return
        await self._turn.acquire()
        turn.callback(self._turn.release)
        if not (allowance := await self._allowance_beside(model, files)):
            return
        self._claim = _Claim(model, allowance)
        try:
            self._wake_manager()
            await self._claim.granted.wait()
        finally:
            self._claim = None
            self._wake_manager()

    def would_disturb(self, model: ManagedModel, idle_seconds: float) -> bool | None:
        """Whether loading `model` would push out one that was used in the last seconds. None asks for `estimate`."""
        residents = {other: other.as_resident() for other in self._table.residents()}
        since = anyio.current_time() - idle_seconds
        in_use = {other for other, resident in residents.items() if resident.busy or resident.last_used > since}
        if in_use and model.allowance is None:
            return None
        chosen = choose_evictions(residents, self.places - 1, model.allowance or {})
        return bool(in_use.intersection(chosen)) or len(residents) - len(chosen) >= self.places

    async def estimate(self, model: ManagedModel) -> None:
        """Find out what a model that is not loaded would leave to the others."""
        allowance: Memory = {}
        with contextlib.suppress(StartupError), stopping_children():
            settings = model.offered.offer.settings
            files = await anyio.to_thread.run_sync(find_files, settings, self._settings(), abandon_on_cancel=True)
            allowance = await self._allowance_beside(model, files)
        model.allowance = allowance
        model.is_being_measured = False
        self._wake_manager()

    def forget_estimates(self) -> None:
        for model in self._table:
            model.allowance = None

    async def _allowance_beside(self, model: ManagedModel, files: ModelFiles) -> Memory:
        """Return the most that the others may hold. It is empty if none could go, or the model cannot load anyway."""
        margin = self._settings().router.models_memory_margin
        while margin != 0:
            held, evictable = self._holdings(model)
            if not evictable:
                break
            size = await measure(files, held, evictable, None if margin is None else margin << 20)
            # Otherwise one has exited meanwhile, and its memory may have been counted twice.
            if self._holdings(model)[0] == held:
                return size.allowance
        return {}

    def _holdings(self, model: ManagedModel) -> tuple[dict[str, int], dict[str, int]]:
        """Return what the other models hold, and the part of that which is not there to stay."""
        others = {other: other.as_resident() for other in self._table.residents() if other is not model}
        may_go = (resident for other, resident in others.items() if resident.leaving or not other.offered.pinned)
        return dict(total(each.memory for each in others.values())), dict(total(each.memory for each in may_go))

    def make_way(self, waiting: int) -> None:
        """Have models go, for so many that wait for a place and for the one that waits for memory.

        Idle ones go at once. Busy ones take no more requests, and go when theirs have ended.
        """
        claim = self._claim
        if claim and claim.model.state is ModelState.LOADING and claim.model.wanted_since == math.inf:
            # The requests that wanted it have left.
            claim.model.apply(Trigger.UNLOAD_ASKED)
        if claim and (claim.granted.is_set() or not claim.model.is_coming):
            claim = None
        residents = {model: model.as_resident() for model in self._table.residents()}
        chosen = choose_evictions(residents, self.places - waiting, claim.allowance if claim else {})
        for model in residents:
            if model not in chosen:
                model.apply(Trigger.PLACE_NOT_NEEDED)
                continue
            if model.state is ModelState.LOADED:
                memory = {name: amount(size) for name, size in residents[model].memory.items()}
                cause = f"{claim.model.name} needs memory" if claim else "--models-max"
                _log.info("making way", model=model.name, cause=cause, requests=model.users, **memory)
            model.apply(Trigger.PLACE_NEEDED)
            if not model.users:
                model.apply(Trigger.EVICTED)
        if claim and has_room(residents.values(), claim.allowance):
            claim.granted.set()


async def measure(files: ModelFiles, held: dict[str, int], evictable: dict[str, int], margin: int | None) -> ModelSize:
    """Ask a process of its own, since the front never calls libllama. Without an answer, the size says nothing."""
    if files.settings.engine.rpc:
        # A worker serves one process at a time, so no other model is on it, and asking could wait for ever.
        return ModelSize()
    order = MeasureModel(str(files.path), files.settings, held, evictable, margin)
    try:
        async with ChildProcess.spawn(SIZER, order) as sizer:
            with anyio.move_on_after(_MEASURE_SECONDS):
                if size := await sizer.receive_with(_decode_size):
                    return size
            cause = f"the process {sizer.fate()}"
    except OSError as error:
        cause = cannot_start(SIZER, error)
    _log.warning("cannot tell how much memory the model needs", file=files.path.name, cause=cause)
    return ModelSize()
