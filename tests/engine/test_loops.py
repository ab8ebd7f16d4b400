"""A reply that loops is ended, and so is one that passes the server's caps."""

import itertools
import random
from array import array
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runtime.generation.loops import LoopDetector
from runtime.generation.time_limit import TimeLimit
from runtime.request.params import RepetitionDetection
from tests.dialects.routes import CHAT, MESSAGES, NATIVE, RESPONSES, refusal
from tests.support.echo import DISTANCE
from tests.support.recital import latest, letters, metric, recital
from tests.support.server import ROOT, serving

BYTES = [bytes([byte]) for byte in range(256)]
# Its length divides the echo model's distance, so the model says it for ever.
SENTENCE = "I will now check this once more."
LOOP = SENTENCE * (DISTANCE // len(SENTENCE))
# The template's own tag becomes a part of this pattern.
THOUGHT = ("Wait, is that right? Hmm.<think>" * 32).removesuffix("<think>")
# It adds nothing to the last message, unless thinking is on.
TEMPLATE = (
    "{% for m in messages %}{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}"
    "{{ m.content }}{% endfor %}{% if add_generation_prompt and enable_thinking %}<think>{% endif %}"
)


def ends_after(text, rule=None, prompt=""):
    """The number of bytes after which a loop is noticed in this reply, or None."""
    detector = LoopDetector(rule, array("i", list(prompt.encode())).tobytes(), BYTES)
    return next((count for count, byte in enumerate(text.encode(), 1) if detector.accept(byte)), None)


@given(
    st.lists(st.tuples(st.text("ab", min_size=1, max_size=6), st.integers(1, 90)), max_size=8),
    st.integers(0, 4),
    st.integers(4, 12),
    st.integers(2, 80),
)
def test_a_requests_own_rule_ends_a_reply_at_the_very_token_that_meets_it(runs, shortest, longest, count):
    text = "".join(pattern * times for pattern, times in runs)

    def loops(reply):
        return any(reply.endswith(reply[-size:] * count) for size in range(max(shortest, 1), longest + 1))

    expected = next((end for end in range(1, len(text) + 1) if loops(text[:end])), None)
    assert ends_after(text, RepetitionDetection(longest, shortest, count)) == expected


@pytest.mark.parametrize(("size", "tokens"), [(1, 2048), (37, 2048), (300, 3000), (1000, 10_000)])
def test_the_usual_rule_wants_ten_repeats_and_2048_tokens(size, tokens):
    start = letters("start", 500) + "."
    assert ends_after(start + letters(size, size) * 4000) == len(start) + tokens


def test_equal_numbers_and_copies_of_the_prompt_may_go_on_for_longer():
    assert 16_384 <= ends_after("0, " * 10_000) < 16_384 + 256
    log = "warning: the disk is slow\n" * 400
    assert ends_after(log) == 2048
    assert ends_after(log, prompt=f"Copy this:\n{log}") is None
    assert ends_after(2 * log, prompt=f"Copy this:\n{log}") < len(log) + 256


def test_tables_code_logs_and_numbers_are_no_loops():
    rows = random.Random(0)
    texts = [
        "".join(f"| {row} | yes | yes | no | n/a |\n" for row in range(500)),
        "".join(f"12:{second // 60:02}:{second % 60:02} INFO health check passed\n" for second in range(500)),
        "".join(", ".join("1" if row == column else "0" for column in range(80)) + "\n" for row in range(80)),
        "".join(f"{rows.choice('01')}," for _ in range(8000)),
        *(Path(ROOT, name).read_text() for name in ("docs/flags.md", "constraints.txt", "tests/devices/paced.cpp")),
    ]
    assert [ends_after(text) for text in texts] == [None] * len(texts)


def test_the_time_for_which_a_reply_is_set_aside_does_not_count(monkeypatch):
    times = iter([0, 4, 1000, 1005, 1007])
    monkeypatch.setattr("runtime.generation.time_limit.time.perf_counter", lambda: next(times))
    limit = TimeLimit(10)
    before = [limit.is_over(), limit.is_over()]
    limit.pause()
    after = [limit.is_over() for _ in range(3)]
    monkeypatch.undo()
    assert (before, after) == ([False, False], [False, False, True])


@pytest.fixture(scope="module")
def server(tmp_path_factory, echo_model):
    flags = "-m", echo_model, "-c", 16384, "--chat-template", TEMPLATE, "--metrics", "--max-reply-tokens", 6000
    with serving(tmp_path_factory.mktemp("loops"), *flags) as server:
        yield server


@pytest.mark.device
def test_a_loop_ends_as_length_and_its_cause_is_on_record(server):
    reply = server.post("/completion", prompt=LOOP)
    assert (reply["content"], reply["stop_type"]) == (2 * LOOP, "limit")
    assert latest(server)["outcome"] == "loop"
    assert "finish=loop" in server.log()
    assert metric(server, r'slotwise_requests_total\{.*finish="loop".*\}') >= 1

    asked = {"chat_template_kwargs": {"enable_thinking": False}}
    messages = [{"role": "user", "content": LOOP}]
    assert server.post(CHAT.path, messages=messages, **asked)["choices"][0]["finish_reason"] == "length"
    assert server.post(MESSAGES.path, messages=messages, **asked)["stop_reason"] == "max_tokens"
    assert server.post(RESPONSES.path, input=LOOP, **asked)["incomplete_details"] == {"reason": "max_output_tokens"}
    assert (
        server.post("/api/chat", model="echo", messages=messages, think=False, stream=False)["done_reason"] == "length"
    )


@pytest.mark.device
@pytest.mark.parametrize("fields", [{}, {"reasoning_budget_tokens": 5000}, {"n_probs": 1}], ids=str)
def test_a_loop_in_reasoning_is_closed_and_an_answer_follows(server, fields):
    loops = metric(server, "slotwise_reasoning_loops_total")
    asked = {"messages": [{"role": "user", "content": THOUGHT}], "max_tokens": 2100, **fields}
    message = server.post(CHAT.path, **asked)["choices"][0]["message"]
    assert len(message["reasoning_content"]) == 2048
    assert message["content"] == recital(THOUGHT + "<think>", 52)[len("</think>") :].lstrip()
    assert (latest(server)["outcome"], latest(server)["reasoning_looped"]) == ("limit", True)
    assert "reasoning_looped=True" in server.log()
    assert metric(server, "slotwise_reasoning_loops_total") == loops + 1


@pytest.mark.slow
def test_each_choice_gets_an_answer_that_fits_its_grammar(server):
    reply = server.post(CHAT.path, messages=[{"role": "user", "content": THOUGHT}], n=2, grammar='root ::= "yes"')
    messages = [choice["message"] for choice in reply["choices"]]
    assert [(len(message["reasoning_content"]), message["content"]) for message in messages] == [(2048, "yes")] * 2


@pytest.mark.slow
@pytest.mark.restarts(1)
def test_a_crash_does_not_move_the_end_of_a_loop(server):
    with server.stream("/completion", prompt=LOOP, n_probs=1, grammar="root ::= [a-zA-Z. ]+") as stream:
        events = list(itertools.islice(stream, 20))
        server.engines()[0].kill()
        events += stream
    assert ("".join(event["content"] for event in events), latest(server)["outcome"]) == (2 * LOOP, "loop")


@pytest.mark.parametrize(
    ("fields", "tokens"),
    [
        ({"ignore_eos": True}, 2500),
        ({"repetition_detection": False}, 2500),
        ({"repetition_detection": {"max_pattern_size": 0}}, 2500),
        ({"repetition_detection": {"max_pattern_size": 31, "min_count": 3}}, 2500),
        ({"repetition_detection": {"max_pattern_size": 40, "min_pattern_size": 3, "min_count": 3}}, 96),
    ],
    ids=str,
)
def test_a_request_can_turn_detection_off_or_give_its_own_rule(server, fields, tokens):
    assert server.post("/completion", prompt=LOOP, n_predict=2500, **fields)["tokens_predicted"] == tokens


@pytest.mark.parametrize(
    "rule",
    ["no", {"max_pattern_size": 5}, {"max_pattern_size": 5000, "min_count": 2}, {"min_pattern_size": 2}, {"size": 2}],
    ids=str,
)
def test_a_bad_rule_is_refused(server, rule):
    assert "`repetition_detection` takes true, false, or" in refusal(NATIVE.send(server, repetition_detection=rule))


def test_no_request_gets_past_the_servers_cap_on_tokens(server):
    prompt = letters(0, DISTANCE)
    for asked in ({}, {"n_predict": 9000, "ignore_eos": True}):
        reply = server.post("/completion", prompt=prompt, **asked)
        assert (reply["content"], reply["stop_type"]) == (recital(prompt, 6000), "limit")
    assert server.post(RESPONSES.path, input=prompt, max_output_tokens=9000)["max_output_tokens"] == 6000


def test_the_operator_can_turn_detection_off_and_cap_the_time(serve, echo_model):
    flags = "--no-repetition-detection", "--max-reply-time", 0.3, "--context-shift"
    server = serve("-m", echo_model, "-c", 4096, *flags)
    reply = server.post("/v1/completions", prompt=LOOP)
    assert (reply["choices"][0]["finish_reason"], latest(server)["outcome"]) == ("length", "time_limit")
    assert server.get("/props")["default_generation_settings"]["params"]["repetition_detection"] is False
