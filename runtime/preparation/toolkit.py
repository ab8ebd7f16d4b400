"""All that a worker process needs of a model, and the one place where its tasks are carried out."""

import contextlib
from typing import Any

from runtime.errors import RequestError
from runtime.grammar.compiler import Compiler
from runtime.grammar.matcher import Matcher
from runtime.grammar.tokens import TokenTable
from runtime.llama.vocabulary import Vocabulary
from runtime.media.decoding import decode, read_pdf
from runtime.preparation.formats import ChatFormats
from runtime.request.files import tokens_of
from runtime.request.job import OutputSpec
from runtime.request.params import SamplingParams
from runtime.request.tasks import (
    AdvanceMatch,
    CheckCall,
    Compile,
    DescribeChat,
    DrawPages,
    MatcherState,
    Measure,
    Prepare,
    PromptText,
    ReadPdf,
    Render,
    StartMatch,
    Task,
    Tokenize,
)
from runtime.settings.schema import Limits, ModelSettings


class Toolkit:
    def __init__(self, vocabulary: Vocabulary, settings: ModelSettings, limits: Limits) -> None:
        self.vocabulary = vocabulary
        self.table = TokenTable(vocabulary)
        self._formats = ChatFormats(vocabulary, self.table, settings, limits)
        self.chat = self._formats.format()
        self._compiler = Compiler(self.table, limits.max_grammar_size)
        self._media = settings.media
        self._matcher: Matcher | None = None
        # What a first grammar sets up is then shared by every worker, instead of being done in each.
        with contextlib.suppress(RequestError):
            self._compiler.compile(SamplingParams(json_schema={"type": "string"}), OutputSpec(), "")

    def run(self, task: Task[Any]) -> Any:
        match task:
            case AdvanceMatch(tokens, rewind) if self._matcher:
                return self._matcher.advance(tokens, rewind)
            case StartMatch(grammar, text):
                self._matcher, state = self._compiler.start(grammar, text)
                return state
            case CheckCall(schema, arguments):
                return _check_call(schema, arguments)
            case Prepare(request, tenant, engine, files, chat):
                return self._formats.preparer(chat).jobs(request, tenant, engine, files)
            case DescribeChat(chat):
                return self._formats.format(chat).info
            case Measure(media, sample_rate):
                return decode(media, self._media, sample_rate)[0]
            case ReadPdf() | DrawPages():
                return read_pdf(task)
            case Compile(params, output, tenant):
                return self._compiler.compile(params, output, tenant)
            case Render(conversation, tenant, files, chat):
                chat_format = self._formats.format(chat)
                rendered = chat_format.render(conversation, tenant, files=tokens_of(conversation, files))
                return PromptText(rendered.text, len(rendered.tokens))
            case Tokenize(prompt, add_special, parse_special):
                return self._formats.preparer().raw.tokens(prompt, add_special=add_special, parse_special=parse_special)
        raise TypeError(f"a worker cannot do {type(task).__name__} now")


def _check_call(schema: dict[str, Any], arguments: str) -> MatcherState:
    # Importing jsonschema would make every model's start longer, and few are given a strict tool.
    from runtime.grammar.validation import misfit

    return MatcherState(misfit(schema, arguments))
