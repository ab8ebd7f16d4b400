"""/v1/responses/compact, `compaction_trigger` and `context_management`."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import anyio
import openai
import pytest

from api.dialects.responses.compacted import turn_starts
from api.dialects.responses.sealing import Seal
from api.store.secret import FILE_NAME, CompactionSecrets
from runtime.errors import RequestError
from runtime.settings.responses import ResponseSettings
from tests.dialects import TEMPLATE
from tests.responses.conftest import CONTEXT, client, keyed, say
from tests.responses.sockets import open_socket, text_of
from tests.support.echo import cue
from tests.support.server import wait_for

SUMMARY = "The otter is called Pia."
# The template makes the echo model write the summary whenever it is asked for one.
SCRIPTED = """
{%- set prompt %}ORIGINAL{% endset %}
{%- set header = "<|im_end|>\\n<|im_start|>assistant\\n" %}
{%- if "nothing but the summary." in prompt %}
    {{- prompt[:-(header | length)] }}
    {{- NOTHING if "Stay silent" in prompt else SUMMARY }}
    {{- header }}
{%- else %}
    {{- prompt }}
{%- endif %}"""
RULE = {"role": "developer", "content": "Be brief."}
TASK = {"role": "user", "content": "Find the otter."}
TOOLS = [{"type": "function", "name": "look", "parameters": {"type": "object"}}]
AUTOMATIC = [{"type": "compaction", "compact_threshold": 6000}]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("compaction")


def scripted_template(folder):
    template = SCRIPTED.strip().replace("NOTHING", json.dumps(cue("")))
    template = template.replace("SUMMARY", json.dumps(cue(f"<think>\nHm.\n</think>\n\n{SUMMARY}")))
    (path := folder / "scripted.jinja").write_text(template.replace("ORIGINAL", TEMPLATE.read_text()))
    return path


@pytest.fixture(scope="module")
def summarising(home, echo_model):
    with keyed(home, echo_model, "--chat-template-file", scripted_template(home)) as (server, gpt):
        yield server, gpt
    assert "Traceback" not in server.log()


@pytest.fixture
def server(summarising):
    return summarising[0]


@pytest.fixture
def gpt(summarising):
    return summarising[1]


def step(number, output):
    return [
        {"type": "function_call", "call_id": f"c{number}", "name": "look", "arguments": "{}"},
        {"type": "function_call_output", "call_id": f"c{number}", "output": output},
    ]


def work(steps, size=2000):
    return [RULE, TASK, *(item for number in range(steps) for item in step(number, f"reeds{number} " * (size // 7)))]


def user(script):
    return {"role": "user", "content": say(script)}


def prompt_of(server, items, **fields):
    return server.post("/v1/responses", input=items, verbose=True, **fields)["__verbose"]["prompt"]


def test_compact_returns_the_users_words_and_a_summary_that_the_model_reads(server, gpt):
    before = gpt.responses.create(input=[*work(3), user("Found.")], tools=TOOLS)
    compacted = gpt.responses.compact(model="m", previous_response_id=before.id, tools=TOOLS)
    assert compacted.object == "response.compaction"
    assert [getattr(item, "role", item.type) for item in compacted.output] == [
        "developer",
        "user",
        "user",
        "compaction",
    ]
    assert compacted.usage.input_tokens_details.cached_tokens >= before.usage.input_tokens

    prompt = prompt_of(server, [*(item.to_dict(warnings=False) for item in compacted.output), user("Pia.")])
    assert [text in prompt for text in ("Be brief.", "Find the otter.", SUMMARY)] == [True] * 3
    assert [text in prompt for text in ("reeds", "Hm.")] == [False] * 2


def test_compact_reads_a_conversation_and_leaves_it_as_it_is(server, gpt):
    conversation = gpt.conversations.create(items=work(1))
    compacted = server.post("/v1/responses/compact", model="m", conversation=conversation.id, input=[user("More.")])
    assert [item.get("role") for item in compacted["output"]] == ["developer", "user", "user", None]
    assert len(gpt.conversations.items.list(conversation.id).data) == len(work(1))


def test_a_trigger_compacts_a_conversation_in_place(server, gpt):
    id = gpt.conversations.create(items=work(1)).id
    server.post("/v1/responses", conversation=id, input=[{"type": "compaction_trigger"}])
    prompt = prompt_of(server, [user("Next.")], conversation=id)
    assert [text in prompt for text in ("Be brief.", "Find the otter.", SUMMARY, "reeds")] == [True, True, True, False]


def test_a_stored_file_is_summarised_though_its_id_is_short(server, gpt):
    file = gpt.files.create(file=("reeds.txt", b"reeds " * 1200), purpose="user_data")
    parts = [{"type": "input_file", "file_id": file.id}, {"type": "input_text", "text": "Find the otter."}]
    history = [{"role": "user", "content": parts}, {"role": "assistant", "content": "I will."}, user("Found.")]
    automatic = server.post("/v1/responses", input=history, context_management=AUTOMATIC)
    assert [item["type"] for item in automatic["output"]] == ["compaction", "message"]
    for response in automatic, server.post("/v1/responses/compact", model="m", input=history):
        prompt = prompt_of(server, [*response["output"], user("Next.")])
        assert [text in prompt for text in ("Find the otter.", SUMMARY, "reeds")] == [True, True, False]


def test_only_its_owner_can_have_an_item_read(server, gpt, home):
    item = gpt.responses.compact(model="m", input=work(1)).output[-1].to_dict()
    content = item["encrypted_content"]
    assert b"Pia" not in base64.urlsafe_b64decode(content.partition(".")[2])
    assert (home / "data" / FILE_NAME).stat().st_mode & 0o077 == 0
    with client(server, "bob") as bob:
        for attempt in (
            lambda: bob.responses.create(input=[item, TASK]),
            lambda: bob.responses.input_tokens.count(input=[item, TASK]),
            lambda: bob.conversations.create(items=[item]),
            lambda: gpt.responses.create(input=[item | {"encrypted_content": content[:40] + content[44:]}, TASK]),
        ):
            with pytest.raises(openai.BadRequestError, match="cannot be decrypted"):
                attempt()


def test_a_replica_reads_an_item_that_another_made(servers):
    (_, maker), (replica, _) = servers.values()
    item = maker.responses.compact(model="m", input=cue(SUMMARY, tail=0)).output[-1].to_dict()
    assert "Summary of the conversation" in prompt_of(replica, [item, user("Read.")])


def secret_in(folder):
    settings = SimpleNamespace(server_dir=folder, data_dir=folder, responses=ResponseSettings())
    return anyio.run(CompactionSecrets(settings).for_owner, "")


def test_servers_that_make_the_secret_at_once_get_the_same(tmp_path):
    with ThreadPoolExecutor(8) as servers:
        assert set(servers.map(secret_in, [tmp_path / "data"] * 8)) == {secret_in(tmp_path / "data")}


@pytest.mark.parametrize("content", ["", '{"secret": "c2hvcnQ="}'])
def test_a_damaged_secret_is_named_and_never_replaced(tmp_path, content):
    (tmp_path / FILE_NAME).write_text(content)
    with pytest.raises(RequestError, match=f"{FILE_NAME}.*damaged.*restore it"):
        secret_in(tmp_path)
    assert (tmp_path / FILE_NAME).read_text() == content


def test_an_item_of_the_first_format_still_opens():
    content = "slotwise-1.rrh_zG1bF2mD0EIfs05md5RNkeGsYgmEaSNOTBFQf7wQ9VWDKC5q2vnLvnRiBWAf4dKF4K0HhMu54acADA=="
    assert Seal(bytes(range(32)), "key:ann").open(content) == b'{"summary":"Pia","kept_bytes":10}'


@pytest.mark.parametrize("store", [True, False])
def test_a_trigger_is_answered_with_one_item_and_the_chain_goes_on_from_it(server, store):
    with open_socket(server) as socket:
        events = socket.events(input=[*work(3), {"type": "compaction_trigger"}], store=store)
        response = events[-1]["response"]
        after = socket.events(input=[user("Pia.")], previous_response_id=response["id"], verbose=True)[-1]
    kinds = "created in_progress output_item.added compaction.compacting output_item.done completed".split()  # noqa: SIM905
    assert [event["type"] for event in events] == [f"response.{kind}" for kind in kinds]
    assert [event["sequence_number"] for event in events] == list(range(len(kinds)))
    assert response["output"] == [events[-2]["item"]]
    assert SUMMARY not in json.dumps(events)
    prompt = after["__verbose"]["prompt"]
    assert [text in prompt for text in ("Find the otter.", SUMMARY, "reeds")] == [True, True, False]


def test_below_its_threshold_a_response_is_not_compacted(gpt):
    response = gpt.responses.create(input=[*work(1), user("Here.")], context_management=AUTOMATIC)
    assert [item.type for item in response.output] == ["message"]


def test_a_single_long_turn_is_not_compacted(gpt):
    response = gpt.responses.create(
        input=[RULE, TASK, *step(0, "x" * 7000 + say("Here."))], context_management=AUTOMATIC
    )
    assert [item.type for item in response.output] == ["message"]


@pytest.mark.parametrize("way", ["whole", "streamed", "background"])
def test_over_its_threshold_a_response_is_a_compaction_and_then_the_answer(server, gpt, way):
    sent = [*work(3), *step("last", say("Found."))]
    # These are for the answer. On the summary they would cut it short.
    request = {"model": "m", "input": sent, "context_management": AUTOMATIC, "max_output_tokens": 30}
    request["extra_body"] = {"stop": ["otter"]}
    if way == "streamed":
        with gpt.responses.stream(**request) as stream:
            response = stream.get_final_response()
    else:
        id = gpt.responses.create(**request, background=way == "background").id
        response = wait_for(lambda: (found := gpt.responses.retrieve(id)).status != "in_progress" and found)
    assert ([item.type for item in response.output], response.output_text) == (["compaction", "message"], "Found.")
    assert response.usage.output_tokens > len(SUMMARY + "Found.")

    output = [item.to_dict() for item in response.output]
    chained = server.post("/v1/responses", input=[user("Next.")], previous_response_id=response.id, verbose=True)
    prompt = chained["__verbose"]["prompt"]
    assert prompt == prompt_of(server, [*sent, *output, user("Next.")]) == prompt_of(server, [*output, user("Next.")])
    assert [text in prompt for text in ("Be brief.", "Find the otter.", SUMMARY, "reeds")] == [True, True, True, False]
    assert chained["usage"]["input_tokens_details"]["cached_tokens"] >= prompt.index("Found.\x04")
    assert "reeds" not in json.dumps(server.get(f"/v1/responses/{chained['id']}/input_items"))
    changed = prompt_of(server, [{"role": "developer", "content": "Be kind."}, *output, user("Next.")])
    assert changed == prompt.replace("Be brief.", "Be kind.")


@pytest.mark.slow
def test_a_conversation_goes_on_past_the_context_and_keeps_all_its_items(gpt):
    conversation = gpt.conversations.create(items=[RULE])
    kinds = []
    for number in range(8):
        turn = {"role": "user", "content": "x" * 2000 + say(f"Turn {number}.")}
        response = gpt.responses.create(conversation=conversation.id, input=[turn], context_management=AUTOMATIC)
        assert response.output_text == f"Turn {number}."
        kinds += ["message", *(item.type for item in response.output)]
    assert kinds.count("compaction") > 1
    assert [item.type for item in gpt.conversations.items.list(conversation.id, order="asc")] == ["message", *kinds]


@pytest.mark.slow
def test_a_history_longer_than_the_context_is_summarised_in_parts(server):
    automatic = [{"type": "compaction"}]
    response = server.post("/v1/responses", input=[*work(12), user("Found.")], context_management=automatic)
    assert text_of(response) == "Found."
    assert response["usage"]["input_tokens"] > 12 * 2000 > CONTEXT


@pytest.mark.parametrize("history", [work(1, size=20_000), work(40)], ids=["one turn", "five contexts"])
def test_what_cannot_be_summarised_is_an_overflow(gpt, history):
    with pytest.raises(openai.BadRequestError) as refused:
        gpt.responses.compact(model="m", input=history)
    assert refused.value.code == "context_length_exceeded"


def test_an_empty_summary_replaces_nothing(server, gpt):
    silent = [*work(3), {"role": "user", "content": "Stay silent"}, user("Found.")]
    with pytest.raises(openai.InternalServerError, match="no summary"):
        gpt.responses.compact(model="m", input=silent)
    with server.stream("/v1/responses", input=silent, context_management=AUTOMATIC) as events:
        *_, last = events
    assert (last["type"], last["response"]["output"]) == ("response.failed", [])


@pytest.mark.parametrize(
    ("route", "body", "named"),
    [
        ("/v1/responses/compact", {"input": "Hi"}, "`model`"),
        ("/v1/responses/compact", {"model": "m"}, "at least one message"),
        ("/v1/responses/compact", {"model": "m", "input": "Hi", "stream": True}, "`stream`"),
        ("/v1/responses/compact", {"model": "m", "input": "Hi", "background": True}, "`background`"),
        ("/v1/responses", {"input": "Hi", "context_management": [{"type": "forget"}]}, "context_management"),
        ("/v1/responses", {"input": "Hi", "context_management": [AUTOMATIC[0] | {"compact_threshold": 5}]}, ">= 1000"),
    ],
)
def test_bad_input_is_refused_by_name(server, route, body, named):
    response = server.http.post(route, json=body)
    assert response.status_code == 400
    assert named in response.json()["error"]["message"]


def test_a_history_is_never_cut_between_a_call_and_its_result():
    (first_call, first_result), (second_call, second_result) = step(1, "a"), step(2, "b")
    items = [
        RULE,
        TASK,
        {"type": "reasoning"},
        first_call,
        second_call,
        first_result,
        TASK,
        second_result,
        *step(3, ""),
    ]
    assert turn_starts(items) == [2, 8]
