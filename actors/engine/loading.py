"""Loading a model's weights, and opening its context."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from actors.protocol import LoadModel
from runtime.llama.context import Context
from runtime.llama.model import Model
from runtime.llama.native import log_warnings, spread_over_nodes
from runtime.llama.sizing import open_context
from runtime.status import EngineInfo


class Loaded(NamedTuple):
    context: Context
    info: EngineInfo
    draft: Model | None


def load_engine(load: LoadModel, on_model: Callable[[Model], None]) -> Loaded:
    """`on_model` hears of the model before its context is made."""
    settings = load.settings.engine
    log_warnings()
    spread_over_nodes(settings.numa)
    model = Model(Path(load.path), settings)
    own = settings.for_draft()
    draft = Model(Path(settings.model_draft or ""), own) if own else None
    on_model(model)
    return Loaded(*open_context(model, settings, draft), draft)
