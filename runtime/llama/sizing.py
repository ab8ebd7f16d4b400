"""Opening a context of the right size for the settings, the model and the memory that is free."""

import contextlib
from typing import NamedTuple

from runtime.errors import StartupError
from runtime.llama.batch import Run
from runtime.llama.context import Context
from runtime.llama.context_params import Shape
from runtime.llama.model import Model
from runtime.machine import available_memory, default_threads
from runtime.settings.engine import EngineSettings
from runtime.status import EngineInfo

_DEFAULT_SLOTS = 8
_DEFAULT_EMBEDDING_SLOTS = 32
_DRAFT_ROWS = 128
_PAGE = 256
_SMALLEST_FIT = 2048
_LONGEST_EMBEDDING = 8192
_GPU_RESERVE = 1536 << 20


class Footprint(NamedTuple):
    """Bytes for each token in the pool, and for each slot's window or recurrent state."""

    cell: int
    slot: int


def fit_cells(free: int, footprint: Footprint, *, slots: int, most: int) -> int:
    """The largest pool, up to `most` tokens, that fits in `free` bytes."""
    cells = (free - slots * footprint.slot) // footprint.cell if footprint.cell else most
    return min(max(cells // _PAGE * _PAGE, _SMALLEST_FIT), most)


def open_context(model: Model, settings: EngineSettings, draft: Model | None) -> tuple[Context, EngineInfo]:
    embeds = settings.embeddings or settings.reranking
    slots = settings.parallel or (_DEFAULT_EMBEDDING_SLOTS if embeds else _DEFAULT_SLOTS)
    threads = settings.threads or default_threads()
    longest = round(model.n_ctx_train * _rope_stretch(settings))
    shape = Shape(longest, slots, settings.batch_size, settings.ubatch_size, slots + _DRAFT_ROWS, threads)
    if settings.ctx_size:
        shape = shape._replace(cells=settings.ctx_size)
    elif settings.ctx_size is None and not embeds:
        footprint = _probe(model, settings, threads)
        if draft:
            footprint = footprint._replace(cell=footprint.cell + _probe(draft, EngineSettings(), threads).cell)
        most = longest if settings.kv_unified else longest * slots
        shape = shape._replace(cells=fit_cells(_free_bytes(model, settings), footprint, slots=slots, most=most))
    if embeds:
        # An input is evaluated in one piece, so the physical batch is the longest input.
        whole = max(settings.ubatch_size, min(longest, shape.cells, _LONGEST_EMBEDDING))
        cells = shape.cells if settings.ctx_size is not None else whole
        shape = shape._replace(cells=cells, batch=whole, ubatch=whole, outputs=0)

    context = Context(model, settings, shape)
    if context.memory == "none" and not embeds:
        raise StartupError("this model cannot generate text; start it with --embeddings or --reranking")
    speculates = settings.spec_type != "none" and _can_roll_back(context)
    return context, EngineInfo(
        description=model.description(),
        devices=[f"{device.name} ({device.description})" for device in model.devices] or ["CPU"],
        memory=context.memory,
        pooling=context.pooling,
        n_slots=slots,
        n_ctx=min(context.n_cells_per_sequence, longest),
        n_cells=context.n_cells,
        n_ctx_train=model.n_ctx_train,
        n_batch=context.n_batch,
        n_ubatch=context.n_ubatch,
        n_threads=threads,
        n_embd=model.n_embd,
        n_params=model.n_params,
        model_bytes=model.size,
        cell_bytes=_measure(context).cell,
        context_fitted=settings.ctx_size is None,
        speculation=("model" if draft else "ngram") if speculates else "none",
    )


def _can_roll_back(context: Context) -> bool:
    """A window survives one physical batch, which a split pool may cut a draft across. A recurrent state never does."""
    return context.memory == "attention" or (context.memory == "window" and context.unified)


def _probe(model: Model, settings: EngineSettings, threads: int) -> Footprint:
    with contextlib.closing(Context(model, settings, Shape(_PAGE, 1, 8, 8, 0, threads))) as context:
        return _measure(context)


def _measure(context: Context) -> Footprint:
    """Evaluate two tokens and see how the sequence grows. This also warms the context up."""
    if context.memory == "none":
        return Footprint(0, 0)
    sizes = []
    for position in range(2):
        context.decode([Run(0, position, [0], outputs=1)])
        sizes.append((context.state_size(0), context.state_size(0, partial=True)))
    context.remove(0)
    (whole, partial), (whole_after, partial_after) = sizes
    window_cell = partial_after - partial
    if context.memory == "attention":
        return Footprint(whole_after - whole, 0)
    return Footprint(whole_after - whole - window_cell, partial + window_cell * context.model.window)


def _rope_stretch(settings: EngineSettings) -> float:
    """Scaling RoPE is how an operator asks for more than the trained length."""
    return max(settings.rope_scale or 1 / (settings.rope_freq_scale or 1), 1)


def _free_bytes(model: Model, settings: EngineSettings) -> int:
    if model.devices and settings.kv_offload:
        return sum(max(device.memory()[0] - _GPU_RESERVE, 0) for device in model.devices)
    # Mapped weights count as available, and the other half is left to the RAM cache and the rest of the machine.
    return (available_memory() - model.size) // 2
