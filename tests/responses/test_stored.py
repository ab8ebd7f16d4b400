"""Stored responses, through OpenAI's SDK."""

import itertools

import openai
import pytest

from tests.responses.conftest import CONTEXT, ENDLESS, client, say
from tests.support.echo import cue
from tests.support.server import wait_for

WEATHER = {"type": "function", "name": "weather", "parameters": {"type": "object", "properties": {}}}


def ended(gpt, id):
    return wait_for(lambda: (found := gpt.responses.retrieve(id)).status != "in_progress" and found)


def until_text(stream):
    """The events up to the first piece of text."""
    events = [next(stream)]
    while events[-1].type != "response.output_text.delta":
        events.append(next(stream))
    return events


def text_of(events):
    return "".join(event.delta for event in events if event.type == "response.output_text.delta")


def idle(server):
    return not any(slot["is_processing"] for slot in server.get("/slots"))


def test_a_response_is_stored_unless_the_client_says_no(gpt, other):
    made = gpt.responses.create(input=say("Hello."), metadata={"topic": "greeting"})
    assert (made.store, made.output_text) == (True, "Hello.")
    assert gpt.responses.retrieve(made.id) == made == other[1].responses.retrieve(made.id)
    with gpt.responses.stream(response_id=made.id) as stream:
        assert stream.get_final_response().output_text == "Hello."

    for fields in {"store": False}, {"extra_params": {"store": False}}:
        unstored = gpt.responses.create(input=say("Hello."), extra_body=fields)
        assert unstored.store is False
        with pytest.raises(openai.NotFoundError):
            gpt.responses.retrieve(unstored.id)


def test_a_stream_is_replayed_from_any_event(gpt):
    events = list(gpt.responses.create(input=cue("<think>\nHm.\n</think>\n\nGrüße."), stream=True))
    id = events[0].response.id
    assert events[0].response.store is True
    assert gpt.responses.retrieve(id) == events[-1].response
    assert list(gpt.responses.retrieve(id, stream=True)) == events
    for number in 0, 5, len(events) - 2, len(events) - 1, 9999:
        assert list(gpt.responses.retrieve(id, stream=True, starting_after=number)) == events[number + 1 :]


def test_a_previous_response_gives_the_prompt_of_the_whole_history(gpt):
    question = cue('<think>\nAsk.\n</think>\n\n<tool_call>\n{"name": "weather", "arguments": {}}\n</tool_call>')
    first = gpt.responses.create(input=question, tools=[WEATHER], instructions="Be brief.")
    result = {"type": "function_call_output", "call_id": first.output[-1].call_id, "output": say("Wet.")}
    same = {"tools": [WEATHER], "instructions": "Be brief."}
    second = gpt.responses.create(input=[result], previous_response_id=first.id, **same)
    assert (second.output_text, second.previous_response_id) == ("Wet.", first.id)

    asked = {"role": "user", "content": question}
    references = [{"type": "item_reference", "id": first.output[0].id}, {"id": first.output[1].id}]
    for output in [item.to_dict() for item in first.output], references:
        usage = gpt.responses.create(input=[asked, *output, result], store=False, **same).usage
        assert usage.input_tokens == second.usage.input_tokens == usage.input_tokens_details.cached_tokens + 1

    def count(**fields):
        return gpt.responses.input_tokens.count(input=[result], previous_response_id=first.id, **fields).input_tokens

    assert count(**same) == second.usage.input_tokens > count(tools=[WEATHER])


def test_deleting_a_response_leaves_the_history_of_later_ones(gpt):
    first = gpt.responses.create(input=say("One."))
    second = gpt.responses.create(input=say("Two."), previous_response_id=first.id)
    before = list(gpt.responses.input_items.list(second.id))
    tokens = gpt.responses.input_tokens.count(input="And?", previous_response_id=second.id).input_tokens

    gpt.responses.delete(first.id)
    assert list(gpt.responses.input_items.list(second.id)) == before
    assert gpt.responses.input_tokens.count(input="And?", previous_response_id=second.id).input_tokens == tokens
    with pytest.raises(openai.NotFoundError):
        gpt.responses.delete(first.id)
    with pytest.raises(openai.BadRequestError, match=f"Previous response with id '{first.id}' not found"):
        gpt.responses.create(input="And?", previous_response_id=first.id)


