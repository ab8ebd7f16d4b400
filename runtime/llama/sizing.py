"""The sizes of a context that follow from the settings and the model, and the facts of one that is open."""

import random
import timeit

from msgspec.structs import replace

from runtime.errors import StartupError
from runtime.llama.batch import TokenRun
from runtime.llama.context import Context, DecodeError
from runtime.llama.context_params import ContextShape, rope_stretch
from runtime.llama.model import Model
from runtime.llama.native import OutOfMemory, lib, tells_of_no_memory
from runtime.machine import default_threads
from runtime.placement.plan import PoolSize
from runtime.settings.engine import EngineSettings
from runtime.status import EngineInfo

_EMBEDDING_SLOTS = 32
_LONGEST_EMBEDDING = 8192
_DRAFT_ROWS = 128
MOST_GUESSES = 16
# A drafter guesses at every step, too often to save and load a recurrent state each time. So libllama keeps snapshots.
# Each takes as much memory as the state, so there are only so many, or up to twice that if --draft-max says so.
_SNAPSHOTS, _SNAPSHOTS_FOR_BLOCKS = 3, 7


def longest_request(model: Model, settings: EngineSettings) -> int:
    """Scaling RoPE asks for more than the trained length. It replaces any scaling of the model's own."""
    stretch, trained = rope_stretch(settings), model.n_ctx_train
    if stretch is None or settings.rope_scaling == "none":
        return trained
    if (settings.rope_scaling or model.setting("rope.scaling.type")) == "yarn":
        original = settings.yarn_orig_ctx or int(model.setting("rope.scaling.original_context_length") or trained)
    else:
        original = round(trained * model.rope_freq_scale)
    return max(round(original * stretch), trained)


def with_embedding_sizes(settings: EngineSettings, longest: int) -> EngineSettings:
    """An input is evaluated in one piece and nothing of it is kept, so the physical batch is the longest input."""
    if not settings.embeds:
        return settings
    whole = max(settings.ubatch_size, min(longest, settings.ctx_size or longest, _LONGEST_EMBEDDING))
    cells = whole if settings.ctx_size is None else settings.ctx_size
    slots = settings.parallel or _EMBEDDING_SLOTS
    return replace(settings, ctx_size=cells, parallel=slots, batch_size=whole, ubatch_size=whole)


def shape_of(settings: EngineSettings, size: PoolSize) -> ContextShape:
    outputs = 0 if settings.embeds else size.slots + _DRAFT_ROWS
    threads = settings.threads or default_threads()
    spare = settings.kv_unified and not settings.embeds and size.slots < lib.llama_max_parallel_sequences()
    # Snapshots last only while their run is in a call's last physical batch, which a split pool cannot promise.
    snapshots = min(_snapshots(settings), min(settings.batch_size, settings.ubatch_size) - 2) if spare else 0
    batch, ubatch = settings.batch_size, settings.ubatch_size
    shape = ContextShape(size.cells, size.slots, batch, ubatch, outputs, threads, spare, max(snapshots, 0))
    drafts_on_device = settings.backend_sampling and settings.spec_type != "none"
    return shape._replace(sampled_rows=1 + most_guesses(settings)) if drafts_on_device else shape


def most_guesses(settings: EngineSettings) -> int:
    """The longest draft of a drafter. Lookups may give longer ones."""
    return min(settings.draft_max, MOST_GUESSES)


def _snapshots(settings: EngineSettings) -> int:
    if not settings.guesses:
        return 0
    usual = _SNAPSHOTS_FOR_BLOCKS if settings.spec_type == "draft-dflash" else _SNAPSHOTS
    return settings.draft_max if settings.draft_max <= 2 * usual + 1 else usual


def full_batch_size(context: Context) -> int:
    """The most tokens of one sequence in a physical batch. A model that has learnt its positions aborts past them."""
    longest = longest_request(context.model, context.model.settings)
    return min(context.n_ubatch, context.n_cells_per_sequence - 1, longest)


def run_full_batch(context: Context) -> None:
    """A GPU loads its kernels and takes its scratch memory at the first full batch, so that is part of a load."""
    if not context.model.devices:
        return
    embeds, size = context.model.settings.embeds, full_batch_size(context)
    # Equal tokens would all go to the same few experts.
    tokens = random.Random(0).choices(range(context.model.vocabulary.size), k=size)
    try:
        context.decode([TokenRun(0, 0, tokens, outputs=size if embeds else 1)], embed=embeds)
    except DecodeError as error:
        kind = OutOfMemory if tells_of_no_memory(str(error)) else StartupError
        raise kind(f"cannot evaluate a batch of {size} tokens: {error}") from None
    context.wait()
    context.remove(0)


def info_of(context: Context, shape: ContextShape, *, fitted: bool) -> EngineInfo:
    model, settings = context.model, context.model.settings
    return EngineInfo(
        description=model.description(),
        devices=[f"{device.name} ({device.description})" for device in model.devices] or ["CPU"],
        memory=context.memory,
        pooling=context.pooling,
        n_slots=shape.sequences,
        n_ctx=min(context.n_cells_per_sequence, longest_request(model, settings)),
        n_cells=context.n_cells,
        n_ctx_train=model.n_ctx_train,
        n_batch=context.n_batch,
        n_ubatch=context.n_ubatch,
        n_threads=shape.threads,
        n_embd=model.n_embd,
        n_params=model.n_params,
        model_bytes=model.size,
        cell_bytes=_cell_bytes(context),
        context_fitted=fitted,
        speculates=settings.spec_type != "none" and context.memory != "none",
    )


def state_seconds(context: Context) -> float:
    """How long it takes to save a sequence's recurrent state."""
    context.decode([TokenRun(0, 0, [0], outputs=1)])
    context.wait()
    seconds = min(timeit.repeat(lambda: context.save(0, partial=True), repeat=3, number=1))
    context.remove(0)
    return seconds


def _cell_bytes(context: Context) -> int:
    """How a saved sequence grows with a token, apart from its window. Finding out also warms the context up."""
    if context.memory == "none":
        return 0
    sizes = []
    for position in range(2):
        context.decode([TokenRun(0, position, [0], outputs=1)])
        window = 0 if context.memory == "attention" else context.state_size(0, partial=True)
        sizes.append(context.state_size(0) - window)
    context.remove(0)
    return sizes[1] - sizes[0] + (context.companion.cell_bytes if context.companion else 0)
