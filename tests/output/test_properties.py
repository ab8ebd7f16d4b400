"""Promises that hold for every syntax and any text."""

import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runtime.output.notation import HOLE
from runtime.output.syntaxes import REASONING_SYNTAXES, TOOL_SYNTAXES
from runtime.request.events import Arguments, CallStart
from runtime.request.job import OutputSpec
from runtime.request.prompts import Tool, ToolChoice
from tests.output.writing import parse, write_calls

every_syntax = pytest.mark.parametrize("name", TOOL_SYNTAXES)
seeded = settings(max_examples=25, deadline=None, derandomize=True, database=None)

TYPE_NAMES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}
PROPERTIES = {"s": {"type": "string"}, "n": {"type": "integer"}, "o": {"type": "object"}, "u": {}}
TOOLS = (Tool("f", parameters={"properties": PROPERTIES}), Tool("f_2"))
CALLS = [("f", {"s": 'a "b"\n<é', "n": -12, "o": {"k": [1.5, None, "\\"]}, "u": "42x"}), ("f_2", {})]
DEBRIS = [*"{}[](),:=\"'\\<> \n", "f", "s", "1", "-", "true", "None", "\\u", "\\ud83d", "\\ude00", "é", "\0", "STOP"]

# Random characters almost never spell a marker or an escape, so strings are built from their fragments.
strings = st.lists(st.sampled_from([*"a1 \n\t\"'\\<>/{}[],é😀\0", "</", "<|", "true"]), max_size=8).map("".join)
keys = st.text("abc_", min_size=1, max_size=3)
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | strings
values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3))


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
    for _, arguments in reply.raw_calls[: -1 if options["cut"] else None]:
        assert isinstance(json.loads(arguments), dict)
        json.dumps(json.loads(arguments), ensure_ascii=False).encode()


@every_syntax
@seeded
@given(arguments=st.dictionaries(keys, values, max_size=3))
def test_a_written_call_is_read_back(name, arguments):
    properties = {key: {"type": TYPE_NAMES.get(type(value), "null")} for key, value in arguments.items()}
    spec = spec_for(name, (Tool("f", parameters={"properties": properties}), Tool("f_2")))
    calls = [("f", arguments)] if TOOL_SYNTAXES[name].single else [("f", arguments), ("f_2", {})]

    reply = parse(spec, write_calls(TOOL_SYNTAXES[name], calls))

    assert json.dumps(reply.calls) == json.dumps(calls)
    assert reply.text == reply.reasoning == ""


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
def test_a_call_to_an_unknown_tool_is_text(name):
    text = write_calls(TOOL_SYNTAXES[name], [("g", {"s": "x"})])
    reply = parse(spec_for(name), text)
    assert reply.calls == []
    assert reply.text == text.removesuffix("<|end_message|>")


@settings(seeded, max_examples=300)
@given(st.text("abc", max_size=30), st.lists(st.text("abc", min_size=1, max_size=5), max_size=6), st.integers(1, 7))
def test_text_ends_before_the_first_stop_string_to_be_completed(text, stops, size):
    matches = [(text.index(stop) + len(stop), text.index(stop), stop) for stop in stops if stop in text]
    _, end, word = min(matches, default=(0, len(text), None))

    reply = parse(OutputSpec(), [text[start : start + size] for start in range(0, len(text), size)], stop=stops)

    assert (reply.text, reply.stop_word) == (text[:end], word)
