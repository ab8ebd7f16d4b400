"""From settings to the parameters of a llama context."""

from typing import Literal, NamedTuple

from runtime.llama.attention import reads_own_cells
from runtime.llama.model import Model
from runtime.llama.native import lib
from runtime.settings.engine import EngineSettings

POOLINGS: tuple[Literal["none", "mean", "cls", "last", "rank"], ...] = ("none", "mean", "cls", "last", "rank")
_ROPE_SCALINGS = ("none", "linear", "yarn")
_FLASH_ATTENTION = {"auto": -1, "off": 0, "on": 1}
_PASSED_AS_GIVEN = (
    "rope_freq_base", "yarn_orig_ctx", "yarn_ext_factor", "yarn_attn_factor", "yarn_beta_fast",
    "yarn_beta_slow",
)  # fmt: skip
_KV_TYPES = {"f32": 0, "f16": 1, "q4_0": 2, "q4_1": 3, "q5_0": 6, "q5_1": 7, "q8_0": 8, "iq4_nl": 20, "bf16": 30}


class ContextShape(NamedTuple):
    """How large a context is. `outputs` bounds the rows of logits in one call, and 0 allows one for every token.

    With `spare` it has one more sequence, through which the cache saves and loads parts of the others. A
    recurrent state can be taken back by `snapshots` tokens, each of which takes as much memory as the state. A `head`
    runs the model's layer for multi-token prediction in place of the others. A sequence that is sampled on the device
    can have `sampled_rows` rows of logits in a call.
    """

    cells: int
    sequences: int
    batch: int
    ubatch: int
    outputs: int
    threads: int
    spare: bool = False
    snapshots: int = 0
    head: bool = False
    sampled_rows: int = 1


def context_params(settings: EngineSettings, shape: ContextShape, target: int | None = None) -> object:
    """`target` points to the context that this one drafts for."""
    params = lib.llama_context_default_params()
    params.ctx_other = target
    # libllama lowers the batch to the context, then aborts if that is below the number of sequences.
    params.n_seq_max = shape.sequences + shape.spare
    params.n_ctx = max(shape.cells, params.n_seq_max)
    params.n_batch = max(shape.batch, params.n_seq_max)
    params.n_ubatch = shape.ubatch
    params.n_outputs_max = min(shape.outputs, params.n_batch, params.n_ctx)
    params.n_outputs_max_per_seq = shape.sampled_rows
    params.n_rs_seq = shape.snapshots
    params.ctx_type = lib.LLAMA_CONTEXT_TYPE_MTP if shape.head else lib.LLAMA_CONTEXT_TYPE_DEFAULT
    params.n_threads = shape.threads
    params.n_threads_batch = settings.threads_batch or shape.threads
    params.flash_attn_type = _FLASH_ATTENTION[settings.flash_attn]
    params.type_k, params.type_v = _KV_TYPES[settings.cache_type_k], _KV_TYPES[settings.cache_type_v]
    params.kv_unified, params.swa_full, params.offload_kqv = settings.kv_unified, settings.swa_full, settings.kv_offload
    if not shape.head:
        params.moe_cache_size, params.moe_cache_cpu_share = settings.moe_cache_mib << 20, settings.moe_cache_cpu_share
    params.embeddings = settings.embeds
    params.no_perf = True
    if pooling := "rank" if settings.reranking else settings.pooling:
        params.pooling_type = POOLINGS.index(pooling)
    if settings.rope_scaling:
        params.rope_scaling_type = _ROPE_SCALINGS.index(settings.rope_scaling)
    if stretch := rope_stretch(settings):
        params.rope_freq_scale = 1 / stretch
    for name in _PASSED_AS_GIVEN:
        if (value := getattr(settings, name)) is not None:
            setattr(params, name, value)
    return params


def rope_stretch(settings: EngineSettings) -> float | None:
    return 1 / settings.rope_freq_scale if settings.rope_freq_scale else settings.rope_scale


def pays_for_idle_cells(model: Model, settings: EngineSettings) -> bool:
    """Whether a step takes longer for the cells of sequences that are not in its batch."""
    if not (model.devices and settings.kv_unified and settings.kv_offload):
        return False
    if settings.flash_attn == "off" or not all(map(reads_own_cells, model.devices)):
        return True
    # CUDA's flash attention skips other sequences' cells, but first converts every used cell that is not f16.
    converts = {settings.cache_type_k, settings.cache_type_v} != {"f16"}
    return converts and any(device.backend == "CUDA" for device in model.devices)
