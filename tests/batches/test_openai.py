import codecs
import json
import random
import time

import openai
import pytest

from tests.batches.support import (
    CHAT,
    COMPLETIONS,
    ENDED,
    ENDLESS,
    User,
    chat,
    check_all_answered,
    jsonl,
    line,
    saying,
    text_of,
)
from tests.support.echo import cue
from tests.support.recital import letters, recital
from tests.support.server import wait_for


@pytest.fixture
def client(server):
    http = openai.DefaultHttpxClient(trust_env=False)
    options = {"http_client": http, "_strict_response_validation": True}
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="secret-of-ann", **options) as client:
        yield client


def test_the_steps_of_openais_guide(client, tmp_path):
    (tmp_path / "batchinput.jsonl").write_bytes(jsonl(saying(2, max_tokens=1000)))
    with (tmp_path / "batchinput.jsonl").open("rb") as file:
        input_file = client.files.create(file=file, purpose="batch")
    batch = client.batches.create(
        input_file_id=input_file.id,
        endpoint="/v1/chat/completions",
        completion_window="24h",
        metadata={"description": "nightly eval job"},
        output_expires_after={"anchor": "created_at", "seconds": 3600},
    )
    assert (batch.status, batch.expires_at - batch.created_at) == ("validating", 86400)
    wait_for(lambda: client.batches.retrieve(batch.id).status in ENDED, every=0.05)
    batch = client.batches.retrieve(batch.id)
    assert (batch.status, batch.error_file_id) == ("completed", None)
    assert batch.created_at <= batch.in_progress_at <= batch.finalizing_at <= batch.completed_at
    assert batch.metadata == {"description": "nightly eval job"}

    results = list(map(json.loads, client.files.content(batch.output_file_id).text.splitlines()))
    replies = [openai.types.chat.ChatCompletion.model_validate(result["response"]["body"]) for result in results]
    assert [reply.choices[0].message.content for reply in replies] == ["line-0", "line-1"]
    assert [(result["error"], result["response"]["status_code"]) for result in results] == [(None, 200)] * 2
    assert batch.usage.total_tokens == sum(reply.usage.total_tokens for reply in replies)
    output_file = client.files.retrieve(batch.output_file_id)
    assert (output_file.purpose, output_file.expires_at - output_file.created_at) == ("batch_output", 3600)

    later = [client.batches.create(input_file_id=input_file.id, endpoint=CHAT, completion_window="24h") for _ in "ab"]
    assert [listed.id for listed in client.batches.list(limit=2)][:3] == [later[1].id, later[0].id, batch.id]
    assert client.batches.cancel(batch.id).status == "completed"


def test_each_endpoint_answers_as_it_does_over_http(ann):
    lines = [
        line("text", {"prompt": cue("continued", 0), "max_tokens": 20, "stop": None}, COMPLETIONS),
        line("unstored", {"input": cue("responded")}, "/v1/responses"),
        line("stored", {"input": cue("kept"), "store": True}, "/v1/responses"),
        {"custom_id": "bare", "body": chat("chatted")},
    ]
    output, errors = ann.run(lines)
    text, unstored, stored, bare = (result["response"]["body"] for result in output)
    assert not errors
    assert text["choices"][0]["text"] == "continued"
    assert openai.types.responses.Response.model_validate(unstored).output_text == "responded"
    assert bare["choices"][0]["message"]["content"] == "chatted"
    assert [ann.send("GET", f"/v1/responses/{each['id']}").status_code for each in (unstored, stored)] == [404, 200]


def test_a_bad_line_fails_alone_with_its_number_and_cause(ann):
    bad = {
        "not valid JSON": b'{"custom_id": "cut", "body": {',
        "must be a JSON object": b"[1]",
        "not UTF-8": '{"custom_id": "é"}'.encode("latin-1"),
        "`custom_id`": {"body": chat("no id")},
        "`body`": {"custom_id": "no body"},
        "`method`": line("get", chat("a")) | {"method": "GET"},
        "`url` must be one of": line("route", {}, "/v1/moderations"),
        "number 1 has the same": line("line-0", chat("again")),
        "--max-body-size": line("large", {"prompt": "x" * (1 << 20)}),
        "--max-json-depth": b'{"a":' * 200 + b"1" + b"}" * 200,
        "`messages`": line("no messages", {"model": 7 * "m"}),
        "`model`": line("odd model", chat("a") | {"model": ["m"]}),
        "`stream` cannot": line("stream", chat("a", stream=True)),
        "`background` cannot": line("background", {"input": "a", "background": True}, "/v1/responses"),
        "maximum context length": line("long", {"prompt": "x" * 9000}, COMPLETIONS),
    }
    first, last = saying(2)
    batch = ann.ended(ann.start([first, b"", *bad.values(), last]))
    output, errors = ann.results(batch)
    assert list(map(text_of, output)) == ["line-0", "line-1"]
    assert batch["request_counts"] == {"total": len(bad) + 2, "completed": 2, "failed": len(bad)}
    for number, (cause, result) in enumerate(zip(bad, errors, strict=True), 3):
        assert (result["error"]["line"], result["response"]["status_code"]) == (number, 400)
        assert result["error"]["message"].startswith(f"Line {number}: ")
        assert cause in result["error"]["message"]
    assert (errors[-1]["custom_id"], errors[-1]["error"]["code"]) == ("long", "context_length_exceeded")


