"""The engine process: loads one model, then runs the scheduler until the front says to stop or goes away."""

import functools
import gc
import math
import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor, wait
from pathlib import Path

import anyio
import structlog

from actors.engine.scheduler import Scheduler
from actors.engine.slot import SlotConfig
from actors.pipe import EngineEnd
from actors.protocol import LoadError, LoadModel, Ready
from runtime.cache.disk import DiskFolder
from runtime.cache.files import Provenance
from runtime.cache.pool import Pool
from runtime.cache.provenance import provenance_of
from runtime.cache.store import Store
from runtime.errors import StartupError
from runtime.generation.setup import Kits
from runtime.grammar.guide import Guides
from runtime.llama.model import Model
from runtime.llama.sizing import open_context
from runtime.logs import configure_logs
from runtime.settings.schema import EngineSettings
from runtime.speculation.draft_model import DraftModel, ModelDrafter
from runtime.speculation.drafting import Drafter, NgramDrafter
from runtime.status import EngineInfo

_MIB = 1 << 20


def main() -> int:
    # A service manager signals every process of the service, and only the front knows when the work is done.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.excepthook = _die
    pipe = EngineEnd(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)  # whatever a library prints must not end up in the pipe
    load = pipe.first()
    assert isinstance(load, LoadModel)
    configure_logs(load.log)
    with ThreadPoolExecutor(1, "disk") as disk, ThreadPoolExecutor(1, "grammar") as compiler:
        try:
            scheduler, info = assemble(load, pipe, disk, compiler)
        except StartupError as error:
            pipe.send(LoadError(str(error)))
            return 1
        pipe.send(Ready(info, scheduler.snapshot()))
        gc.freeze()
        anyio.run(scheduler.run, backend=load.loop)
    return 0


def assemble(load: LoadModel, pipe: EngineEnd, disk: Executor, compiler: Executor) -> tuple[Scheduler, EngineInfo]:
    path, settings = Path(load.path), load.settings
    model = Model(path, settings)
    draft = (
        Model(Path(settings.model_draft), settings) if settings.model_draft and settings.spec_type != "none" else None
    )
    guides = Guides(model.vocabulary)
    # Indexing the vocabulary holds the GIL, so it is done now, beside libllama's own set-up, and slows no stream.
    indexing = [] if settings.embeddings or settings.reranking else [compiler.submit(guides.prepare)]
    context, info = open_context(model, settings, draft)
    provenance = provenance_of(path, settings, context)
    folder = None
    if settings.cache_disk > 0 and context.memory != "none":
        # The fingerprint samples the weights, so a cache, which may be lost, also goes by the file's time.
        strict = Provenance(f"{provenance.model}-{path.stat().st_mtime_ns}", provenance.layout)
        folder = DiskFolder(Path(load.cache_dir, "prompts"), settings.cache_disk * _MIB, strict)
    worker = functools.partial(pipe.background, disk)
    store = Store(context.memory, math.inf if settings.cache_ram < 0 else settings.cache_ram * _MIB, folder, worker)
    pool = Pool(context, store, n_slots=info.n_slots, max_checkpoints=settings.ctx_checkpoints)
    drafter = _drafter(settings, info, model, draft)
    config = SlotConfig(
        model.vocabulary,
        Kits(model.vocabulary, guides, info.n_ctx),
        info.n_ctx,
        settings.context_shift,
        settings.draft_max,
        drafter,
    )
    wait(indexing)
    return Scheduler(pipe, context, pool, config, settings, provenance=provenance, disk=worker, compiler=compiler), info


def _drafter(
    settings: EngineSettings, info: EngineInfo, model: Model, draft: Model | None
) -> Callable[[int, str], Drafter] | None:
    if info.speculation == "ngram":
        return lambda _slot, _tenant: NgramDrafter()
    if draft and info.speculation == "model":
        return functools.partial(ModelDrafter, DraftModel(draft, settings, info, model.vocabulary))
    if draft:
        structlog.get_logger().warning("--model-draft is not used: this model's memory cannot take back a wrong guess")
    return None


def _die(failure: threading.ExceptHookArgs) -> None:
    """Without its reader the engine would be deaf for ever. Dead, it is replaced."""
    structlog.get_logger().error("an engine thread failed", exc_info=failure.exc_value)
    os._exit(1)


if __name__ == "__main__":
    status = main()
    sys.stderr.flush()
    # The reader thread is still inside its read, and freeing the model would only take time.
    os._exit(status)
