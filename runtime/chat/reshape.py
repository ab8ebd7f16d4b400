"""Turns a history that a template would refuse, or lose part of, into one that it takes.

Each step changes only the turns next to the cause, and never looks further ahead. So the prompt of a longer history
starts with that of a shorter one, and the cache goes on serving it.

These changes are made for every template:

- Several system messages at the start become one, joined by blank lines.
- Results are put into the order of their calls.
- A result whose call is not in the history becomes a user's turn, between `<tool_response>` tags.

These are made only for a template that needs them:

- A later system message joins the user's or tool's turn before it, or else starts the next user turn.
- Two turns of one role in a row become one, and an empty assistant turn is dropped.
- An assistant turn, `OK.`, goes between a call or its result and a user's turn.
- An empty user turn goes before a history that would not begin with one.
- Parallel calls become one call and its result at a time, and text beside a call gets a turn of its own.
- Call ids are numbered through the history, as `call00000` for Mistral or `functions.NAME:0` for Kimi K2.
- Arguments that are no JSON object stay text, or else become the value of a key `arguments`.
"""

import functools
from collections.abc import Iterator, Sequence
from itertools import groupby

from msgspec.structs import replace

from runtime.chat.fallback import write_calls, write_results
from runtime.chat.traits import Traits
from runtime.chat.turns import Turn
from runtime.output.notation import ToolSyntax

# Stands where the template insists on an assistant's turn, and refuses an empty one.
_FILLER = Turn("assistant", "OK.")


def reshape(turns: Sequence[Turn], traits: Traits, syntax: ToolSyntax) -> list[Turn]:
    shaped = list(turns)
    spell_out = functools.partial(_spell_out, syntax=syntax)
    for step in (_drop_empty, _place_system, _order_calls, spell_out, _merge_repeats, _fit_calls, _fill_gaps):
        shaped = list(step(shaped, traits))
    return shaped


def _merge(turns: Sequence[Turn]) -> Turn:
    """One turn, with the role of the first."""
    if len(turns) == 1:
        return turns[0]
    return replace(
        turns[0],
        content="\n\n".join(turn.content for turn in turns if turn.content),
        reasoning="\n\n".join(turn.reasoning for turn in turns if turn.reasoning),
        calls=tuple(call for turn in turns for call in turn.calls),
    )


def _drop_empty(turns: list[Turn], traits: Traits) -> Iterator[Turn]:
    for turn in turns:
        if traits.empty_assistant or turn.role != "assistant" or turn.content or turn.calls:
            yield turn


def _place_system(turns: list[Turn], traits: Traits) -> Iterator[Turn]:
    """Merge the leading system messages. One that the template refuses joins the user or tool turn beside it."""
    groups: list[list[Turn]] = []
    became_user = False
    for turn in turns:
        last = groups[-1][0].role if groups else None
        if turn.role != "system":
            joins = became_user and turn.role == "user"
            became_user = False
        elif last == "system" or (last in ("user", "tool") and not traits.late_system):
            joins = True
        else:
            joins = False
            is_accepted = traits.late_system if groups else traits.system
            became_user = not is_accepted
            if became_user:
                turn = Turn("user", turn.content)
        if joins:
            groups[-1].append(turn)
        else:
            groups.append([turn])
    return map(_merge, groups)


def _order_calls(turns: list[Turn], traits: Traits) -> Iterator[Turn]:
    """Put results into the order of their calls, since most templates match the two by order alone.

    For a template without parallel calls, each call gets a turn of its own.
    """
    at = 0
    while at < len(turns):
        turn, end = turns[at], at + 1
        while turn.calls and end < len(turns) and turns[end].call:
            end += 1
        results = {id(result.call): result for result in turns[at + 1 : end]}
        groups = [turn.calls] if traits.parallel_calls or not turn.calls else [(call,) for call in turn.calls]
        for number, calls in enumerate(groups):
            yield Turn("assistant", calls=calls) if number else replace(turn, calls=calls)
            yield from (results[id(call)] for call in calls if id(call) in results)
        at = end


def _spell_out(turns: list[Turn], traits: Traits, syntax: ToolSyntax) -> Iterator[Turn]:
    """Calls and results that the template would drop become text. So does a result whose call was cut off."""

    def dropped_result(turn: Turn) -> bool:
        return turn.role == "tool" and not (traits.writes_results and turn.call)

    request, step = "", 0
    for dropped, group in groupby(turns, key=dropped_result):
        if dropped:
            yield Turn("user", write_results(list(group), request, step))
            step += 1
            continue
        for turn in group:
            if turn.role == "user":
                request, step = turn.content, 0
            if turn.calls and not traits.writes_calls:
                text = f"{turn.content}\n" if turn.content else ""
                yield replace(turn, content=text + write_calls(turn.calls, syntax), calls=())
            else:
                yield turn


def _merge_repeats(turns: list[Turn], traits: Traits) -> Iterator[Turn]:
    merged = {"user": not traits.repeated_user, "assistant": not traits.repeated_assistant}
    for role, group in groupby(turns, key=lambda turn: turn.role):
        repeats = list(group)
        if merged.get(role) and (traits.parallel_calls or sum(len(turn.calls) for turn in repeats) < 2):
            yield _merge(repeats)
        else:
            yield from repeats


def _fit_calls(turns: list[Turn], traits: Traits) -> Iterator[Turn]:
    """Split or rewrite a turn that has calls, text and reasoning, if the template cannot write them together."""
    for turn in turns:
        if not (turn.calls and turn.content):
            yield turn
        elif not traits.text_beside_calls and traits.repeated_assistant:
            yield replace(turn, calls=())
            yield Turn("assistant", calls=turn.calls)
        elif turn.reasoning and not traits.reasoning_beside_text_and_calls:
            yield replace(turn, reasoning="", content=f"{turn.reasoning}\n\n{turn.content}")
        else:
            yield turn


def _fill_gaps(turns: list[Turn], traits: Traits) -> Iterator[Turn]:
    """Put in the turns that the template insists on."""
    start = 1 if turns and turns[0].role == "system" else 0
    first = turns[start].role if start < len(turns) else None
    yield from turns[:start]
    if first != "user" and not (traits.no_user and (first is None or traits.assistant_first)):
        yield Turn("user")
    after_tools = False
    for turn in turns[start:]:
        if turn.role == "user" and after_tools and not traits.user_after_result:
            yield _FILLER
        yield turn
        after_tools = turn.role == "tool" or bool(turn.calls)
