"""The chat formats of the names that share a model. Each name may have its own template, and its own arguments."""

from cachetools import LRUCache
from msgspec.structs import replace

from runtime.chat.format import ChatFormat
from runtime.errors import Fault, RequestError, StartupError
from runtime.grammar.tokens import TokenTable
from runtime.llama.vocabulary import Vocabulary
from runtime.preparation.jobs import JobMaker
from runtime.settings.schema import ChatSettings, Limits, ModelSettings

_MOST_KEPT = 32


class ChatFormats:
    """None stands for the settings that the model was loaded with, whose format every worker inherits.

    A worker builds any other when it first meets it, so that a reload can add a name without a new process.
    """

    def __init__(self, vocabulary: Vocabulary, table: TokenTable, settings: ModelSettings, limits: Limits) -> None:
        self._vocabulary = vocabulary
        self._table = table
        self._settings = settings
        self._limits = limits
        self._inherited = self._build(settings.chat)
        self._others: LRUCache[str, tuple[ChatFormat, JobMaker]] = LRUCache(_MOST_KEPT)

    def format(self, chat: ChatSettings | None = None) -> ChatFormat:
        return self._find(chat)[0]

    def preparer(self, chat: ChatSettings | None = None) -> JobMaker:
        return self._find(chat)[1]

    def _find(self, chat: ChatSettings | None) -> tuple[ChatFormat, JobMaker]:
        if chat is None:
            return self._inherited
        key = repr(chat)
        if key not in self._others:
            try:
                self._others[key] = self._build(chat)
            except StartupError as error:
                raise RequestError(str(error), fault=Fault.UNAVAILABLE) from None
        return self._others[key]

    def _build(self, chat: ChatSettings) -> tuple[ChatFormat, JobMaker]:
        chat_format = ChatFormat(self._vocabulary, chat, self._limits, self._settings.media.media_marker)
        return chat_format, JobMaker(self._vocabulary, chat_format, self._table, replace(self._settings, chat=chat))
