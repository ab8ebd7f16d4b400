"""Promises that hold for every syntax and any text."""

from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runtime.output.notation import HOLE
from runtime.output.parser import OutputParser
from runtime.output.syntaxes import REASONING_SYNTAXES, TOOL_SYNTAXES
from runtime.request.events import Arguments, CallStart
from runtime.request.job import OutputSpec
from runtime.request.prompts import Tool, ToolChoice
from tests.output.writing import assert_object_or_its_beginning, is_whole, parse, write_calls

every_syntax = pytest.mark.parametrize("name", TOOL_SYNTAXES)
seeded = settings(max_examples=25, deadline=None, derandomize=True, database=None)

PROPERTIES = {"s": {"type": "string"}, "n": {"type": "integer"}, "o": {"type": "object"}, "u": {}}
TOOLS = (Tool("f", parameters={"properties": PROPERTIES}), Tool("f_2"))
CALLS = [("f", {"s": 'a "b"\n<é', "n": -12, "o": {"k": [1.5, None, "\\"]}, "u": "42x"}), ("f_2", {})]
DEBRIS = [*"{}[](),:=\"'\\<> \n", "f", "s", "1", "-", "true", "None", "\\u", "\\ud83d", "\\ude00", "é", "\0", "STOP"]


def spec_for(name: str, tools: tuple[Tool, ...] = TOOLS, **fields) -> OutputSpec:
    reasoning = TOOL_SYNTAXES[name].reasoning or "think"
    return OutputSpec(tool_syntax=name, reasoning_syntax=reasoning, tools=tools, **fields)


@st.composite
def damaged_replies(draw, name: str) -> str:
    """A good reply, with stretches of it replaced by markers and debris."""
    syntax, thinking = TOOL_SYNTAXES[name], REASONING_SYNTAXES[spec_for(name).reasoning_syntax]
    fragments = st.sampled_from([HOLE.sub("1", marker) for marker in syntax.markers() + thinking.markers()])
    before = draw(st.sampled_from(["", "Hi \n", f"{thinking.open} hm\n{thinking.close}{thinking.turn}\n"]))
    text = before + write_calls(syntax, CALLS)
    for _ in range(draw(st.integers(0, 4))):
        start = draw(st.integers(0, len(text)))
        end = start + draw(st.sampled_from([0, 1, 5, 30, 1000]))
        text = text[:start] + "".join(draw(st.lists(fragments | st.sampled_from(DEBRIS), max_size=4))) + text[end:]
    return text


@every_syntax
@seeded
@given(data=st.data())
def test_any_split_of_any_output_gives_the_same_well_formed_events(name, data):
    text = data.draw(damaged_replies(name))
    spec = spec_for(name, tool_choice=ToolChoice(parallel=data.draw(st.booleans())))
    options = {
        "cut": data.draw(st.booleans()),
        "stop": data.draw(st.sampled_from([(), ("STOP", "\n<")])),
        "reasoning_format": data.draw(st.sampled_from(["deepseek", "none"])),
    }
    edges = pairwise([0, *sorted(data.draw(st.lists(st.integers(0, len(text))))), None])

    reply = parse(spec, [text], **options)

    assert parse(spec, text, **options) == reply
    assert parse(spec, [text[start:end] for start, end in edges], **options) == reply
    kinds = [None, *(kind for kind, _ in reply.parts)]
    assert all(before is CallStart for before, kind in pairwise(kinds) if kind is Arguments)
    for _, arguments in reply.raw_calls:
        assert_object_or_its_beginning(arguments)


@every_syntax
def test_the_reply_may_end_exactly_where_that_gives_a_call_whose_values_are_whole(name):
    text, wanted = write_calls(TOOL_SYNTAXES[name], CALLS[:1]), list(CALLS[0][1].items())
    parser = OutputParser(spec_for(name))
    for length, character in enumerate(text, 1):
        parser.feed(character)
        runnable = [is_whole(arguments) for _, arguments in parse(spec_for(name), [text[:length]]).raw_calls]
        assert parser.call_unfinished == (parser.calls == 1 and runnable == [False]), text[:length]
        if any(runnable):
            got = list(parse(spec_for(name), [text[:length]]).calls[0][1].items())
            assert got == wanted[: max(len(got), 1)]


@every_syntax
def test_a_cut_call_is_a_prefix_of_the_whole_one(name):
    text = write_calls(TOOL_SYNTAXES[name], CALLS[:1])
    [(_, whole)] = parse(spec_for(name), [text]).raw_calls
    seen = set()
    for length in range(len(text)):
        reply = parse(spec_for(name), [text[:length]], cut=True)
        for _, arguments in reply.raw_calls:
            assert whole.startswith(arguments)
            assert reply.text == ""
            seen.add(arguments)
    assert len(seen) > len(CALLS[0][1]["s"])


@every_syntax
@pytest.mark.parametrize("other", ["apply_patch", "f_", "f_2x", "mcp.files/read-it"])
def test_a_call_to_a_tool_that_was_not_offered_keeps_its_name(name, other):
    calls = [(other, {"s": "x"}), *([] if TOOL_SYNTAXES[name].single else CALLS)]
    reply = parse(spec_for(name), write_calls(TOOL_SYNTAXES[name], calls))
    assert (reply.calls, reply.text) == (calls, "")


@every_syntax
@pytest.mark.parametrize("split", [str, lambda text: [text]], ids=["by characters", "whole"])
def test_a_whole_call_in_reasoning_is_a_call_unless_the_reasoning_is_closed(name, split):
    thinking = REASONING_SYNTAXES[spec_for(name).reasoning_syntax]
    spec, close = spec_for(name, lead=thinking.open), thinking.close + thinking.turn + thinking.answer_open
    calls = [("f", {"s": f"a {thinking.close} b", "n": 1})]
    call = write_calls(TOOL_SYNTAXES[name], calls)
    talk = f"Not {HOLE.sub('1', TOOL_SYNTAXES[name].opener)} yet [or {{so}}].\n"
    plain = write_calls(TOOL_SYNTAXES[name], [("f", {"s": "half"})])
    half = plain[: plain.index("half") + 4]

    def read(text, **options):
        reply = parse(spec, split(text), **options)
        return reply.reasoning, reply.text, reply.calls

    assert read(talk + call) == (talk.strip(), "", calls)
    assert read(talk + call, cut=True) == (talk + call.rstrip(), "", [])
    assert read(f"{talk}{call} Or not.{close}No.") == (f"{talk}{call} Or not.", "No.", [])
    if name == "muse":
        return  # a call's header holds a marker that ends the reasoning
    assert read(talk + half) == (talk + half, "", [])
    assert read(f"{talk}{half}{close}No.") == (talk + half, "No.", [])
    assert read(talk + half + thinking.close + thinking.turn + plain) == (talk + half, "", [("f", {"s": "half"})])


@settings(seeded, max_examples=300)
@given(st.text("abc", max_size=30), st.lists(st.text("abc", min_size=1, max_size=5), max_size=6), st.integers(1, 7))
def test_text_ends_before_the_first_stop_string_to_be_completed(text, stops, size):
    matches = [(text.index(stop) + len(stop), text.index(stop), stop) for stop in stops if stop in text]
    _, end, word = min(matches, default=(0, len(text), None))

    reply = parse(OutputSpec(), [text[start : start + size] for start in range(0, len(text), size)], stop=stops)

    assert (reply.text, reply.stop_word) == (text[:end], word)
