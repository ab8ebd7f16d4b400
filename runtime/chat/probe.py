"""Learns what a template takes by giving it small histories, and looking for their words in what it writes."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from runtime.chat.sandbox import Template, TemplateRefusal
from runtime.chat.traits import Traits, history_variables
from runtime.chat.turns import ID_STYLES, Turn, TurnCall

SYSTEM, LATE_SYSTEM = Turn("system", "Probe rules"), Turn("system", "Probe reminder")
USER, NEXT_USER = Turn("user", "Probe question"), Turn("user", "Probe sequel")
ANSWER, NEXT_ANSWER = Turn("assistant", "Probe answer"), Turn("assistant", "Probe addition")
THOUGHT, VALUE = "Probe thought", "Probe value"

_NAMES = ("probe_first", "probe_second")
_PROPERTIES = {
    "probe_text": {"type": "string", "description": "A text"},
    "probe_count": {"type": "integer", "description": "A count"},
}
SCHEMA = {"type": "object", "properties": _PROPERTIES, "required": list(_PROPERTIES)}
_TOOLS = [
    {"type": "function", "function": {"name": name, "description": "Probe purpose", "parameters": SCHEMA}}
    for name in _NAMES
]
_HEADER_END = 8
_REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning", "block", "tool_plan")


class Probe:
    def __init__(self, template: Template, variables: Mapping[str, Any]) -> None:
        self._template = template
        self._variables = variables
        self.refusal = "it leaves out the user's message"

    def render(self, turns: Sequence[Turn], traits: Traits, *, tools: bool = False, **variables: Any) -> str:
        """Return what the template writes for these turns, or "" if it refuses them."""
        given = {**self._variables, "add_generation_prompt": True, **variables}
        given |= history_variables(turns, _TOOLS if tools else [], traits)
        try:
            return self._template(copy.deepcopy(given))
        except TemplateRefusal as error:
            self.refusal = error.message.partition(": ")[2]
            return ""

    def keeps(self, turns: Sequence[Turn], traits: Traits, *, tools: bool = False) -> bool:
        """Whether every turn's words come out, in order. A leading system message may come anywhere."""
        text, at = self.render(turns, traits, tools=tools), 0
        for turn in turns:
            for words in (turn.content, *(f"{VALUE} {call.name}" for call in turn.calls)):
                found = text.find(words, at)
                if found < 0:
                    return False
                at = at if turn is SYSTEM else found + len(words)
        return bool(text)


def exchange(traits: Traits, count: int = 1) -> list[Turn]:
    """An assistant's turn of `count` calls, and their results."""
    calls = tuple(_call(name, number, traits.ids) for number, name in enumerate(_NAMES[:count]))
    return [Turn("assistant", calls=calls), *(Turn("tool", f"Probe result {call.name}", call=call) for call in calls)]


def _call(name: str, number: int, id_style: str) -> TurnCall:
    call_id = ID_STYLES[id_style](f"call_Probe{number}of2calls", name, number)
    return TurnCall(call_id, name, {"probe_text": f"{VALUE} {name}", "probe_count": 42})


def probe_turns(probe: Probe) -> Traits | None:
    """Find which sequences of turns the template takes. Return None if it cannot write even one message."""
    forms = (Traits(), Traits(parts=True), Traits(functions=True))
    if not (traits := next((form for form in forms if probe.keeps([USER], form)), None)):
        return None
    if not probe.keeps([USER, ANSWER, NEXT_USER], traits):
        required = replace(traits, reasoning_field="reasoning_content", reasoning_required=True)
        traits = required if probe.keeps([USER, ANSWER, NEXT_USER], required) else traits
    shapes = {
        "system": [[SYSTEM, USER], [SYSTEM, USER, ANSWER, NEXT_USER]],
        "late_system": [[SYSTEM, USER, ANSWER, LATE_SYSTEM, NEXT_USER], [USER, LATE_SYSTEM, ANSWER, NEXT_USER]],
        "repeated_user": [[USER, NEXT_USER]],
        "repeated_assistant": [[USER, ANSWER, NEXT_ANSWER, NEXT_USER]],
        "empty_assistant": [[USER, Turn("assistant"), NEXT_USER]],
        "assistant_first": [[ANSWER, USER]],
    }
    found = {name: all(probe.keeps(turns, traits) for turns in histories) for name, histories in shapes.items()}
    # A late system message must neither replace the default system prompt at the top, nor drop the reply's header.
    opening, _, header = probe.render([USER], traits).rpartition(USER.content)
    late = probe.render([USER, LATE_SYSTEM], traits)
    found["late_system"] &= late.startswith(opening) and late.rstrip().endswith(header.rstrip()[-_HEADER_END:])
    found["no_user"] = probe.keeps([SYSTEM], traits) and bool(probe.render([SYSTEM], traits, tools=True))
    return replace(traits, **found)


def probe_tools(probe: Probe, traits: Traits) -> Traits:
    """Find how the template writes tools, calls and results.

    `traits` must already say whether the template writes calls itself, and in what form it takes them.
    """
    listing = probe.render([USER], traits, tools=True)
    traits = replace(traits, lists_tools=all(words in listing for words in (*_NAMES, "Probe purpose", "probe_count")))
    call, result = exchange(traits)
    if not traits.writes_calls:
        results = traits.lists_tools and probe.keeps([USER, ANSWER, result, NEXT_USER], traits, tools=True)
        return replace(traits, writes_results=results, parallel_calls=True, user_after_result=True)
    broken = replace(call, calls=(replace(call.calls[0], arguments="{Probe fragment"),))
    with_broken = probe.render([USER, broken, result], replace(traits, broken_arguments=True), tools=True)
    with_text = probe.render([USER, replace(call, content=ANSWER.content), result], traits, tools=True)
    return replace(
        traits,
        writes_results=probe.keeps([USER, call, result], traits, tools=True),
        parallel_calls=probe.keeps([USER, *exchange(traits, 2)], traits, tools=True),
        text_beside_calls=ANSWER.content in with_text and VALUE in with_text,
        user_after_result=bool(probe.render([USER, call, result, NEXT_USER], traits, tools=True)),
        broken_arguments="{Probe fragment" in with_broken,
    )


def probe_reasoning(probe: Probe, traits: Traits) -> Traits:
    """Find the field in which the template takes a past turn's reasoning.

    Most templates keep only the reasoning after the last user message, and some only in a turn with calls, so both are
    tried.
    """
    call, result = exchange(traits)
    histories = [[USER, replace(ANSWER, reasoning=THOUGHT)]]
    if traits.writes_calls:
        histories.append([USER, replace(call, reasoning=THOUGHT), result])
    for field in _REASONING_FIELDS:
        form = replace(traits, reasoning_field=field)
        for turns in histories:
            text = probe.render(turns, form, tools=turns[-1] is result, add_generation_prompt=False)
            # A template that does not know content blocks prints the list.
            if THOUGHT in text and f"{THOUGHT}'" not in text and f'{THOUGHT}"' not in text:
                both = replace(call, reasoning=THOUGHT, content=ANSWER.content)
                taken = bool(probe.render([USER, both, result], form, tools=True))
                return replace(form, reasoning_beside_text_and_calls=taken)
    return replace(traits, reasoning_beside_text_and_calls=True)
