"""What a model's memory can do."""

from runtime.llama.model import Model
from runtime.settings.engine import EngineSettings
from runtime.status import MemoryKind


def memory_kind(model: Model) -> MemoryKind:
    if model.recurrent or model.hybrid:
        return "recurrent"
    # Even at full size, a window is saved without the cells that have left it.
    return "window" if model.window else "attention"


def can_share(model: Model, settings: EngineSettings) -> bool:
    """Whether a sequence can hold another's first cells too."""
    # DeepSeek V4's compressed cache aborts on a partial copy, as a split pool does.
    return settings.kv_unified and not model.architecture.startswith("deepseek4")
