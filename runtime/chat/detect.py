"""Finds which of the syntaxes in `runtime.output.syntaxes` a model uses for its reasoning and its tool calls."""

import itertools
import json
import re
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from runtime.chat.probe import ANSWER, SCHEMA, THOUGHT, USER, VALUE, Probe, exchange
from runtime.chat.reply_start import find_lead
from runtime.chat.traits import Traits
from runtime.chat.turns import ID_STYLES, TurnCall
from runtime.output.literals import to_json
from runtime.output.parser import OutputParser
from runtime.output.syntaxes import REASONING_SYNTAXES, TOOL_SYNTAXES
from runtime.request.events import Arguments, CallStart, Text
from runtime.request.job import OutputSpec
from runtime.request.prompts import Tool

_UNFINISHED_TAG = re.compile(r"[<\[][^>\]]*\Z")


def detect_reasoning(probe: Probe, traits: Traits, source: str, is_token: Callable[[str], bool]) -> str | None:
    """Return the name of the reasoning syntax that has the most markers in the template.

    If none has any, return one whose opening tag is a token of the vocabulary, or else None.
    """
    # A template can put a marker together from pieces, so its source alone does not show it.
    written = probe.render([USER], traits) + probe.render([USER, replace(ANSWER, reasoning=THOUGHT)], traits)
    evidence = source + written
    scores = {}
    for name, row in REASONING_SYNTAXES.items():
        # Where a reply is a series of messages, `close` ends any of them and is no sign of reasoning.
        tagged = row.open.strip() in evidence or (not row.turn and row.close in evidence)
        if tagged and row.turn in written and any(start in written for start in row.spellings(row.answer_open)):
            scores[name] = sum(marker in evidence for marker in row.markers())
    if scores:
        return max(scores, key=lambda name: scores[name])
    return next((name for name, row in REASONING_SYNTAXES.items() if not row.turn and is_token(row.open)), None)


def detect_calls(probe: Probe, traits: Traits, reasoning: str | None, names: list[str]) -> tuple[str, Traits] | None:
    """Return the tool syntax among `names` that best parses a call as the template writes it.

    With it come the traits under which the template wrote that call. None means that no syntax parses it.
    """
    for form, call, header, reply in _written_calls(probe, traits):
        leftovers = {}
        for name in names:
            if any(opener.strip().partition("{")[0][:4] in header + reply for opener in TOOL_SYNTAXES[name].openers):
                spec = OutputSpec(tool_syntax=name, reasoning_syntax=reasoning, tools=(Tool(call.name, "", SCHEMA),))
                leftover = _leftover(replace(spec, lead=find_lead(header, spec)), reply, call)
                if leftover is not None:
                    leftovers[name] = leftover
        if leftovers:
            return min(leftovers, key=lambda name: leftovers[name]), form
    return None


def announced_syntax(probe: Probe, traits: Traits, is_token: Callable[[str], bool]) -> str | None:
    """Guess the tool syntax of a template that lists tools but leaves past calls out.

    It is the syntax whose opening tag is in the listing, or is a token of the vocabulary.
    """
    if any(_written_calls(probe, traits)):
        return None
    listing = probe.render([USER], traits, tools=True)
    # Several rows open with <tool_call>, and where a template only names that tag it means this one.
    for name in ("hermes", *TOOL_SYNTAXES):
        tag = TOOL_SYNTAXES[name].opener.rstrip("[\n")
        if re.fullmatch(r"<[^<>]+>", tag) and (tag in listing or is_token(tag)):
            return name
    return None


def shared_header(turn: str, other: str) -> str:
    """Return the common start of two assistant turns. If they diverge inside a tag, that tag is left out."""
    length = next((at for at, pair in enumerate(zip(turn, other, strict=False)) if pair[0] != pair[1]), len(other))
    return _UNFINISHED_TAG.sub("", turn[:length])


def _written_calls(probe: Probe, traits: Traits) -> Iterator[tuple[Traits, TurnCall, str, str]]:
    """Have the template write a sample call in each form, and yield those that work.

    Each result has the traits, the call, the turn's header, and the text that the model would write after the header.
    """
    for arguments, ids in itertools.product(("object", "text"), ID_STYLES):
        form = replace(traits, writes_calls=True, ids=ids, arguments=arguments)
        turn, result = exchange(form)
        text = probe.render([USER, turn], form, tools=True, add_generation_prompt=False)
        # A template that makes up the call's id itself expects the same one with the result.
        renamed = ids != "named" and ID_STYLES["named"]("", turn.calls[0].name, 0) in text
        if VALUE in text and not renamed and probe.render([USER, turn, result], form, tools=True):
            written = text.rpartition(USER.content)[2]
            opening = probe.render([USER], form, tools=True).rpartition(USER.content)[2]
            header = shared_header(written, opening)
            yield form, turn.calls[0], header, written[len(header) :]


def _leftover(spec: OutputSpec, reply: str, call: TurnCall) -> int | None:
    """Parse `reply`, and return how many characters are left over as text. None if it does not parse as `call`."""
    parser = OutputParser(spec)
    parts = parser.feed(reply) + parser.finish(cut=False)
    if [part.name for part in parts if isinstance(part, CallStart)] != [call.name]:
        return None
    arguments = to_json("".join(part.text for part in parts if isinstance(part, Arguments)))
    if arguments is None or json.loads(arguments) != call.arguments:
        return None
    return sum(len(part.text.strip()) for part in parts if isinstance(part, Text))
