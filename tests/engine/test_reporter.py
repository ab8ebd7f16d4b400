"""Tokens that were generated early leave in their order, each step on its own, and delay no reply's end."""

import queue

import pytest

from actors.engine.reporter import Reporter
from runtime.scheduling.state import CPU
from runtime.status import Snapshot
from tests.engine.test_speculation import SLOW
from tests.support.echo import DISTANCE
from tests.support.recital import letters, metric, recital, recite


@pytest.fixture
def sent():
    return queue.SimpleQueue()


@pytest.fixture
def reporter(sent):
    """Two jobs have each made a token in its turn, and two early."""
    reporter = Reporter(lambda update: sent.put(update.events), Snapshot)
    reporter.flush()
    sent.get()
    for step in "abc":
        for job in (1, 2):
            reporter.add(job, [step], urgent=False)
        if step != "c":
            reporter.hold()
    return reporter


def test_held_steps_are_sent_one_by_one_during_the_work(reporter, sent):
    with reporter.pacing(0.003, 1):
        assert [sent.get(timeout=60) for _ in "abc"] == [{1: [step], 2: [step]} for step in "abc"]
    assert reporter.ahead == 0


def test_work_that_ends_sooner_than_expected_holds_nothing_up(reporter, sent):
    with reporter.pacing(3600, 3600):
        pass
    reporter.flush()
    assert [sent.get(), sent.get()] == [{1: ["a"], 2: ["a"]}, {1: ["b", "c"], 2: ["b", "c"]}]


def test_a_held_step_does_not_wait_for_further_early_decodes_once_it_is_due(reporter, sent):
    reporter.release_due(1, gap=3600)
    reporter.flush()
    reporter.release_due(3601, gap=3600)
    reporter.before_work(0)
    assert [sent.get_nowait(), sent.get_nowait()] == [{1: ["a"], 2: ["a"]}, {1: ["b"], 2: ["b"]}]
    assert reporter.ahead == 2


def test_a_reply_that_ends_early_is_sent_whole_at_once(reporter, sent):
    reporter.add(1, ["end"], urgent=True)
    reporter.before_work(0)
    assert sent.get_nowait() == {1: ["a", "b", "c", "end"], 2: ["a"]}


def test_a_reader_gets_every_token_while_a_prompts_chunks_are_joined(serve, echo_model):
    flags = ("-c", 16384, "--pause-target", 6, "--spec-type", "none", "--metrics")
    server, prompt, count = serve("-m", echo_model, *flags, env=SLOW), letters("reader", DISTANCE), 600
    with server.stream("/completion", prompt=prompt, n_predict=count) as events:
        first = next(events)
        recite(server, letters("newcomer", 100 * CPU.tile), 1)
        assert "".join(event["content"] for event in (first, *events)) == recital(prompt, count)
    assert metric(server, "llamacpp:n_decode_total") - count < 60
