"""A background response that begins by compacting its history goes on in the next server, wherever it was stopped."""

import signal

import pytest

from tests.reliability.saboteur import Saboteur
from tests.responses.test_compaction import AUTOMATIC, SUMMARY, scripted_template, work
from tests.restarts.service import Service, read_on, text_of
from tests.restarts.test_restarts import NO_DRAFTS, assert_one_response, begin, expected, read_more, rows
from tests.support.recital import letters
from tests.support.server import wait_for
from tests.support.variants import quick_only

QUESTION = letters(1, 1100)
LAST_TURN = [{"role": "user", "content": QUESTION}]
TOKENS = 8000  # enough that the answer is still running when its server is stopped


def kill_within_summary(service, folder, items, **fields):
    """Return the response's id, and the events that its client has read."""
    saboteur = Saboteur(folder)
    service.start(env=saboteur.env)
    conversation = service.gpt.conversations.create(items=work(3)).id
    [engine] = service.servers[-1].engines()
    saboteur.order("freeze-after", b"is called")
    id = begin(service, items, TOKENS, conversation=conversation, **fields)
    events = []
    read_on(service, id, events, lambda: events[-1].type == "response.compaction.compacting")
    wait_for(lambda: engine.status() == "stopped")
    service.stop(signal.SIGKILL)
    engine.kill()
    return id, events


def assert_compacted(service, response):
    assert not rows(service, "SELECT 1 FROM jobs")
    body = {"input": "Next.", "conversation": response.conversation.id, "max_output_tokens": 1, "verbose": True}
    prompt = service.http.post("/v1/responses", json=body).json()["__verbose"]["prompt"]
    assert (SUMMARY in prompt, "reeds" in prompt) == (True, False)


@pytest.mark.parametrize("how", quick_only([signal.SIGTERM, signal.SIGKILL], signal.SIGTERM))
def test_a_summary_is_written_anew_and_the_answer_after_it_goes_on(tmp_path, echo_model, how):
    with Service(tmp_path, echo_model, *NO_DRAFTS, "--chat-template-file", scripted_template(tmp_path)) as service:
        id, events = kill_within_summary(service, tmp_path, LAST_TURN, context_management=AUTOMATIC)
        service.start()
        read_more(service, id, events)
        service.restart(how)
        assert_one_response(service, id, read_on(service, id, events))
        assert "goes on" in service.servers[-1].log()
        response = events[-1].response
        assert [item.type for item in response.output] == ["compaction", "message"]
        assert [event.item for event in events if event.type == "response.output_item.done"] == response.output
        assert text_of(events) == expected(QUESTION, TOKENS)
        assert TOKENS + len(SUMMARY) < response.usage.output_tokens < TOKENS + 3 * len(SUMMARY)
        assert_compacted(service, response)


@pytest.mark.slow
def test_a_compaction_that_was_asked_for_goes_on(tmp_path, echo_model):
    with Service(tmp_path, echo_model, *NO_DRAFTS, "--chat-template-file", scripted_template(tmp_path)) as service:
        id, events = kill_within_summary(service, tmp_path, [{"type": "compaction_trigger"}])
        service.start()
        assert_one_response(service, id, read_on(service, id, events))
        response = events[-1].response
        assert (response.status, [item.type for item in response.output]) == ("completed", ["compaction"])
        assert_compacted(service, response)
