"""Calls as models really write them: streamed, typed by their schema, and sometimes wrong."""

import json

import pytest

from runtime.output.parser import OutputParser
from runtime.output.syntaxes import TOOL_SYNTAXES
from runtime.request.events import Arguments, CallStart
from runtime.request.job import OutputSpec
from runtime.request.prompts import Tool
from tests.output.writing import parse, write_calls


def spec(syntax: str, schema: object = None, **fields) -> OutputSpec:
    definitions = {"Count": {"type": "integer"}, "Loop": {"$ref": "#/$defs/Loop"}}
    tool = Tool("f", parameters={"properties": {"a": schema}, "$defs": definitions})
    return OutputSpec(tool_syntax=syntax, tools=(tool,), **fields)


@pytest.mark.parametrize("name", TOOL_SYNTAXES)
@pytest.mark.parametrize("schema", [{"type": "string"}, {"type": ["string", "null"]}, {}])
def test_the_name_and_the_start_of_a_value_go_out_before_the_value_ends(name, schema):
    text = write_calls(TOOL_SYNTAXES[name], [("f", {"a": "some long text"})])
    start, fragment = OutputParser(spec(name, schema)).feed(text[: text.index(" text")])
    assert start == CallStart("f")
    assert isinstance(fragment, Arguments)
    assert json.loads(fragment.text + '"}') == {"a": "some long"}


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": "string"}, "42", "42"),
        ({"type": "string"}, ' {"a": 1}\n', ' {"a": 1}\n'),
        ({"type": "string"}, "x</parameter> and </function> y", "x</parameter> and </function> y"),
        ({"type": "integer"}, " 42 ", 42),
        ({"type": "integer"}, "many", "many"),
        ({"type": "number"}, ".5", 0.5),
        ({"type": "boolean"}, "True", True),
        ({"type": "object"}, "{'a': (None, False,)}", {"a": [None, False]}),
        ({"type": "array"}, "[1, oops]", [1]),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "None", None),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "42", "42"),
        ({"type": ["string", "array"]}, "[1]", [1]),
        ({"type": ["string", "array"]}, "[1] and more", "[1] and more"),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"$ref": "#/$defs/Count"}, "007", 7),
        ({"$ref": "#/$defs/Loop"}, "007", "007"),
        ({"type": [{}], "anyOf": 3, "$ref": "#/nowhere"}, "7", 7),
    ],
)
def test_a_bare_value_is_typed_by_the_tools_schema(schema, text, value):
    reply = parse(spec("qwen3-coder", schema), f"<tool_call><function=f><parameter=a>\n{text}\n</parameter></function>")
    assert json.dumps(reply.calls) == json.dumps([("f", {"a": value})])


@pytest.mark.parametrize(
    ("members", "arguments"),
    [
        ('"name": "f"}', {}),
        ('"name": "f", "arguments": null}', {}),
        ('"arguments": {"name": 1}, "name": "f"}', {"name": 1}),
        ('"name": "f", "arguments": "{\\"a\\": 1}"}', {"a": 1}),
        ("'name': 'f', 'arguments': {'a': 'it\\'s', 'b': True,}}", {"a": "it's", "b": True}),
        ('"name": "f", "arguments": {"a": "two\nlines \\d"}}', {"a": "two\nlines \\d"}),
        ('"name": "f", "arguments": {"a": "\\ud83d\\ude00\\ud83d!"}}', {"a": "😀\ufffd!"}),
        ('"name": "f", "arguments": {"a": 1}', {"a": 1}),
        ('"name": "f", "arguments": {"a": 1}}}', {"a": 1}),
        ('"name": "f", "arguments": {"a": [1, {"b": ', {"a": [1, {}]}),
    ],
)
def test_a_sloppy_call_still_gives_a_json_object(members, arguments):
    reply = parse(spec("hermes"), f"<tool_call>{{{members}</tool_call>")
    assert (reply.calls, reply.text) == ([("f", arguments)], "")


def test_a_call_that_goes_bad_is_closed_and_the_rest_is_text():
    reply = parse(spec("mistral"), '[TOOL_CALLS]f[ARGS]{"a": [1 no, wait')
    assert (reply.calls, reply.text) == ([("f", {"a": [1]})], "no, wait")


def test_an_unfinished_call_is_closed_unless_a_limit_cut_it():
    text = '[TOOL_CALLS]f[ARGS]{"a": "rm -rf /'
    assert parse(spec("mistral"), text).raw_calls == [("f", '{"a": "rm -rf /"}')]
    assert parse(spec("mistral"), text, cut=True).raw_calls == [("f", '{"a": "rm -rf /')]


def test_endless_nesting_gives_json_that_a_client_can_decode():
    [(_, arguments)] = parse(spec("mistral"), ['[TOOL_CALLS]f[ARGS]{"a": ' + "[" * 50_000]).calls
    assert list(arguments) == ["a"]


def test_an_unescaped_quote_stays_in_a_python_string():
    reply = parse(spec("lfm2"), "<|tool_call_start|>[f(a='print('x', 'y')', b=2)]<|tool_call_end|>")
    assert reply.calls == [("f", {"a": "print('x', 'y')", "b": 2})]


def test_only_a_valid_call_ends_unclosed_reasoning():
    thinking = spec("qwen3-coder", reasoning_syntax="think", lead="<think>")
    reply = parse(thinking, "Not <tool_call><function=g>. <tool_call><function=f></function></tool_call>")
    assert (reply.reasoning, reply.text, reply.calls) == ("Not <tool_call><function=g>.", "", [("f", {})])