def test_a_file_as_people_save_it_gives_the_same_results(ann):
    saved = codecs.BOM_UTF8 + b"\r\n \r\n".join(json.dumps(each).encode() for each in saying(3))
    check_all_answered(ann, ann.start(saved), 3)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\r\n\r\n", "no requests"),
        (jsonl(saying(1)).decode().encode("utf-16"), "UTF-16"),
        (json.dumps(saying(2), indent=2).encode(), "JSON array"),
    ],
    ids=["blank", "utf-16", "array"],
)
def test_a_file_of_which_no_line_can_be_read_fails_the_batch(ann, client, content, cause):
    batch = client.batches.retrieve(ann.ended(ann.start(content))["id"])
    assert (batch.status, batch.output_file_id) == ("failed", None)
    assert batch.failed_at
    assert cause in batch.errors.data[0].message


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"endpoint": "/v1/images/generations"}, 400),
        ({"completion_window": "soon"}, 400),
        ({"completion_window": "31d"}, 400),
        ({"metadata": dict.fromkeys("abcdefghijklmnopq", "")}, 400),
        ({"input_file_id": "file-none"}, 404),
    ],
)
def test_a_wrong_field_is_refused_by_name(ann, change, status):
    body = {"input_file_id": ann.upload(saying(1)), "endpoint": CHAT, "completion_window": "24h"}
    response = ann.send("POST", "/v1/batches", json=body | change)
    assert (response.status_code, [response.json()["error"]["param"]]) == (status, list(change))


def test_cancelling_keeps_what_is_done(ann):
    id = ann.start([line("endless", ENDLESS, COMPLETIONS), *saying(5)])
    ann.done(id, 5)
    assert ann.send("DELETE", f"/v1/batches/{id}").status_code == 400
    batch = ann.cancel(id)
    output, [error] = ann.results(batch)
    assert (batch["status"], batch["request_counts"]) == ("cancelled", {"total": 6, "completed": 5, "failed": 1})
    assert list(map(text_of, output)) == [f"line-{number}" for number in range(5)]
    assert (error["custom_id"], error["response"], error["error"]["code"]) == ("endless", None, "batch_cancelled")
    wait_for(lambda: not ann.json("GET", "/requests")["running"])


def test_a_batch_waits_for_interactive_requests_and_outlives_its_input_file(ann):
    with ann.busy():
        id = ann.start(saying(3))
        ann.json("DELETE", f"/v1/files/{ann.batch(id)['input_file_id']}")
        wait_for(lambda: len(ann.json("GET", "/requests")["queued"]) == 3)
        assert ann.batch(id)["request_counts"]["completed"] == 0
    check_all_answered(ann, id, 3)


def test_a_quota_slows_a_batch_and_leaves_the_key_tokens_for_other_requests(server):
    poor = User(server, "poor")
    # Half of the quota is 15,000 tokens, and it comes back at 500 a second.
    lines = [line(str(seed), {"prompt": letters(seed, 1100), "max_tokens": 1}, COMPLETIONS) for seed in range(200)]
    id = poor.start(lines)
    held = poor.until(id, lambda batch: batch["waiting"])
    assert "tokens per minute" in held["waiting"]
    response = poor.send("POST", "/completion", json={"prompt": "a", "n_predict": 1})
    assert int(response.headers["x-ratelimit-remaining-tokens"]) > 10_000
    assert poor.done(id, held["request_counts"]["completed"] + 1)["request_counts"]["failed"] == 0
    poor.cancel(id)


def test_a_batch_leaves_its_key_a_part_of_the_days_quota(server):
    daily = User(server, "daily")
    lines = [line(str(seed), {"prompt": letters(seed, 500), "max_tokens": 1}, COMPLETIONS) for seed in range(30)]
    id = daily.start(lines)
    assert "tokens per day" in daily.until(id, lambda batch: batch["waiting"])["waiting"]
    daily.json("POST", "/completion", json={"prompt": "a", "n_predict": 1})
    assert daily.cancel(id)["request_counts"]["completed"] == 16


