"""Conversations, through OpenAI's SDK."""

import contextlib
import sqlite3

import openai
import pytest

from api.dialects.responses.listing import PageQuery
from api.store.conversations import Conversations
from runtime.errors import RequestError
from tests.responses.conftest import ENDLESS, client, say
from tests.responses.sockets import open_socket
from tests.support.server import wait_for

RULE = {"role": "developer", "content": "Be brief."}


def texts(gpt, conversation):
    return [item.content[0].text for item in gpt.conversations.items.list(conversation.id, order="asc", limit=2)]


def test_responses_continue_a_conversation_in_every_way_that_they_are_made(server, gpt, other):
    conversation = gpt.conversations.create(items=[RULE])
    whole = gpt.responses.create(conversation=conversation.id, input=say("One."))
    with other[1].responses.stream(model="m", conversation={"id": conversation.id}, input=say("Two.")) as stream:
        streamed = stream.get_final_response()
    with open_socket(server) as socket:
        socket.create(conversation=conversation.id, input=say("Three."))
    last = gpt.responses.create(conversation=conversation.id, input=say("Four."), background=True)
    wait_for(lambda: gpt.responses.retrieve(last.id).status == "completed")

    replies = ["One.", "Two.", "Three.", "Four."]
    assert texts(gpt, conversation) == ["Be brief.", *(text for reply in replies for text in (say(reply), reply))]
    assert (whole.conversation.id, streamed.conversation.id) == (conversation.id, conversation.id)
    history = [RULE, {"role": "user", "content": say("One.")}, *whole.output, {"role": "user", "content": say("Two.")}]
    assert streamed.usage.input_tokens == gpt.responses.input_tokens.count(input=history).input_tokens
    assert gpt.conversations.items.retrieve(whole.output[0].id, conversation_id=conversation.id).role == "assistant"


def test_a_response_that_is_refused_cancelled_counted_unstored_or_a_prewarm_adds_nothing(gpt):
    conversation = gpt.conversations.create(items=[RULE])
    with pytest.raises(openai.BadRequestError):
        gpt.responses.create(conversation=conversation.id, input="x" * 20_000)
    endless = gpt.responses.create(
        conversation=conversation.id, input=ENDLESS, background=True, extra_body={"ignore_eos": True}
    )
    assert gpt.responses.cancel(endless.id).status == "cancelled"
    counted = gpt.responses.input_tokens.count(conversation=conversation.id, input="Hi")
    assert counted.input_tokens > gpt.responses.input_tokens.count(input="Hi").input_tokens
    gpt.responses.create(conversation=conversation.id, input=say("Hush."), store=False)
    gpt.responses.create(conversation=conversation.id, input="Hi", prompt_cache_options={"prewarm": True})
    assert texts(gpt, conversation) == ["Be brief."]


def test_a_reply_that_its_limit_cut_is_added_as_incomplete(gpt):
    conversation = gpt.conversations.create()
    gpt.responses.create(conversation=conversation.id, input=ENDLESS * 2, max_output_tokens=20)
    assert [item.status for item in gpt.conversations.items.list(conversation.id)] == ["incomplete", "completed"]


def test_items_are_added_listed_and_deleted(gpt):
    conversation = gpt.conversations.create(metadata={"topic": "otters"})
    items = [{"role": "user", "content": text, "id": "msg_same"} for text in "abc"]
    added = gpt.conversations.items.create(conversation.id, items=items)
    ids = [item.id for item in added.data]
    assert (ids[0], len(set(ids)), added.last_id) == ("msg_same", 3, ids[2])
    newest = gpt.conversations.items.list(conversation.id, limit=2)
    assert ([item.id for item in newest.data], newest.has_more) == ([ids[2], ids[1]], True)

    assert gpt.conversations.items.delete(ids[1], conversation_id=conversation.id).metadata == {"topic": "otters"}
    gpt.conversations.items.create(conversation.id, items=[{"type": "item_reference", "id": ids[2]}])
    assert texts(gpt, conversation) == ["a", "c", "c"]
    with pytest.raises(openai.NotFoundError):
        gpt.conversations.items.retrieve(ids[1], conversation_id=conversation.id)
    gpt.conversations.update(conversation.id, metadata={"topic": "seals"})
    assert gpt.conversations.retrieve(conversation.id).metadata == {"topic": "seals"}


def test_a_deleted_conversation_leaves_no_text_in_the_store(server, gpt, folder, loop):
    secret = f"the {loop} otter sleeps under the pier"
    conversation = gpt.conversations.create(items=[{"role": "user", "content": secret}])
    assert server.get("/v1/conversations?limit=1")["first_id"] == conversation.id
    assert any(secret.encode() in path.read_bytes() for path in folder.glob("data/responses.sqlite*"))
    assert gpt.conversations.delete(conversation.id).deleted
    assert not any(secret.encode() in path.read_bytes() for path in folder.glob("data/responses.sqlite*"))
    with pytest.raises(openai.NotFoundError):
        gpt.conversations.delete(conversation.id)


