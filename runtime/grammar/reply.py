"""The grammar of a whole reply: free reasoning, and then an answer in the requested format, or tool calls."""

from enum import Enum, auto
from typing import NamedTuple

from msgspec.structs import replace

from runtime.errors import RequestError
from runtime.grammar.calls import CallRules, Calls
from runtime.grammar.gbnf import gbnf_rules
from runtime.grammar.lark import GAP, Rules, either, gap_before, marker, optional, sequence, spelled, without
from runtime.grammar.schemas import json_rule, prepare
from runtime.grammar.tokens import TokenTable
from runtime.output.notation import ReasoningSyntax
from runtime.output.parser import OutputParser
from runtime.output.syntaxes import REASONING_SYNTAXES, TOOL_SYNTAXES
from runtime.request.events import Text
from runtime.request.job import OutputSpec
from runtime.request.params import SamplingParams

_ANSWER = "answer"


class ReplyPosition(Enum):
    """Where in its reply the prompt leaves the model."""

    START = auto()
    REASONING = auto()
    AFTER_REASONING = auto()
    ANSWER = auto()
    BEFORE_NAME = auto()
    CALL = auto()


class Lead(NamedTuple):
    """`text` is the answer as far as the prompt has written it, and `section` the calls that it has opened."""

    place: ReplyPosition
    text: str = ""
    section: str = ""


def reasoning_syntax(output: OutputSpec) -> ReasoningSyntax | None:
    name = output.reasoning_syntax or (output.tool_syntax and TOOL_SYNTAXES[output.tool_syntax].reasoning)
    return REASONING_SYNTAXES[name] if name else None


def read_lead(output: OutputSpec) -> Lead:
    parser = OutputParser(replace(output, lead=""))
    parts = parser.feed(output.lead)
    if parser.phase == "reasoning":
        return Lead(ReplyPosition.REASONING)
    section = parser.section_text
    if parser.among_calls:
        return Lead(ReplyPosition.CALL if parser.phase == "call" else ReplyPosition.BEFORE_NAME, section=section)
    text = "".join(part.text for part in parts + parser.finish(cut=True) if isinstance(part, Text))
    if text.strip():
        return Lead(ReplyPosition.ANSWER, text, section)
    return Lead(_place_before_text(output), section=section)


def _place_before_text(output: OutputSpec) -> ReplyPosition:
    if thinking := reasoning_syntax(output):
        end = output.lead.rstrip()
        if thinking.answer_open and end.endswith(thinking.spellings(thinking.answer_open)):
            return ReplyPosition.ANSWER
        if thinking.close in end:
            return ReplyPosition.AFTER_REASONING
    return ReplyPosition.START


def has_format(params: SamplingParams) -> bool:
    return bool(params.grammar) or params.json_schema is not None


def format_error(params: SamplingParams, problem: str) -> RequestError:
    if params.grammar:
        return RequestError(f"the grammar {problem}", param="grammar")
    return RequestError(f"the JSON schema {problem}", param="json_schema")


def format_rules(params: SamplingParams, table: TokenTable | None) -> list[str]:
    """The rules of an answer in the requested format."""
    try:
        if params.grammar:
            return gbnf_rules(params.grammar, _ANSWER, table)
        schema = prepare(params.json_schema or {}) or {"type": "object"}
        return [f"{_ANSWER}: {json_rule(schema)}"]
    except (ValueError, RecursionError) as error:
        raise format_error(params, f"does not compile: {error}") from None


def reply_grammar(
    thinking: ReasoningSyntax | None, place: ReplyPosition, answer: list[str], calls: Calls | None
) -> str:
    """Return the grammar of a reply from `place` on.

    The reply ends with an answer that fits the rules in `answer`, or with `calls`. Either may be left out.
    """
    rules = Rules()
    rules.add(*answer)
    call_rules = None if calls is None else CallRules(rules, calls)
    section, from_name = call_rules.section() if call_rules else ("", "")
    calling = [section] if call_rules else []
    if thinking is None:
        return rules.source(either([_ANSWER, *calling] if answer else calling))

    answered = sequence(_ANSWER, optional(marker(rules, thinking.answer_close))) if answer else ""
    if place is ReplyPosition.ANSWER:
        return rules.source(either([answered, *calling] if answer else calling))
    stem, opening = _after_stem(rules, thinking.answer_open, calls)
    heading = sequence(stem, opening and rules.lexeme(opening))
    answering = sequence(heading if thinking.turn else optional(heading), answered)
    body = rules.rule(either([answering, *calling] if answer else calling))
    if place is ReplyPosition.AFTER_REASONING:
        return rules.source(body)

    # Every marker at which the parser leaves the reasoning, and what follows it; "" where that is not allowed.
    exits = {spelled(thinking.close): sequence(marker(rules, thinking.turn) or GAP, body)}
    if thinking.answer_open:
        exits[spelled(thinking.answer_open)] = answered
    # A call within the reasoning may end the reply. It may also be only a thought, or a mention of the marker.
    head, drafted = (call_rules.head() if call_rules else ""), rules.name()
    if head:
        exits[head] = drafted
    thought = rules.lexeme(without(either(end for end in exits if end != head)))

    def reasoning(opening: str = "", guard: str = "") -> str:
        texts = {end: sequence(opening, thought, end) for end, rest in exits.items() if rest}
        return either(sequence(rules.shortest(f"({text}){guard}"), exits[end]) for end, text in texts.items())

    if call_rules and head:
        talk = reasoning(guard=f" & {call_rules.no_offered_name()}")
        rules.add(f"{drafted}: {from_name} {optional(reasoning())} | {talk}")
    if place is ReplyPosition.REASONING:
        return rules.source(reasoning())
    stem, opening = _after_stem(rules, thinking.open, calls)
    # The gap keeps the common beginning of two markers from being forced as ordinary tokens.
    return rules.source(sequence("" if answer else GAP, either([sequence(stem, reasoning(opening)), body])))


def _after_stem(rules: Rules, text: str, calls: Calls | None) -> tuple[str, str]:
    """Split a marker into the start that it shares with a call's opener, and the rest, for use within a lexeme.

    As one lexeme, ` to=self` would take the lexer past the end of ` to=`, and shut out a tool named `search`.
    """
    if calls is not None and (stem := calls.syntax.opener) and text.startswith(stem):
        return marker(rules, stem), spelled(text.removeprefix(stem))
    return gap_before(text), spelled(text)


def calls_grammar(calls: Calls) -> str:
    """One call that the model has begun of its own accord, from its name on."""
    rules = Rules()
    return rules.source(CallRules(rules, calls).one_call())
