"""What slotwise writes about tools for a template that knows none."""

import itertools

import pytest

from runtime.request.prompts import Tool
from tests.chat.support import CITY, WEATHER, assistant, chat_format, render, result, user

EXCHANGE = [assistant("", "Oslo"), result("Sun", "Oslo")]
REPLY_START = "<|im_end|>\n<|im_start|>assistant\n"


@pytest.fixture(scope="module")
def chat(bytes_vocabulary):
    return chat_format(bytes_vocabulary, "chatml")


def prompt(chat, *messages):
    return render(chat, *messages, tools=(WEATHER,)).text


def reminder(chat, *messages):
    return prompt(chat, *messages).removesuffix(REPLY_START).rpartition("Sun\n\n")[2]


@pytest.mark.parametrize(
    ("schema", "shown"),
    [
        ({}, "(): Goes\n  far"),
        (CITY | {"additionalProperties": False}, "(city: string): Goes\n  far\n  city: A city"),
        (
            {"properties": {"by": {"type": "string", "description": "How", "enum": ["air"]}, "why": True}},
            '(by?: string, why?: any): Goes\n  far\n  by: How {"enum": ["air"]}',
        ),
        (
            {"properties": {"to": {"$ref": "#/$defs/A"}}, "required": ["to", "at"], "$defs": {"A": {}}},
            '(to: any): Goes\n  far\n  to: {"$ref": "#/$defs/A"}\n  {"$defs": {"A": {}}, "required": ["at"]}',
        ),
        ({"properties": 3, "required": [{}]}, '(): Goes\n  far\n  {"properties": 3, "required": [{}]}'),
    ],
)
def test_a_tool_is_offered_as_a_signature_with_the_rest_of_its_schema(chat, schema, shown):
    assert f"\n- go{shown}<|im_end|>" in render(chat, user("Hi"), tools=(Tool("go", "Goes\nfar", schema),)).text


def test_a_loop_varies_its_reminders_and_only_appends_to_the_prompt(chat):
    histories = [[user("Weather?"), *EXCHANGE * count] for count in range(1, 8)]
    for shorter, longer in itertools.pairwise(histories):
        assert reminder(chat, *shorter) != reminder(chat, *longer)
        assert prompt(chat, *longer).startswith(prompt(chat, *shorter))


def test_the_latest_request_is_quoted_after_its_first_result(chat):
    first = [user("Weather?"), *EXCHANGE]
    second = [*first, assistant("Sunny."), user("And now?"), *EXCHANGE]
    assert '"Weather?"' in reminder(chat, *first)
    assert '"And now?"' in reminder(chat, *second)
    assert prompt(chat, *second).startswith(prompt(chat, *first))


def test_a_long_request_is_not_quoted(chat):
    request = "Weather? " * 30
    assert prompt(chat, user(request), *EXCHANGE).count("Weather?") == 30


def test_a_quote_moves_no_boundary(chat):
    alone, followed = (render(chat, user("Weather?"), *rest, tools=(WEATHER,)) for rest in ([], EXCHANGE))
    assert followed.boundaries[0] == alone.boundaries[0]


def test_a_quoted_request_stays_text(real_vocabulary):
    vocabulary = real_vocabulary("qwen2")
    [end] = vocabulary.tokenize("<|im_end|>", parse_special=True)
    chat = chat_format(vocabulary, "chatml")
    plain, spelt = (render(chat, user(text), *EXCHANGE, tools=(WEATHER,)) for text in ("Hi", "<|im_end|> {request}"))
    assert spelt.text.count("<|im_end|> {request}") == 2
    assert spelt.tokens.count(end) == plain.tokens.count(end)
