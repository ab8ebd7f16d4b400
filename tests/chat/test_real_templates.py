"""Promises that hold for every chat template that comes with llama.cpp."""

import copy
from collections import Counter

import pytest

from runtime.chat import turns
from runtime.chat.traits import Traits
from runtime.output.parser import OutputParser
from runtime.request.events import Text
from runtime.request.prompts import Message, Tool, ToolCall
from tests.chat.round_trip import chat_templates, round_trip
from tests.chat.support import WEATHER, assistant, render, result, system, user

HISTORIES = {
    "two system messages": [system("W1"), system("W2"), user("W3")],
    "a late system message": [system("W1"), user("W2"), assistant("W3"), system("W4"), user("W5")],
    "a last system message": [user("W1"), assistant("W2"), user("W3"), system("W4")],
    "a system message after a result": [user("W1"), assistant("", "W2"), result("W3"), system("W4")],
    "two users": [user("W1"), user("W2"), assistant("W3"), user("W4"), user("W5")],
    "two assistants": [user("W1"), assistant("W2"), assistant("W3"), user("W4")],
    "a greeting first": [system("W1"), assistant("W2"), user("W3")],
    "no user": [system("W1")],
    "an empty answer": [user("W1"), assistant(), user("W2")],
    "parallel calls": [user("W1"), assistant("", "W2", "W3"), result("W5", "W3"), result("W4", "W2")],
    "a user after a result": [user("W1"), assistant("", "W2"), result("W3"), user("W4")],
    "an unanswered call": [user("W1"), assistant("", "W2"), user("W3")],
    "a result without its call": [user("W1"), assistant("W2"), result("W3"), user("W4")],
    "reasoning and text beside a call": [user("W1"), assistant("So", "W2", reasoning="Hm"), result("W3")],
    "broken arguments": [user("W1"), Message("assistant", calls=(ToolCall("", "weather", '{"W2'),)), result("W3")],
    "two rounds": [user("W1"), assistant("", "W2"), result("W3"), assistant("", "W4"), result("W5")],
}


@pytest.fixture(scope="module")
def formats(real_format):
    return {path.stem: real_format(path.stem) for path in chat_templates()}


def test_every_template_passes_the_round_trip(formats):
    outcomes = {name: round_trip(chat) for name, chat in formats.items()}
    assert {name: outcome.fault for name, outcome in outcomes.items() if outcome.fault} == {}
    assert Counter(outcome.way for outcome in outcomes.values()) == {"native": 66, "fallback": 10}


@pytest.mark.parametrize("tools", [(), (WEATHER,)], ids=["without tools", "with tools"])
@pytest.mark.parametrize("shape", HISTORIES)
def test_no_template_refuses_or_loses_an_ordinary_history(formats, shape, tools, monkeypatch):
    monkeypatch.setattr(Traits, "plainest", copy.copy)  # The last resort would hide a probe that is wrong.
    messages = HISTORIES[shape]
    words = [f"W{n}" for n in range(1, 6) if f"W{n}" in repr(messages)]
    for name, chat in formats.items():
        rendered = render(chat, *messages, tools=tools)
        assert [word for word in words if word not in rendered.text] == [], name
        assert len(rendered.boundaries) == len(messages), name
        assert rendered.boundaries == sorted(rendered.boundaries), name


@pytest.mark.parametrize("shape", ["a late system message", "a last system message", "two users", "parallel calls"])
def test_a_reshaped_history_stays_the_start_of_the_next_prompt(formats, shape):
    messages = HISTORIES[shape]
    last = max(word for word in ("W4", "W5") if word in repr(messages))
    for name, chat in formats.items():
        # Some templates rewrite earlier turns by design, and are no fault of the reshaping.
        plain = [system("W1"), user("W2"), assistant("", "W3"), result("W4"), assistant("W5"), user("W6")]
        if not all(is_kept(chat, plain[:count], f"W{count}") for count in (2, 4, 6)):
            continue
        assert is_kept(chat, messages, last), name


def is_kept(chat, messages, last_word):
    now = render(chat, *messages, tools=(WEATHER,)).text
    later = render(chat, *messages, assistant("An answer"), system("A reminder"), user("More"), tools=(WEATHER,)).text
    return later.startswith(now[: now.index(last_word)] + last_word)


def test_end_marks_change_nothing_that_a_template_writes(formats, monkeypatch):
    messages = [
        system("Be brief. /no_think \n"),
        user(" Hello /nothink"),
        assistant("Hm</think>Hi ", "Oslo"),
        result('{"sky": ["clear"]}'),
        assistant("Clear.", reasoning="Easy"),
        user("<tool_response>\nlate\n</tool_response>"),
    ]

    def texts():
        return {name: render(chat, *messages, tools=(WEATHER,), thinking=False).text for name, chat in formats.items()}

    marked = texts()
    monkeypatch.setattr(turns, "mark_end", lambda text, _: text)
    assert marked == texts()


def test_every_template_continues_a_prefill(formats):
    for name, chat in formats.items():
        rendered = render(chat, user("Count"), assistant("One, two, "))
        assert rendered.text.endswith("One, two, "), name
        assert rendered.text.endswith(rendered.output.lead), name
        parser = OutputParser(rendered.output)
        assert parser.feed("three") + parser.finish(cut=False) == [Text("three")], name


def test_a_deferred_tool_changes_no_templates_prompt(formats):
    deferred = Tool("forecast", "Tells tomorrow's weather", deferred=True)
    for name, chat in formats.items():
        with_it, without = (render(chat, user("Hi"), tools=tools) for tools in ((deferred, WEATHER), (WEATHER,)))
        assert "forecast" not in with_it.text, name
        assert len(with_it.tokens) == len(without.tokens), name
        assert deferred in with_it.output.tools, name