def test_only_its_key_can_read_a_batch_and_an_admin_can_list_and_cancel_it(server, ann):
    bob, root = User(server, "bob"), User(server, "root")
    id = ann.start([line("endless", ENDLESS, COMPLETIONS), *saying(2)])
    input_file = ann.done(id, 2)["input_file_id"]
    for other in (bob, root):
        for method, route in (("GET", ""), ("POST", "/cancel"), ("DELETE", "")):
            assert other.send(method, f"/v1/batches/{id}{route}").status_code == 404
        assert other.json("GET", "/v1/batches")["data"] == []
        assert (
            other.send("POST", "/v1/batches", json={"input_file_id": input_file, "endpoint": CHAT}).status_code == 404
        )
    assert bob.json("GET", "/batches")["data"] == []
    assert bob.send("POST", f"/batches/{id}/cancel").status_code == 404
    [row] = [row for row in root.json("GET", "/batches")["data"] if row["id"] == id]
    assert (row["key"], row["status"], row["total"], row["completed"]) == ("ann", "in_progress", 3, 2)
    assert root.json("POST", f"/batches/{id}/cancel")["status"] == "cancelling"
    assert ann.ended(id)["status"] == "cancelled"


def test_a_deleted_batch_leaves_none_of_its_text_in_the_data_folder(server, ann):
    secret = letters(9999, 30)
    batch = ann.ended(ann.start([line(secret, chat(secret))], metadata={"note": secret}))
    ann.json("DELETE", f"/v1/files/{batch['input_file_id']}")
    ann.json("DELETE", f"/v1/batches/{batch['id']}")
    files = [path for path in (server.log_path.parent / "data").rglob("*") if path.is_file()]
    assert any(path.name == "batches.sqlite" for path in files)
    assert not [path for path in files if secret.encode() in path.read_bytes()]


@pytest.mark.slow
def test_expiry_keeps_what_is_done(ann):
    batch = ann.ended(ann.start([line("endless", ENDLESS, COMPLETIONS), *saying(2)], completion_window="5s"))
    output, [error] = ann.results(batch)
    assert (batch["status"], len(output), error["error"]["code"]) == ("expired", 2, "batch_expired")
    assert batch["expires_at"] <= batch["expired_at"] <= time.time()


@pytest.mark.slow
def test_embeddings_are_those_of_the_route(serve, echo_model):
    user = User(serve("-m", echo_model, "--embeddings", "--pooling", "mean", "-c", 512))
    bodies = [{"input": "abc"}, {"input": ["xy", "z"], "encoding_format": "base64", "dimensions": 8}]
    lines = [line(str(number), body, "/v1/embeddings") for number, body in enumerate([*bodies, {}])]
    batch = user.ended(user.start(lines, "/v1/embeddings"))
    output, [error] = user.results(batch)
    direct = [user.json("POST", "/v1/embeddings", json=body) for body in bodies]
    assert output[0]["response"]["body"]["data"][0]["embedding"] == pytest.approx(
        direct[0]["data"][0]["embedding"], abs=1e-3
    )
    assert [len(entry["embedding"]) for entry in output[1]["response"]["body"]["data"]] == [44, 44]
    assert (batch["usage"]["input_tokens"], error["error"]["param"]) == (6, "input")


@pytest.mark.slow
@pytest.mark.parametrize(("architecture", "slots", "ram"), [("llama", 4, 0), ("gemma3", 4, 16), ("lfm2", 1, 2)])
def test_each_document_is_evaluated_once_though_the_cache_holds_only_a_few(
    serve, echo_models, architecture, slots, ram
):
    """A window or a recurrent state needs RAM for its checkpoints."""
    user = User(serve("-m", echo_models[architecture], "-np", slots, "-c", 6144, "--cache-ram", ram))
    prompts = [letters(document, 1200) + letters(-question - 1, 20) for document in range(20) for question in range(5)]
    random.Random(0).shuffle(prompts)
    lines = [line(str(n), {"prompt": prompt, "max_tokens": 100}, COMPLETIONS) for n, prompt in enumerate(prompts)]
    batch = user.ended(user.start(lines))
    output, _ = user.results(batch)
    texts = [result["response"]["body"]["choices"][0]["text"] for result in output]
    assert texts == [recital(prompt, 100) for prompt in prompts]
    evaluated = batch["usage"]["input_tokens"] - batch["usage"]["input_tokens_details"]["cached_tokens"]
    # The very first line starts before a second has come, so a window or a state has no checkpoint where they part.
    assert evaluated <= 21 * 1200 + 100 * 20


def test_a_batch_larger_than_the_pool_leaves_a_conversation_its_cache(ann):
    turn = {"prompt": letters(7, 2000), "n_predict": 4}
    ann.json("POST", "/completion", json=turn)
    lines = [line(str(seed), {"prompt": letters(seed, 1500), "max_tokens": 2}, COMPLETIONS) for seed in range(10, 22)]
    output, _ = ann.run(lines)
    assert len(output) == 12
    assert ann.json("POST", "/completion", json=turn)["timings"]["prompt_n"] == 1
