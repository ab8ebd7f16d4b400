"""From a request's schema, grammar and tools to one grammar that is known to compile."""

import json
import pickle
from collections.abc import Callable, Iterator

import xxhash
from cachetools import LRUCache
from llguidance import LLMatcher
from msgspec.structs import replace

from runtime.errors import RequestError
from runtime.grammar import lark
from runtime.grammar.calls import Calls, allowed_calls, callable_tools
from runtime.grammar.matcher import Matcher
from runtime.grammar.reply import (
    Lead,
    ReplyPosition,
    calls_grammar,
    format_error,
    format_rules,
    has_format,
    read_lead,
    reasoning_syntax,
    reply_grammar,
)
from runtime.grammar.tokens import TokenTable
from runtime.output.notation import ToolSyntax
from runtime.output.parser import OutputParser
from runtime.output.syntaxes import TOOL_SYNTAXES
from runtime.request.job import Grammar, OutputSpec
from runtime.request.params import SamplingParams
from runtime.request.tasks import MatcherState

# In characters of source. A compiled grammar takes some 25 times the memory of its source.
_CACHE_SIZE = 4 << 20
_LEAST_SIZE = _CACHE_SIZE // 64


class Compiler:
    """Compiles and caches grammars. Each tenant has its own entries, so timing reveals nothing about another's."""

    def __init__(self, table: TokenTable, max_grammar_size: int) -> None:
        self._table, self._max_grammar_size = table, max_grammar_size
        self._grammars: LRUCache[bytes, Grammar] = LRUCache(_CACHE_SIZE, _size)
        self._compiled: LRUCache[bytes, tuple[Grammar, LLMatcher]] = LRUCache(_CACHE_SIZE, lambda pair: _size(pair[0]))

    def compile(self, params: SamplingParams, output: OutputSpec, tenant: str) -> Grammar | None:
        """Return the request's grammar, or None if nothing is enforced. Raises RequestError if it cannot be made."""
        self._check(params, output)
        key = xxhash.xxh3_128_digest(pickle.dumps((tenant, params.grammar, params.json_schema, output)))
        if grammar := self._grammars.get(key) or self._derive(params, output, tenant):
            self._grammars[key] = grammar
        return grammar

    def start(self, grammar: Grammar, text: str) -> tuple[Matcher, MatcherState]:
        """A matcher that has taken `text`. Raises ValueError if the grammar does not compile."""
        if grammar.key not in self._compiled:
            compiled = LLMatcher(self._table.tokenizer, grammar.source, log_level=0, limits=lark.LIMITS)
            if compiled.is_error():
                raise ValueError(lark.cause(compiled.get_error()))
            self._compiled[grammar.key] = grammar, compiled
        matcher = Matcher(self._compiled[grammar.key][1], self._table.tokenizer.vocab_size, grammar.vanishing)
        return matcher, matcher.advance(self._table.encode(text))

    def _check(self, params: SamplingParams, output: OutputSpec) -> None:
        choice = output.tool_choice
        if choice.mode == "required" and not callable_tools(output):
            wanted = f"the tool {choice.name!r}, which is not in tools" if choice.name else "a call, but there are none"
            raise RequestError(f"tool_choice requires {wanted}", param="tool_choice")
        if params.grammar and params.json_schema is not None:
            raise RequestError("give either a grammar or a JSON schema, not both", param="grammar")
        size = len((params.grammar or json.dumps(params.json_schema)).encode(errors="replace"))
        if has_format(params) and size > self._max_grammar_size:
            raise format_error(params, f"has {size} bytes, and --max-grammar-size allows {self._max_grammar_size}")

    def _derive(self, params: SamplingParams, output: OutputSpec, tenant: str) -> Grammar | None:
        lead, thinking, calls = read_lead(output), reasoning_syntax(output), allowed_calls(output)
        vanishing = tuple(self._table.vanishing(OutputParser(output).markers))

        def first_that_compiles(param: str, source_of: Callable[[Calls | None], str]) -> Grammar:
            for attempt in _strictest_first(calls):
                try:
                    source = source_of(attempt)
                    key = xxhash.xxh3_128_digest(f"{tenant} {source}".encode(errors="replace"))
                    grammar = Grammar(key=key, source=source, param=param, vanishing=vanishing)
                    state = self.start(grammar, "")[1]
                    if not (problem := (state.then or state).error):
                        return grammar
                except ValueError as error:
                    problem = str(error)
            if param.startswith("tool"):
                raise RequestError(f"a call cannot be enforced: {problem}", param=param)
            raise format_error(params, f"does not compile: {problem}")

        required = calls is not None and output.tool_choice.mode == "required"
        if required and lead.section.strip():
            grammar = first_that_compiles("tool_choice", lambda calls: reply_grammar(None, lead.place, [], calls))
            if not self.start(grammar, lead.section)[1].error:
                return replace(grammar, prefill=lead.section)
        if required and lead.place is not ReplyPosition.CALL:
            _check_call_can_follow(lead, TOOL_SYNTAXES[output.tool_syntax or ""])
            return first_that_compiles("tool_choice", lambda calls: reply_grammar(thinking, lead.place, [], calls))
        if lead.place not in (ReplyPosition.BEFORE_NAME, ReplyPosition.CALL) and has_format(params):
            answer, param = format_rules(params, self._table), "grammar" if params.grammar else "json_schema"
            grammar = first_that_compiles(param, lambda calls: reply_grammar(thinking, lead.place, answer, calls))
            return self._after_prefill(grammar, params, lead)
        if not (calls and calls.enforced):
            return None
        return replace(first_that_compiles("tools", lambda calls: calls_grammar(calls) if calls else ""), lazy=True)

    def _after_prefill(self, grammar: Grammar, params: SamplingParams, lead: Lead) -> Grammar:
        """Make the prefill a part of the formatted answer if it fits, and otherwise take it for words before that."""
        if lead.text and not self.start(grammar, lead.text)[1].error:
            return replace(grammar, prefill=lead.text)
        if not params.grammar and lead.text.lstrip().startswith(("{", "[")):
            raise format_error(params, 'does not allow the prefill, which must be laid out as {"a": 1, "b": 2}')
        return grammar


def _check_call_can_follow(lead: Lead, syntax: ToolSyntax) -> None:
    if lead.place is ReplyPosition.BEFORE_NAME:
        raise RequestError("the prefill does not begin a call that tool_choice allows", param="tool_choice")
    if lead.text and syntax.opener in syntax.leading:
        raise RequestError("this model cannot call a tool after prefilled text", param="tool_choice")


def _size(grammar: Grammar) -> int:
    return min(max(len(grammar.source), _LEAST_SIZE), _CACHE_SIZE)


def _strictest_first(calls: Calls | None) -> Iterator[Calls | None]:
    """Yield the calls with their whole schemas, then without bounds that do not compile, then with no schemas.

    An agent cannot mend the tools that it was given, so none is refused. A strict call is checked once it is whole.
    """
    yield calls
    if calls and calls.enforced:
        yield calls.relaxed()
        yield calls.unchecked()
