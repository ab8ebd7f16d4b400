"""Work whose cost a client chooses has a budget, ends with its client, and holds up nobody."""

import contextlib
import json
import pickle
import sys

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actors.protocol import Submit
from runtime.llama.vocabulary import Vocabulary
from runtime.request.params import SamplingParams
from runtime.request.prompts import RawPrompt, Request
from runtime.request.tasks import Prepare
from tests.reliability import costly, wire
from tests.reliability.dialects import CHAT, NATIVE, endless, error_of
from tests.reliability.saboteur import has_ended, restarts
from tests.support.jobs import ENGINE, toolkit
from tests.support.server import PATIENCE, serving, wait_for
from tests.support.variants import quick_only

linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits a process's memory")
FLAGS = ("-np", 4, "-c", 16384)
BUDGET = 0.5
# A message can make this template spin or grow. It leaves the tools out, which at a byte to a token would never fit.
STUCK = (
    "{% set text = messages[-1].content %}"
    "{% if 'spin' in text %}{{ 9 ** (9 ** (8 + messages | length)) }}{% endif %}"
    "{% if 'grow' in text %}{{ (text * 10**8) | length }}{% endif %}"
    "{% for tool in tools %}{{ tool | tojson if 'probe' in tool.function.name }}{% endfor %}"
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' + m.content }}"
    "{% for call in m.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}"
    "{{ '<|im_end|>\\n' }}{% endfor %}{{ '<|im_start|>assistant\\n' if add_generation_prompt }}"
)


@pytest.fixture(scope="module", params=quick_only(["asyncio", "trio"], "asyncio"))
def loop(request):
    return request.param


@pytest.fixture(scope="module")
def strict(tmp_path_factory, echo_model):
    limits = "--grammar-timeout", BUDGET, "--template-timeout", BUDGET, "--max-work-memory", "200M"
    with serving(tmp_path_factory.mktemp("strict"), "-m", echo_model, *FLAGS, *limits, "--chat-template", STUCK) as s:
        yield s
        assert restarts(s) == 0


@pytest.fixture(scope="module")
def patient(tmp_path_factory, echo_model, loop):
    """Its budgets outlast any test, so only stopping the work ends it."""
    flags = "--grammar-timeout", 1000, "--template-timeout", 1000, "--chat-template", STUCK, "--loop", loop
    with serving(tmp_path_factory.mktemp("patient"), "-m", echo_model, *FLAGS, *flags) as server:
        yield server


def cpu_seconds(workers):
    spent = []
    for worker in workers:
        with contextlib.suppress(psutil.NoSuchProcess):
            spent.append(sum(worker.cpu_times()[:2]))
    return spent


def busy_workers(server):
    found = []
    for worker in server.workers():
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [worker] * (worker.status() == psutil.STATUS_RUNNING)
    return found


def outcome(server, fields):
    response = server.http.post(CHAT.path, json=CHAT.asking("bbba", max_tokens=8) | fields)
    assert response.status_code in (200, 400), response.text
    return response.json().get("error", {}).get("message", "")


@pytest.mark.parametrize("kind", [*costly.KINDS, costly.late_repetition], ids=lambda kind: kind.__name__)
def test_a_costly_grammar_is_answered_or_refused_with_its_flag(strict, kind):
    message = outcome(strict, kind())
    assert not message or any(word in message for word in ("--grammar-timeout", "--max-work-memory", "not compile"))
    assert CHAT.say(strict, "still here") == "still here"


@pytest.mark.parametrize(
    ("word", "flag"), [("spin", "--template-timeout"), pytest.param("grow", "--max-work-memory", marks=linux)]
)
def test_a_template_past_its_budget_is_refused_with_its_flag(strict, word, flag):
    for path in (CHAT.path, "/apply-template", "/v1/messages/count_tokens"):
        response = strict.http.post(path, json=CHAT.body(word))
        assert (response.status_code, flag in response.text) == (400, True)


def larger_schemas(inner):
    counts, combiners = st.integers(1, 40), st.sampled_from(["allOf", "anyOf", "oneOf", "prefixItems"])
    return st.one_of(
        st.builds(lambda keyword, parts, n: {keyword: parts * n}, combiners, st.lists(inner, min_size=1), counts),
        st.builds(
            lambda keyword, value, n: {"type": "object", keyword: {f"k{key}.*": value for key in range(n)}},
            st.sampled_from(["properties", "patternProperties"]),
            inner,
            counts,
        ),
        st.builds(lambda items: {"type": "array", "items": items, "minItems": 10**6}, inner),
    )


def larger_rules(inner):
    repeats, counts = st.sampled_from(["?", "*", "+", "{99999}", "{0,9999}"]), st.sampled_from([1, 9, 99])
    return st.one_of(
        st.builds("({}){}".format, inner, repeats),
        st.builds(lambda a, b, sign, n: f"({sign.join([a, b] * n)})", inner, inner, st.sampled_from(" |"), counts),
    )


patterns = st.lists(st.sampled_from(["(a|b)*a", ".{20}", ".{9999}", r"\w+", "a1", "(a*)*"]), min_size=1).map("".join)
leaves = st.sampled_from(
    [{"$ref": "#"}, {"type": "number", "multipleOf": 0.0007}, {"type": "string", "maxLength": 10**9}]
)
schemas = st.recursive(leaves | patterns.map(lambda p: {"type": "string", "pattern": p}), larger_schemas, max_leaves=4)
rules = st.recursive(st.sampled_from(['"a"', "[ab]", "root", ".", '""']), larger_rules, max_leaves=4)


