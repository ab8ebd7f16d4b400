"""A call that its schema allows arrives unchanged: keys in any order, with any characters, in any spelling."""

import itertools
import json
from random import Random

import pytest

from runtime.output.syntaxes import TOOL_SYNTAXES
from runtime.request.job import OutputSpec
from runtime.request.prompts import Tool, ToolChoice
from tests.output.drawing import Drawing
from tests.output.writing import parse
from tests.support.echo import cue

every_syntax = pytest.mark.parametrize("syntax", TOOL_SYNTAXES)
STRICT = Tool("get", parameters={"properties": {"n": {"const": 1}}, "required": ["n"]}, strict=True)
MOST_USED = ("qwen3-coder", "hermes")


def draw(syntax, seed, *, strict=False):
    drawing = Drawing(TOOL_SYNTAXES[syntax], Random(f"{syntax} {seed}"), strict)
    schema, arguments = drawing.tool()
    return Tool("get_it", parameters=schema), arguments, drawing.written("get_it", arguments)


def assert_same(calls, arguments, text):
    # As text, since 1 == True and dictionaries are equal in any order.
    assert json.dumps(calls) == json.dumps([("get_it", arguments)]), text


@every_syntax
def test_the_parser_reads_back_what_was_written(syntax):
    for seed in range(24):
        tool, arguments, text = draw(syntax, seed)
        reply = parse(OutputSpec(tool_syntax=syntax, tools=(tool,)), text if seed % 4 == 0 else [text])
        assert_same(reply.calls, arguments, text)
        assert not reply.text, text


@every_syntax
def test_a_strict_tool_leaves_the_calls_to_other_names_free(bytewise, syntax):
    for seed in range(2):
        tool, arguments, text = draw(syntax, seed)
        reply = bytewise.reply(OutputSpec(tool_syntax=syntax, tools=(STRICT, tool))).say(text)
        assert reply.may_end
        assert_same(reply.finish().calls, arguments, text)
    reply = bytewise.reply(OutputSpec(tool_syntax=syntax, tools=(STRICT,)))
    text = Drawing(TOOL_SYNTAXES[syntax], Random(0)).written("get_it", {"n": 2})
    assert_same(reply.say(text).finish().calls, {"n": 2}, text)


@every_syntax
def test_an_enforced_call_may_have_its_keys_in_any_order_too(bytewise, syntax):
    for seed in range(4):
        tool, arguments, text = draw(syntax, seed, strict=True)
        tool = Tool(tool.name, parameters=tool.parameters, strict=seed % 2 == 0)
        choice = ToolChoice("auto" if tool.strict else "required")
        reply = bytewise.reply(OutputSpec(tool_syntax=syntax, tools=(tool,), tool_choice=choice))
        assert reply.takes(text), (reply.raw, text, tool.parameters)
        assert reply.may_end
        assert_same(reply.finish().calls, arguments, text)


@pytest.mark.parametrize(
    "syntax",
    [pytest.param(name, marks=[] if name in MOST_USED else pytest.mark.slow) for name in TOOL_SYNTAXES],
)
def test_a_client_gets_what_the_model_wrote(serve, echo_model, syntax):
    server = serve("-m", echo_model, "--tool-syntax", syntax, "-c", 16384, "-t", 1)

    def calls(text, schema, *, strict=False):
        tools = [{"type": "function", "function": {"name": "get_it", "parameters": schema, "strict": strict}}]
        messages = [{"role": "user", "content": cue(text)}]
        [choice] = server.post("/v1/chat/completions", messages=messages, tools=tools, temperature=0)["choices"]
        assert choice["finish_reason"] == "tool_calls", text
        functions = [call["function"] for call in choice["message"]["tool_calls"]]
        return [(function["name"], json.loads(function["arguments"])) for function in functions]

    for strict in (False, True):
        drawn = (draw(syntax, seed, strict=strict) for seed in itertools.count(100))
        for tool, arguments, text in itertools.islice((each for each in drawn if each[1] and len(each[2]) < 600), 2):
            assert_same(calls(text, tool.parameters, strict=strict), arguments, text)
    patch = {"input": "*** Begin Patch"}
    text = Drawing(TOOL_SYNTAXES[syntax], Random(0)).written("apply_patch", patch)
    assert calls(text, STRICT.parameters, strict=True) == [("apply_patch", patch)]
