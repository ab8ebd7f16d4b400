"""What a slot asks before and after each token: which tokens may come, and which must."""

import json
import threading
from collections.abc import Callable, Iterator

import numpy as np
import xxhash
from llguidance import LLMatcher

from runtime.errors import RequestError
from runtime.grammar import lark
from runtime.grammar.budget import ReasoningBudget
from runtime.grammar.cache import Compiled, GrammarCache
from runtime.grammar.calls import Calls, allowed_calls, callable_tools
from runtime.grammar.constraints import Constraint, Logits, NoCalls, OpenedCalls, WholeReply
from runtime.grammar.matcher import Matcher
from runtime.grammar.reply import (
    Lead,
    Place,
    calls_grammar,
    format_error,
    format_rules,
    has_format,
    read_lead,
    reasoning_syntax,
    reply_grammar,
)
from runtime.grammar.tokens import TokenTable
from runtime.llama.vocabulary import Vocabulary
from runtime.output.parser import OutputParser
from runtime.output.syntaxes import TOOL_SYNTAXES
from runtime.request.job import Job, OutputSpec


def needs_guide(job: Job) -> bool:
    output = job.output
    return not job.embed and (has_format(job.params) or bool(output.tool_syntax and output.tools) or _has_budget(job))


def _has_budget(job: Job) -> bool:
    return job.params.reasoning_budget_tokens >= 0 and reasoning_syntax(job.output) is not None


class Guide:
    """Its state depends on the accepted tokens alone, so replaying them restores it."""

    def __init__(self, constraint: Constraint | None, budget: ReasoningBudget | None) -> None:
        self._constraint, self._budget = constraint, budget

    @property
    def complete(self) -> bool:
        """Nothing but the end may follow."""
        return self._constraint is not None and self._constraint.complete

    def restrict(self, logits: Logits) -> None:
        """Set the logits of forbidden tokens to minus infinity. Raises RequestError if the grammar gives up."""
        if self._budget and self._budget.due:
            logits.fill(-np.inf)
            logits[self._budget.due[0]] = 0
        elif self._constraint:
            self._constraint.restrict(logits)

    def accept(self, token: int, parser: OutputParser) -> None:
        """Take any token but an end token, after `parser` has."""
        if self._constraint:
            self._constraint.accept(token, parser)
        if self._budget:
            self._budget.accept(token, reasoning=parser.phase == "reasoning")

    def forced(self) -> list[int]:
        """The tokens that must come next."""
        if self._budget and self._budget.due:
            return list(self._budget.due)
        return self._constraint.forced() if self._constraint else []


class Guides:
    """Makes the guides for one model. Its methods block, and belong in a worker thread."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._cache = GrammarCache()
        self._table: TokenTable | None = None
        self._lock = threading.Lock()

    def prepare(self) -> TokenTable:
        """Index the vocabulary, once. llguidance holds the GIL for part of this, so it is best done before serving."""
        with self._lock:
            self._table = self._table or TokenTable(self._vocabulary)
            return self._table

    def build(self, job: Job) -> Guide:
        lead = read_lead(job.output)
        return Guide(self._constraint(job, lead), self._budget(job, lead))

    def _budget(self, job: Job, lead: Lead) -> ReasoningBudget | None:
        params, thinking = job.params, reasoning_syntax(job.output)
        if not (thinking and _has_budget(job)):
            return None
        closing = params.reasoning_budget_message + thinking.close
        if thinking.turn and not callable_tools(job.output):
            closing += thinking.turn + thinking.answer_open  # or the next message may be reasoning again
        reasoning = lead.place is Place.REASONING
        return ReasoningBudget(params.reasoning_budget_tokens, closing, self.prepare(), reasoning=reasoning)

    def _constraint(self, job: Job, lead: Lead) -> Constraint | None:
        output = job.output
        may_call = bool(callable_tools(output))
        if lead.place is not Place.CALL:
            if may_call and output.tool_choice.mode == "required":
                return self._required_calls(output, lead)
            if has_format(job.params):
                return self._formatted(job, lead)
        if not (output.tool_syntax and output.tools):
            return None
        syntax = TOOL_SYNTAXES[output.tool_syntax]
        if not may_call:
            return NoCalls(syntax, reasoning_syntax(output), self.prepare())
        try:
            matcher = self._matcher(output, "opened", lambda calls: calls_grammar(calls) if calls else "")
        except ValueError:
            return None
        opened = OpenedCalls(matcher, syntax, self.prepare())
        if lead.place is Place.CALL:
            opened.begin(lead.text)
        return opened

    def _required_calls(self, output: OutputSpec, lead: Lead) -> Constraint:
        syntax, thinking = TOOL_SYNTAXES[output.tool_syntax or ""], reasoning_syntax(output)
        if lead.text and syntax.opener in syntax.leading:
            raise RequestError("this model cannot call a tool after prefilled text", param="tool_choice")
        try:
            matcher = self._matcher(
                output, ("required", lead.place.name), lambda calls: reply_grammar(thinking, lead.place, [], calls)
            )
        except ValueError as error:
            raise RequestError(f"a call cannot be enforced: {error}", param="tool_choice") from None
        return WholeReply(matcher, "tool_choice")

    def _formatted(self, job: Job, lead: Lead) -> Constraint:
        params, thinking = job.params, reasoning_syntax(job.output)

        def grammar(calls: Calls | None) -> str:
            return reply_grammar(thinking, lead.place, format_rules(params, self.prepare()), calls)

        try:
            matcher = self._matcher(job.output, (params.grammar, params.json_schema, lead.place.name), grammar)
        except ValueError as error:
            raise format_error(params, f"does not compile: {error}") from None
        # A prefill is either the beginning of the formatted answer, or words that lead up to it.
        if lead.text and not matcher.restart(lead.text):
            if not params.grammar and lead.text.lstrip().startswith(("{", "[")):
                raise format_error(params, 'does not allow the prefill, which must be laid out as {"a": 1, "b": 2}')
            matcher.restart("")
        return WholeReply(matcher, "grammar" if params.grammar else "json_schema")

    def _matcher(self, output: OutputSpec, variant: object, grammar: Callable[[Calls | None], str]) -> Matcher:
        """`variant` is whatever `grammar` depends on besides the syntaxes and tools. Raises ValueError."""
        tools = [(tool.name, tool.parameters) for tool in callable_tools(output)]
        inputs = (output.tool_syntax, output.reasoning_syntax, output.tool_choice.parallel, tools, variant)
        key = xxhash.xxh3_128_digest(json.dumps(inputs).encode())
        if not (compiled := self._cache.get(key)):
            self._cache.put(key, compiled := self._compile(allowed_calls(output), grammar))
        table = self.prepare()
        return Matcher(compiled.matcher, table, table.vanishing(OutputParser(output).markers))

    def _compile(self, calls: Calls | None, grammar: Callable[[Calls | None], str]) -> Compiled:
        for attempt in _ever_looser(calls):
            try:
                source = grammar(attempt)
            except ValueError as error:
                problem = str(error)
                continue
            matcher = LLMatcher(self.prepare().tokenizer, source, log_level=0, limits=lark.LIMITS)
            if not matcher.is_error():
                return Compiled(matcher, len(source))
            problem = lark.cause(matcher.get_error())
        raise ValueError(problem)


def _ever_looser(calls: Calls | None) -> Iterator[Calls | None]:
    yield calls
    if calls:
        yield calls.relaxed()
        yield calls.unchecked()