def test_input_items_come_in_pages_even_if_their_ids_are_the_same(gpt):
    roles = itertools.cycle(["user", "assistant"])
    sent = [{"role": next(roles), "content": str(number), "id": "fake"} for number in range(25)]
    id = gpt.responses.create(input=sent, max_output_tokens=1).id
    page = gpt.responses.input_items.list(id)
    assert (len(page.data), page.has_more, page.data[0].content[0].text) == (20, True, "24")
    listed = list(gpt.responses.input_items.list(id, order="asc", limit=7))
    assert [(item.role, item.content[0].text) for item in listed] == [(item["role"], item["content"]) for item in sent]
    assert len({item.id for item in listed}) == 25
    assert list(page) == listed[::-1]
    for query in {"limit": 0}, {"order": "up"}, {"after": "item_0"}:
        with pytest.raises(openai.BadRequestError) as refusal:
            gpt.responses.input_items.list(id, **query)
        assert [refusal.value.param] == list(query)


def test_a_background_response_is_polled(gpt):
    begun = gpt.responses.create(input=say("Later."), background=True)
    assert (begun.status, begun.background, begun.output) == ("in_progress", True, [])
    assert ended(gpt, begun.id).output_text == "Later."
    assert text_of(gpt.responses.retrieve(begun.id, stream=True)) == "Later."
    assert gpt.responses.cancel(begun.id).status == "completed"


@pytest.mark.parametrize("where", ["here", "on the other server"])
def test_a_background_stream_goes_on_without_its_client_until_it_is_cancelled(server, gpt, other, where):
    later = gpt if where == "here" else other[1]
    with gpt.responses.create(input=ENDLESS, background=True, stream=True) as stream:
        events = until_text(stream)
    id = events[0].response.id
    assert later.responses.retrieve(id).status == "in_progress"
    with pytest.raises(openai.BadRequestError, match="still running"):
        later.responses.create(input="And?", previous_response_id=id)

    with later.responses.retrieve(id, stream=True, starting_after=events[-1].sequence_number) as stream:
        events += until_text(stream)
        cancelled = later.responses.cancel(id)
        events += stream
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert cancelled.status == "cancelled"
    assert cancelled == events[-1].response == later.responses.cancel(id)
    assert cancelled.output_text == text_of(events)
    wait_for(lambda: idle(server))


def test_an_ordinary_stream_still_ends_with_its_connection(server, gpt):
    with gpt.responses.create(input=ENDLESS, stream=True) as stream:
        events = until_text(stream)
    left = ended(gpt, events[0].response.id)
    assert left.status == "cancelled"
    assert left.output_text.startswith(text_of(events))
    wait_for(lambda: idle(server))


def test_deleting_a_running_response_stops_it(server, gpt, other):
    for deleter in gpt, other[1]:
        with gpt.responses.create(input=ENDLESS, background=True, stream=True) as stream:
            id = next(stream).response.id
            deleter.responses.delete(id)
            assert list(stream)[-1].response.status == "cancelled"
        with pytest.raises(openai.NotFoundError):
            gpt.responses.retrieve(id)


def test_a_streamed_overflow_is_a_failed_response_that_is_not_stored(gpt):
    *_, last = gpt.responses.create(input="x" * CONTEXT, stream=True)
    assert (last.response.error.code, last.response.store) == ("context_length_exceeded", False)


def test_another_key_finds_nothing(server, gpt):
    done = gpt.responses.create(input=say("Mine."))
    running = gpt.responses.create(input=ENDLESS, background=True)
    with client(server, "bob") as bob:
        responses = bob.responses
        for id, call in itertools.product(
            (done.id, running.id), (responses.retrieve, responses.cancel, responses.delete, responses.input_items.list)
        ):
            with pytest.raises(openai.NotFoundError):
                call(id)
        for fields in {"input": "And?", "previous_response_id": done.id}, {"input": [{"id": done.output[-1].id}]}:
            with pytest.raises(openai.BadRequestError, match="not found"):
                responses.create(**fields)
    assert gpt.responses.retrieve(running.id).status == "in_progress"
    gpt.responses.cancel(running.id)


@pytest.mark.parametrize(
    ("route", "fields", "param"),
    [
        ("/v1/responses", {"background": True, "store": False}, "background"),
        ("/v1/chat/completions", {"conversation": "conv_1"}, "conversation"),
        ("/v1/responses", {"truncation": "middle"}, "truncation"),
        ("/v1/responses", {"extra_params": {"background": True}}, "background"),
        ("/v1/chat/completions", {"previous_response_id": "resp_1"}, "previous_response_id"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(servers, route, fields, param):
    body = {"input": "Hi", "messages": [{"role": "user", "content": "Hi"}], **fields}
    refusal = servers["asyncio"][0].http.post(route, json=body)
    assert (refusal.status_code, refusal.json()["error"]["param"]) == (400, param)
