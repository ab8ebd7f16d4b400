import json

import anthropic
import pytest
from anthropic.types.message_create_params import MessageCreateParamsNonStreaming
from anthropic.types.messages.batch_create_params import Request

from tests.batches.support import chat
from tests.support.server import wait_for

ROUTE = "/v1/messages/batches"


@pytest.fixture
def client(server):
    options = {"http_client": anthropic.DefaultHttpxClient(trust_env=False), "_strict_response_validation": True}
    with anthropic.Anthropic(base_url=server.url, api_key="secret-of-ann", **options) as client:
        yield client


def request(script, **fields):
    return Request(custom_id=script, params=MessageCreateParamsNonStreaming(**chat(script, max_tokens=1024) | fields))


def ended(batches, id):
    return wait_for(lambda: (batch := batches.retrieve(id)).processing_status == "ended" and batch, every=0.05)


@pytest.mark.parametrize("beta", [False, True])
def test_the_steps_of_anthropics_guide(client, beta):
    batches = client.beta.messages.batches if beta else client.messages.batches
    batch = batches.create(requests=[request("my-first"), request("wrong", messages="hi"), request("my-second")])
    assert (batch.processing_status, batch.request_counts.processing, batch.results_url) == ("in_progress", 3, None)
    counts = ended(batches, batch.id).request_counts.to_dict()
    assert counts == {"processing": 0, "succeeded": 2, "errored": 1, "canceled": 0, "expired": 0}

    first, wrong, second = batches.results(batch.id)
    for each in (first, second):
        assert each.result.message.content[0].text == each.custom_id
        assert each.result.message.usage.service_tier == "batch"
    error = wrong.result.error.error
    assert (wrong.custom_id, wrong.result.type, error.type) == ("wrong", "errored", "invalid_request_error")
    assert error.message.startswith("Request 2: `messages`")

    assert batches.delete(batch.id).id == batch.id
    with pytest.raises(anthropic.NotFoundError):
        batches.retrieve(batch.id)


def test_cancelled_requests_say_so_and_lists_page_both_ways(client, ann):
    batches = client.messages.batches
    with ann.busy():
        ids = [batches.create(requests=[request("a"), request("b")]).id for _ in range(3)]
        assert ann.send("GET", f"{ROUTE}/{ids[0]}/results").status_code == 400
        assert ann.send("GET", f"/v1/batches/{ids[0]}").status_code == 404
        assert [batches.cancel(id).processing_status for id in ids] == ["canceling"] * 3
        assert [ended(batches, id).request_counts.canceled for id in ids] == [2] * 3
    results = [(each.custom_id, each.result.type) for each in batches.results(ids[0])]
    assert results == [("a", "canceled"), ("b", "canceled")]
    assert [batch.id for batch in batches.list(limit=2)][:3] == ids[::-1]
    assert [batch.id for batch in batches.list(limit=1, before_id=ids[0])] == ids[1:]


def test_a_body_may_be_larger_than_a_request(client, ann):
    """Each line is over the context, so that it costs the engine nothing."""
    requests = [request(f"r{n}", system="s" * 300_000) for n in range(4)]
    batch = ann.json("POST", ROUTE, content=json.dumps({"requests": requests}, indent=2))
    assert ended(client.messages.batches, batch["id"]).request_counts.errored == 4
    assert "prompt is too long" in next(client.messages.batches.results(batch["id"])).result.error.error.message


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"requests": [request("a"), request("a")]}, "Request 2: `custom_id` must be unique"),
        ({"requests": [request("a"), {"params": {}}]}, "Request 2: Missing the required field `custom_id`"),
        ({"requests": [request("a"), "b"]}, "list of objects"),
        ({"requests": []}, "no requests"),
        ({"request": [request("a")]}, "list of objects"),
        ([request("a")], "must be a JSON object"),
        (json.dumps({"requests": [request("a")]})[:-30], "not valid JSON"),
        ('{"requests": [{"custom_id": "a" "params": {}}]}', "Request 1: The line is not valid JSON"),
    ],
    ids=range(8),
)
def test_a_body_whose_results_could_not_be_told_apart_is_refused_and_leaves_nothing(server, ann, body, cause):
    folder = server.log_path.parent / "data" / "batches"
    before = set(folder.glob("*"))
    response = ann.send("POST", ROUTE, content=body if isinstance(body, str) else json.dumps(body))
    assert response.status_code == 400
    assert cause in response.json()["error"]["message"]
    wait_for(lambda: set(folder.glob("*")) <= before)