def test_another_key_finds_nothing_of_a_conversation(server, gpt):
    conversation = gpt.conversations.create(items=[RULE])
    [item] = gpt.conversations.items.list(conversation.id).data
    path = f"/v1/conversations/{conversation.id}"
    for method, route, body in [
        *((method, path, {"metadata": {}}) for method in ("GET", "POST", "DELETE")),
        *((method, f"{path}/items", {"items": [RULE]}) for method in ("GET", "POST")),
        *((method, f"{path}/items/{item.id}", {}) for method in ("GET", "DELETE")),
        ("POST", "/v1/responses", {"conversation": conversation.id, "input": "Hi"}),
    ]:
        response = server.http.request(method, route, json=body, headers={"Authorization": "Bearer bob"})
        assert response.status_code == 404, (method, route)
    with client(server, "bob") as bob, pytest.raises(openai.BadRequestError, match="not found"):
        bob.responses.create(input=[{"type": "item_reference", "id": item.id}])
    assert server.http.get("/v1/conversations", headers={"Authorization": "Bearer bob"}).json()["data"] == []
    assert texts(gpt, conversation) == ["Be brief."]


@pytest.mark.parametrize(
    ("route", "body", "named"),
    [
        ("/v1/conversations", {"items": [{"role": "wizard", "content": "Hi"}]}, "`role`"),
        ("/v1/conversations", {"items": "Hi"}, "`items`"),
        ("/v1/conversations", {"metadata": {"a": 1}}, "`metadata"),
        ("/v1/conversations/conv_1/items", {}, "`items`"),
        ("/v1/responses", {"input": "Hi", "conversation": "conv_1", "previous_response_id": "resp_1"}, "not both"),
    ],
)
def test_bad_input_is_refused_by_name(servers, route, body, named):
    response = servers["asyncio"][0].http.post(route, json=body)
    assert response.status_code == 400
    assert named in response.json()["error"]["message"]


def test_a_mistaken_change_leaves_a_conversation_as_it_is(server, gpt):
    conversation = gpt.conversations.create(metadata={"topic": "otters"})
    assert server.http.post(f"/v1/conversations/{conversation.id}", json={"topic": "owls"}).status_code == 400
    file = gpt.files.create(file=("otters.txt", b"Pia"), purpose="user_data")
    items = [{"role": "user", "content": [{"type": "input_file", "file_id": file.id}]}]
    gpt.conversations.items.create(conversation.id, items=items)
    gpt.files.delete(file.id)
    with pytest.raises(openai.BadRequestError, match=file.id):
        gpt.conversations.items.create(conversation.id, items=items)
    assert gpt.conversations.retrieve(conversation.id).metadata == {"topic": "otters"}
    assert len(gpt.conversations.items.list(conversation.id).data) == 1


def test_a_full_store_refuses_more_and_loses_nothing():
    long = [{"role": "user", "content": "x" * 4000}]
    with contextlib.closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
        connection.execute("PRAGMA foreign_keys = ON")
        conversations = Conversations(connection, budget=8000)
        conversations.create("ann", "first", {}, long)
        with pytest.raises(RequestError, match="--store-size"):
            conversations.create("ann", "second", {}, long)
        conversations.create("bob", "his", {}, long)
        for _ in range(2):
            conversations.add_turn("ann", "first", "resp_1", long, None, [])
        with pytest.raises(RequestError, match="--store-size"):
            conversations.context("ann", "first", lambda size: None)
        assert len(conversations.items_page("ann", "first", PageQuery(), room=20_000)["data"]) == 2
        conversations.delete("ann", "first")
        assert conversations.create("ann", "second", {}, long)["id"] == "second"


@pytest.mark.parametrize("meanwhile", [[], [{"role": "user", "content": "Wait!"}]])
def test_a_summary_hides_no_item_that_came_while_it_was_written(meanwhile):
    with contextlib.closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
        conversations = Conversations(connection, 1 << 20)
        conversations.create("ann", "talk", {}, [RULE])
        seen = [item["id"] for item in conversations.context("ann", "talk", lambda size: None)]
        conversations.add("ann", "talk", meanwhile)
        summary, answer = {"type": "compaction", "content": "So far"}, {"role": "assistant", "content": "Done."}
        conversations.add_turn("ann", "talk", "resp_1", [summary, answer], summary, seen)
        context = [item["content"] for item in conversations.context("ann", "talk", lambda size: None)]
    assert context == (["Be brief.", "Wait!", "Done."] if meanwhile else ["So far", "Done."])
