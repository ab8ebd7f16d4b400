"""A loaded model as the front sees it: its tokeniser and template here, and its engine behind the supervisor."""

from dataclasses import dataclass
from pathlib import Path

from actors.front.supervisor import Supervisor
from runtime.chat.format import ChatFormat
from runtime.llama.vocabulary import Vocabulary
from runtime.preparation.jobs import Preparer
from runtime.request.params import SamplingParams
from runtime.settings.schema import ModelSettings
from runtime.status import EngineInfo


@dataclass(frozen=True, eq=False, kw_only=True)
class LoadedModel:
    name: str
    path: Path
    settings: ModelSettings
    info: EngineInfo
    defaults: SamplingParams
    vocabulary: Vocabulary
    chat: ChatFormat
    preparer: Preparer
    supervisor: Supervisor
