"""A model's chat format: turns a conversation into a prompt, and says how to parse the reply."""

from collections.abc import Sequence

import structlog
from msgspec import Struct

from runtime.chat.boundaries import find_boundaries
from runtime.chat.marks import FILE_MARK, unmark
from runtime.chat.probed_template import ProbedTemplate
from runtime.chat.sources import choose_sources
from runtime.chat.tokenizer import PromptTokenizer
from runtime.errors import RequestError, StartupError
from runtime.llama.vocabulary import Vocabulary
from runtime.output.syntaxes import TOOL_SYNTAXES
from runtime.request.files import FileTokens, files_of
from runtime.request.job import OutputSpec
from runtime.request.media import MediaChunk
from runtime.request.prompts import Conversation
from runtime.settings.schema import ChatSettings, Limits
from runtime.status import ChatInfo

_log = structlog.get_logger()


class Rendered(Struct):
    """`text` leaves out a first BOS that the vocabulary adds by itself, so that it can be sent as a raw prompt."""

    text: str
    tokens: list[int]
    boundaries: list[int]
    output: OutputSpec
    media: list[MediaChunk]


class ChatFormat:
    """`tools_native` is false if slotwise has to write the tools or the past calls into the prompt itself."""

    def __init__(self, vocabulary: Vocabulary, settings: ChatSettings, limits: Limits, marker: str = "") -> None:
        """`marker` stands for each file in a prompt's text."""
        if settings.tool_syntax and settings.tool_syntax not in TOOL_SYNTAXES:
            raise StartupError(f"--tool-syntax {settings.tool_syntax} is none of: {', '.join(sorted(TOOL_SYNTAXES))}")
        self._vocabulary = vocabulary
        self._settings, self._marker = settings, marker
        self.tokenizer = PromptTokenizer(vocabulary)
        sources = choose_sources(vocabulary, settings)
        try:
            templates = {source: ProbedTemplate(source, vocabulary, settings, limits) for source in set(sources)}
        except RequestError as error:
            raise StartupError(error.message) from None
        self._plain, self._with_tools = templates[sources.plain], templates[sources.with_tools]
        if self._plain.fault:
            _log.warning("the chat template cannot write an ordinary chat", reason=self._plain.fault)

        traits = self._with_tools.traits
        self.source = sources.plain
        self.tool_syntax = self._with_tools.tool_syntax
        self.tools_native = traits.lists_tools and traits.writes_calls
        self.reasoning_syntax = self._plain.reasoning_syntax
        self.capabilities = {
            "supports_string_content": not traits.parts,
            "supports_typed_content": traits.parts,
            "supports_tools": traits.lists_tools,
            "supports_tool_calls": traits.writes_calls,
            "supports_parallel_tool_calls": traits.writes_calls and traits.parallel_calls,
            "supports_system_role": traits.system,
            "supports_preserve_reasoning": traits.reasoning_field is not None,
            "supports_reasoning_effort": bool(self._with_tools.thinking.efforts),
            "supports_object_arguments": traits.writes_calls and traits.arguments == "object",
        }

    @property
    def info(self) -> ChatInfo:
        return ChatInfo(**{name: getattr(self, name) for name in ChatInfo.__struct_fields__})

    def render(
        self, conversation: Conversation, tenant: str = "", n_ctx: int | None = None, files: Sequence[FileTokens] = ()
    ) -> Rendered:
        """`files` go with the attachments, in order. A prompt far past `n_ctx` is refused before it is tokenised."""
        template = self._with_tools if conversation.tools else self._plain
        marked, output = template.write(conversation, prefill=self._continues(conversation))
        start = []
        if self._vocabulary.add_bos and (bos := self._vocabulary.bos) is not None:
            start, marked = [bos], marked.removeprefix(self._vocabulary.detokenize([bos]))
        self.tokenizer.check_length(marked, n_ctx)
        _check_files(conversation, marked)
        prompt = self.tokenizer.tokenize(marked, start, tenant, [file.tokens for file in files])
        media = [chunk for offset, number in prompt.files for chunk in files[number].chunks_at(offset)]
        boundaries = find_boundaries(conversation.messages, prompt)
        return Rendered(unmark(marked, self._marker), prompt.tokens, boundaries, output, media)

    def _continues(self, conversation: Conversation) -> bool:
        """Whether the reply continues the last message, rather than starting a turn of its own.

        After an interruption, clients leave tool calls or two assistant messages at the end of a history. Those are not
        meant as the start of a reply, and refusing them would fail every later request too.
        """
        messages, asked = conversation.messages, conversation.continue_final
        open_ended = bool(messages) and messages[-1].role == "assistant" and not messages[-1].calls
        if asked and not open_ended:
            message = "only an assistant's message without tool calls can be continued"
            raise RequestError(message, param="continue_final_message")
        if asked is not None:
            return asked
        repeated = len(messages) > 1 and messages[-2].role == "assistant"
        return self._settings.prefill_assistant and open_ended and not repeated


def _check_files(conversation: Conversation, marked: str) -> None:
    """Refuse a prompt that lacks one of the request's files, or has too many.

    A template can drop a message. It can also parse a client's text as JSON, where an escape could spell a file mark.
    """
    attached = files_of(conversation)
    written = FILE_MARK.findall(marked)
    numbers = set(written)
    for number, media in enumerate(attached):
        if str(number) not in numbers:
            raise RequestError(f"`{media.part}` is left out by the chat template", param=media.part)
    if len(written) > len(attached):
        raise RequestError("the chat template writes more files than the request has", param="messages")
