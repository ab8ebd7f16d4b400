"""What a model's memory can do. libllama does not say, so it is read from the features that the GGUF declares."""

from msgspec.structs import replace

from runtime.llama.model import Model
from runtime.settings.engine import EngineSettings
from runtime.status import MemoryKind


def memory_kind(model: Model) -> MemoryKind:
    if model.recurrent or model.hybrid:
        return "recurrent"
    # Even at full size, a window is saved without the cells that have left it.
    return "window" if model.window else "attention"


def suited_to(model: Model, settings: EngineSettings) -> EngineSettings:
    """The settings to size and open this model's context with."""
    return replace(settings, kv_unified=False) if _needs_split_pool(model) else settings


def can_share(model: Model, settings: EngineSettings) -> bool:
    """Whether a sequence can hold another's first cells too."""
    # Beside a recurrent state, a sparse attention's index can only be copied whole; libllama aborts on a part.
    indexed_hybrid = model.hybrid and _declares(model, "indexer.head_count")
    return settings.kv_unified and not indexed_hybrid and not _needs_split_pool(model)


def cuts_anywhere(model: Model) -> bool:
    """Whether any of the last batch's tokens can be removed again. No recurrent or compressed state allows that."""
    return memory_kind(model) != "recurrent" and not _declares(model, "compress_rope_freq_base")


def _needs_split_pool(model: Model) -> bool:
    # Attention that selects blocks of cells (MiniMax M3) turns dense in a unified pool, which changes the answers.
    # A compressed cache (DeepSeek V4) is always split, and would give every slot the memory of a whole unified pool.
    return _declares(model, "indexer.block_size") or _declares(model, "compress_rope_freq_base")


def _declares(model: Model, feature: str) -> bool:
    return float(model.vocabulary.metadata(f"{model.architecture}.attention.{feature}") or 0) > 0
