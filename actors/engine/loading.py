"""Placing a model, loading its weights, and opening its context."""

import contextlib
import fcntl
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

import structlog
from msgspec.structs import replace

from actors.protocol import LoadModel
from runtime.errors import StartupError
from runtime.llama.adapters import Adapters
from runtime.llama.context import Context
from runtime.llama.devices import declare_holdings, select_devices, unused_gpu
from runtime.llama.drafters import drafter_of, with_drafter
from runtime.llama.model import Model
from runtime.llama.native import OutOfMemory, log_warnings, spread_over_nodes
from runtime.llama.planning import Placement, place, read_machine
from runtime.llama.sizing import info_of, run_full_batch, shape_of
from runtime.placement.eviction import memory_held
from runtime.placement.fit import after_refusal
from runtime.placement.plan import HOST, Plan
from runtime.placement.report import describe
from runtime.settings.engine import EngineSettings
from runtime.speculation.guessing import Guesser
from runtime.speculation.opening import UnusableDrafter, start_guesser
from runtime.status import EngineInfo

T = TypeVar("T", Model, Context)

_RETRIES = 4
# The CPU's fast attention kernel takes keys and values only of one type, f16 or f32.
_SLOW_POOL = "on the CPU these cache types can make prompts three times slower than f16; use them only to save memory"
_log = structlog.get_logger()


class LoadedEngine(NamedTuple):
    context: Context
    info: EngineInfo
    guesser: Guesser | None
    adapters: Adapters
    plan: Plan


def load_engine(load: LoadModel) -> LoadedEngine:
    path, settings = Path(load.path), load.settings.engine
    log_warnings()
    spread_over_nodes(settings.numa)
    if warning := unused_gpu(settings):
        _log.warning(warning)
    with _turn_on_devices(Path(load.cache_dir), settings):
        placement, retries = place(path, load.settings, read_machine(settings)), _RETRIES if settings.fit else 0
        while True:
            _log.info("placement", model=path.name, **describe(*placement))
            try:
                return _allocate(load, placement)
            except UnusableDrafter as error:
                if settings.asks_for_drafter:
                    raise
                _log.warning("going on without a drafter", model=path.name, cause=str(error))
                load = replace(load, settings=replace(load.settings, engine=with_drafter(settings, None)))
                placement = place(path, load.settings, read_machine(settings))
            except OutOfMemory as error:
                smaller = place(path, load.settings, after_refusal(placement.plan)) if retries else placement
                if smaller.settings == placement.settings:
                    raise
                _log.warning("trying a smaller placement", model=path.name, cause=str(error))
                placement, retries = smaller, retries - 1


@contextlib.contextmanager
def _turn_on_devices(folder: Path, settings: EngineSettings) -> Iterator[None]:
    """Engines load one after another, so that each finds the memory of the others taken."""
    with contextlib.ExitStack() as held:
        # Without a folder that it can write to, a server still starts.
        with contextlib.suppress(OSError):
            if select_devices(settings):
                folder.mkdir(parents=True, exist_ok=True)
                lock = held.enter_context((folder / "devices.lock").open("a"))
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    _log.info("waiting for another model to load")
                    fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _allocate(load: LoadModel, placement: Placement) -> LoadedEngine:
    """A failure leaves nothing allocated."""
    settings, shape = placement.settings, shape_of(placement.settings, placement.plan.size)
    with contextlib.ExitStack() as allocated:

        def owned(thing: T) -> T:
            return allocated.enter_context(contextlib.closing(thing))

        model = owned(Model(Path(load.path), settings))
        adapters = Adapters(model, load.settings.adapters)
        context = owned(Context(model, settings, shape))
        if context.memory == "none" and not settings.embeds:
            raise StartupError("this model cannot generate text; start it with --embeddings or --reranking")
        if not model.devices and {settings.cache_type_k, settings.cache_type_v} not in ({"f16"}, {"f32"}):
            _log.warning(_SLOW_POOL, cache_type_k=settings.cache_type_k, cache_type_v=settings.cache_type_v)
        guesser: Guesser | None = None
        if drafter := drafter_of(settings):
            own = drafter.settings(settings)
            weights = owned(Model(drafter.path, own)) if drafter.path else model
            its_context = owned(Context(weights, own, drafter.shape(shape, settings), context))
            guesser = start_guesser(drafter, its_context, context, Path(load.path), shape.sequences)
            _log.info(f"drafting with {drafter.kind.value}", file=(drafter.path or Path(load.path)).name)
        vocabulary = model.vocabulary
        with ThreadPoolExecutor(1) as reader:
            # Each of these reads the whole vocabulary, which is done beside the first decodes.
            reader.submit(lambda: (vocabulary.pieces, vocabulary.control_tokens))
            run_full_batch(context)
            info = info_of(context, shape, fitted=settings.fit and load.settings.engine.ctx_size is None)
        adapters.attach(context)
        allocated.pop_all()
    declare_holdings()
    host, whole = placement.plan.usage(HOST).total, sum(usage.total for usage in placement.plan.usages.values())
    info = replace(info, adapters=adapters.info, host_bytes=host, device_bytes=whole - host)
    info = replace(info, memory_held=memory_held(placement.plan))
    return LoadedEngine(context, info, guesser, adapters, placement.plan)
