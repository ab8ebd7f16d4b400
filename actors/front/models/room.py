"""Making room for a model: a place under --models-max, and memory. `runtime.placement.eviction` makes the decisions."""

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
from runtime.placement.eviction import Demand, Memory, choose_evictions, serve_queue, total
from runtime.placement.report import amount
from runtime.settings.schema import Settings

_MEASURE_SECONDS = 60.0
_decode_size = msgspec.msgpack.Decoder(ModelSize).decode
_log = structlog.get_logger()


@dataclass
class _Applicant:
    """A model that is to load. Until it has been measured, its `allowance` is empty and asks nothing of the others."""

    allowance: Memory = field(default_factory=dict)
    displaced: set[ManagedModel] = field(default_factory=set)
    turn: anyio.Event = field(default_factory=anyio.Event)  # set while it is the one that is measured or loads


class Room:
    """One model at a time is measured or loads, so that two never count on the same memory."""

    def __init__(self, table: ModelTable, settings: Callable[[], Settings], wake_manager: Callable[[], None]) -> None:
        self._table = table
        self._settings = settings
        self._wake_manager = wake_manager
        self._queue: dict[ManagedModel, _Applicant] = {}  # oldest first

    @property
    def places(self) -> float:
        return self._settings().router.models_max or math.inf

    async def wait_for(self, model: ManagedModel, files: ModelFiles, turn: contextlib.ExitStack) -> None:
        """Return when `model` may load. Its lifecycle calls this, and closes `turn` when the load has ended."""
        if self._settings().router.models_memory_margin == 0:
            return
        applicant = self._queue[model] = _Applicant()
        turn.callback(self._leave_queue, model)
        await self._wait_for_turn(applicant)
        applicant.allowance = await self._allowance_beside(model, files)
        if applicant.allowance:
            await self._wait_for_turn(applicant)

    async def _wait_for_turn(self, applicant: _Applicant) -> None:
        """Give up the turn if it has it, and wait until `make_way` gives it the next."""
        applicant.turn = anyio.Event()
        self._wake_manager()
        await applicant.turn.wait()

    def _leave_queue(self, model: ManagedModel) -> None:
        del self._queue[model]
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
        """Have models go, for so many that wait for a place and for those that wait for memory, and let one load."""
        for model, applicant in self._queue.items():
            is_waiting = applicant.allowance and not applicant.turn.is_set()
            if is_waiting and model.state is ModelState.LOADING and model.wanted_since == math.inf:
                # The requests that wanted it have left.
                model.apply(Trigger.UNLOAD_ASKED)
        residents = {model: model.as_resident() for model in self._table.residents()}
        queue = {model: Demand(its.allowance, its.displaced) for model, its in self._queue.items() if model.is_coming}
        for_memory, next_to_load = serve_queue(residents, queue)
        staying = {model: resident for model, resident in residents.items() if model not in for_memory}
        for_places = choose_evictions(staying, self.places - waiting, {})
        for model, resident in residents.items():
            if needy := for_memory.get(model):
                self._queue[needy].displaced.add(model)
                _evict(model, resident.memory, f"{needy.name} needs memory")
            elif model in for_places:
                _evict(model, resident.memory, "--models-max")
            else:
                model.apply(Trigger.PLACE_NOT_NEEDED)
        if next_to_load and not any(applicant.turn.is_set() for applicant in self._queue.values()):
            self._queue[next_to_load].turn.set()


def _evict(model: ManagedModel, memory: Memory, cause: str) -> None:
    """An idle model goes at once. A busy one takes no more requests, and goes when those that it has have ended."""
    if model.state is ModelState.LOADED:
        amounts = {name: amount(size) for name, size in memory.items()}
        _log.info("making way", model=model.name, cause=cause, requests=model.users, **amounts)
    model.apply(Trigger.PLACE_NEEDED)
    if not model.users:
        model.apply(Trigger.EVICTED)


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