@settings(max_examples=60)
@given(schemas.map(lambda s: {"json_schema": s}) | rules.map(lambda r: {"grammar": f'root ::= {r} | "b"'}))
def test_no_random_schema_or_grammar_outlasts_its_budget(strict, fields):
    if len(json.dumps(fields)) > 1 << 20:
        return
    [fork_server] = strict.fork_servers()

    def spent():
        wait_for(lambda: not busy_workers(strict), "the workers to rest")
        return sum(fork_server.cpu_times()[2:4]) + sum(cpu_seconds(strict.workers()))

    before = spent()
    outcome(strict, fields)
    # Preparing, compiling in two processes, and a mask for each of eight tokens have a budget each.
    assert spent() - before < 11 * BUDGET + 1


def test_as_many_real_tools_as_a_model_is_offered_pass_in_a_third_of_the_budgets(serve, echo_model):
    limits = "--grammar-timeout", 3.3, "--template-timeout", 3.3, "--max-work-memory", "340M"
    server = serve("-m", echo_model, "-c", 4096, *limits, "--chat-template", STUCK, "--tool-syntax", "hermes")
    call = '<tool_call>\n{"name": "server_tool_127", "arguments": {"page": 7}}\n</tool_call>'
    for choice in ("auto", "required"):
        reply = server.post(CHAT.path, **CHAT.asking(call), **costly.mcp_tools(128), tool_choice=choice)
        assert reply["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"] == '{"page": 7}'


@pytest.mark.parametrize(
    "body", [CHAT.body("spin"), CHAT.body("Hi") | costly.repetition()], ids=["template", "grammar"]
)
def test_costly_requests_hold_up_nobody_and_end_with_their_clients(patient, body):
    with patient.stream(NATIVE.path, **endless(NATIVE)) as stream, contextlib.ExitStack() as clients:
        for _ in range(12):
            clients.enter_context(wire.connect(patient.port)).sendall(wire.post(CHAT.path, body))
        wait_for(lambda: busy_workers(patient), "the work to begin")
        assert CHAT.say(patient, "plain") == "plain"
        assert CHAT.say(patient, "true", json_schema={"type": "boolean"}) == "true"
        assert len([next(stream) for _ in range(100)]) == 100
    wait_for(lambda: not busy_workers(patient), "the work to end")


def test_a_slow_mask_holds_up_only_its_own_reply_and_ends_with_its_client(patient):
    with patient.stream(NATIVE.path, **NATIVE.asking("bcba", **costly.late_repetition())) as events:
        assert next(events)["content"] + next(events)["content"] == "bc"
        assert CHAT.say(patient, "true", json_schema={"type": "boolean"}) == "true"
        assert busy_workers(patient)
    wait_for(lambda: not busy_workers(patient), "the work to end")


def test_a_mask_past_its_budget_ends_the_stream_with_its_flag(strict):
    events = NATIVE.stream(strict, "bcba", **costly.late_repetition())
    assert NATIVE.text(events) == "bc"
    assert any(flag in error_of(events[-1])["message"] for flag in ("--grammar-timeout", "--max-work-memory"))


def test_sigterm_does_not_wait_for_a_worker(serve, echo_model):
    patience = "--template-timeout", 1000, "--drain-timeout", 1000
    server = serve("-m", echo_model, *FLAGS, *patience, "--chat-template", STUCK)
    with wire.connect(server.port) as client:
        client.sendall(wire.post(CHAT.path, CHAT.body("spin")))
        workers = wait_for(lambda: busy_workers(server), "the work to begin")
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0
        assert b" 503 " in client.recv(100)
    wait_for(lambda: all(map(has_ended, workers)))


def test_a_fork_server_or_worker_that_is_killed_is_replaced(strict):
    for victims in (strict.workers, strict.fork_servers):
        assert CHAT.say(strict, "true", json_schema={"type": "boolean"}) == "true"
        processes = [*victims(), *strict.workers()]
        for process in victims():
            process.kill()
        wait_for(lambda processes=processes: all(map(has_ended, processes)))
    assert CHAT.say(strict, "true", json_schema={"type": "boolean"}) == "true"


def test_choices_and_prompts_cross_the_pipe_with_one_copy_of_what_they_share(echo_model):
    worker = toolkit(Vocabulary.load(echo_model))

    def size(prompts, **params):
        request = Request(prompts=tuple(RawPrompt((text,)) for text in prompts), params=SamplingParams(**params))
        jobs = pickle.loads(pickle.dumps(worker.run(Prepare(request, "", ENGINE))))
        return len(pickle.dumps(Submit(tuple(enumerate(jobs)))))

    assert size(["a" * 8000], n_cmpl=128) < 2 * size(["a" * 8000])
    stop = tuple(f"{n:1000}" for n in range(256))
    prompts = [str(number) for number in range(1000)]
    assert size(prompts, stop=stop) - size(prompts) < 2 * sum(map(len, stop))


@linux
def test_a_prompt_far_past_the_context_is_refused_for_a_small_multiple_of_its_size(strict):
    for dialect in (CHAT, NATIVE):
        refused = strict.http.post(dialect.path, json=dialect.body("some words " * 300_000)).json()["error"]
        assert refused["n_prompt_tokens"] == pytest.approx(3_300_000, rel=0.01)


def test_a_body_of_countless_empty_objects_is_refused_and_brackets_in_text_are_not(strict):
    refused = strict.http.post("/tokenize", content=b'{"x": [' + b"{}," * 1_000_000 + b"{}]}")
    assert (refused.status_code, "--max-json-containers" in refused.text) == (400, True)
    assert strict.post("/tokenize", content="a", x='\\"{[' * 600_000) == {"tokens": [97]}
