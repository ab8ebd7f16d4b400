"""Restarts on a socket that outlives the server, with background responses that go on in the next one."""

import contextlib
import signal
import sqlite3
import threading
import zlib

import httpx
import openai
import pytest

from tests.reliability.saboteur import Saboteur, background
from tests.responses.conftest import ENDLESS, say
from tests.responses.test_failures import full_disk
from tests.restarts.service import KEYS, Service, read_on, text_of
from tests.support import echo, projector
from tests.support.recital import letters, recital
from tests.support.server import wait_for
from tests.support.showing import picture, write_pair

# The model then says anything, so a token that was sampled twice would show.
RANDOM = {"temperature": 1000, "top_k": 0, "top_p": 1, "min_p": 0, "ignore_eos": True}
NO_DRAFTS = "--spec-type", "none"


def begin(service, prompt, tokens, **extra):
    return service.gpt.responses.create(input=prompt, background=True, max_output_tokens=tokens, extra_body=extra).id


def ended(service, id):
    return wait_for(lambda: (found := service.gpt.responses.retrieve(id)).status != "in_progress" and found, every=0.1)


def expected(prompt, tokens):
    """What the model recites after a user's message. Special tokens are recited as dots."""
    return recital(f"{prompt}.\n.assistant\n", tokens)


def assert_one_response(service, id, events):
    """The events that a client got from several servers are those of one undisturbed response."""
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert events == read_on(service, id, [])
    final = events[-1].response
    assert [event.type for event in events].count("response.created") == 1
    assert [item.id for item in final.output] == [e.item.id for e in events if e.type == "response.output_item.added"]
    assert {event.item_id for event in events if hasattr(event, "item_id")} == {item.id for item in final.output}
    assert (final.id, final.output_text) == (id, text_of(events))


def read_more(service, id, events, count=50):
    wanted = len(events) + count
    read_on(service, id, events, lambda: len(events) >= wanted)


def rows(service, query):
    with contextlib.closing(sqlite3.connect(service.folder / "data/responses.sqlite")) as database:
        return database.execute(query).fetchall()


def saved_events(service):
    return sum(zlib.decompress(data).count(b"\n\n") for (data,) in rows(service, "SELECT data FROM chunks"))


def test_responses_go_on_after_a_stop_and_a_kill(tmp_path, echo_model):
    with Service(tmp_path, echo_model, *NO_DRAFTS, "-np", 1) as service:
        service.start()
        first = service.gpt.responses.create(input=say("Before."))
        running = begin(service, ENDLESS, 100_000, **RANDOM)
        hosted = {"type": "mcp", "server_label": "x", "authorization": "hunter2"}
        queued = begin(service, say("Zwölf."), 100, previous_response_id=first.id, tools=[hosted])
        events = []
        read_more(service, running, events)
        service.stop()
        stored = [zlib.decompress(data) for (data,) in rows(service, "SELECT data FROM jobs")]
        assert [b"hunter2" in job for job in stored] == [False, False]
        saved = saved_events(service)

        # This request is sent while no server runs. Neither a spent quota nor a new default touches what has begun.
        waiting = background(service.client("bob").post, "/tokenize", json={"content": "Hi"})
        service.config.write_text(KEYS + "[key-defaults]\ntokens-per-day = 1\n")
        service.start("--temp", 0, "-n", 5)
        assert waiting.result().json() == {"tokens": list(b"Hi")}
        read_on(service, running, events, lambda: len(events) > saved + 50)
        service.stop(signal.SIGKILL)
        saved = saved_events(service)
        service.start()
        read_on(service, running, events, lambda: len(events) > saved + 50)
        service.gpt.responses.cancel(running)
        assert_one_response(service, running, read_on(service, running, events))
        second = ended(service, queued)
        assert (second.output_text, second.previous_response_id) == ("Zwölf.", first.id)
        usage = service.http.get("/usage").json()["total"]
        recent = service.http.get("/requests").json()["recent"]
        generated = first.usage.output_tokens + sum(request["generated_tokens"] for request in recent)
        assert (usage["requests"], usage["generated_tokens"]) == (3, generated)
        with pytest.raises(openai.RateLimitError, match="1 tokens per day"):
            service.gpt.responses.create(input="Hi")
        assert not rows(service, "SELECT 1 FROM jobs UNION ALL SELECT 1 FROM job_tokens")


@pytest.mark.slow
def test_a_deleted_response_leaves_nothing_of_its_job_on_disk(tmp_path, echo_model):
    def files_with(data):
        return [path for path in (tmp_path / "data").iterdir() if path.is_file() and data in path.read_bytes()]

    with Service(tmp_path, echo_model, *NO_DRAFTS) as service:
        service.start()
        id = begin(service, ENDLESS, 100_000, **RANDOM)
        read_more(service, id, [])
        service.restart(signal.SIGKILL)
        [(piece,)] = rows(service, "SELECT substr(data, 20, 40) FROM jobs")
        assert files_with(piece)
        service.gpt.responses.delete(id)
        assert not files_with(piece)


@pytest.mark.slow
def test_a_response_that_cannot_go_on_fails_and_says_why(tmp_path, echo_models):
    with Service(tmp_path, echo_models["llama"], *NO_DRAFTS) as service:
        service.start()
        id = begin(service, ENDLESS, 100_000)
        events = []
        read_more(service, id, events)
        bobs = service.client("bob").post("/v1/responses", json={"input": ENDLESS, "background": True}).json()["id"]
        service.stop()

        service.config.write_text(KEYS.partition("[keys.bob]")[0])
        service.start(model=echo_models["gemma3"])
        failed = read_on(service, id, events)[-1].response
        assert failed.error.message == "The server restarted, and the response cannot go on: its model has changed"
        assert (failed.status, failed.output_text) == ("failed", text_of(events))
        assert service.gpt.responses.retrieve(id) == failed
        service.config.write_text(KEYS)
        wait_for(lambda: not rows(service, "SELECT 1 FROM jobs"))
        service.restart()
        assert "revoked" in service.client("bob").get(f"/v1/responses/{bobs}").json()["error"]["message"]


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_call_that_a_restart_cuts_in_two_is_one_call(tmp_path, echo_model, how):
    arguments = f'{{"text": "{letters(1, 300)}é!{letters(2, 300)}"}}'
    script = f'<think>\nHm.\n</think>\n\nSo.\n<tool_call>\n{{"name": "write", "arguments": {arguments}}}\n</tool_call>'
    schema = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
    tool = {"type": "function", "name": "write", "strict": True, "parameters": schema | {"additionalProperties": False}}
    saboteur = Saboteur(tmp_path)
    with Service(tmp_path, echo_model, *NO_DRAFTS) as service:
        service.start(env=saboteur.env)
        service.http.get("/health")
        (engine,) = service.servers[-1].engines()
        saboteur.order("freeze-after", b"!")
        id = begin(service, echo.cue(script), 2000, tools=[tool])
        events = []
        read_on(service, id, events, lambda: events[-1].type == "response.function_call_arguments.delta")
        wait_for(lambda: engine.status() == "stopped")
        service.servers[-1].process.send_signal(how)
        wait_for(lambda: how == signal.SIGKILL or "goes on with it" in service.servers[-1].log())
        engine.resume()
        service.servers[-1].process.wait()
        service.start()
        assert_one_response(service, id, read_on(service, id, events))
        thought, message, call = events[-1].response.output
        assert (thought.content[0].text.strip(), message.content[0].text.strip()) == ("Hm.", "So.")
        streamed = "".join(event.delta for event in events if event.type == "response.function_call_arguments.delta")
        assert call.arguments == streamed == arguments


@pytest.mark.slow
def test_a_turn_with_a_picture_and_logprobs_joins_its_conversation_once(tmp_path):
    _, model, *projector_flags = write_pair(tmp_path, "llama")
    shown, text = picture("llama", 1), letters(2, 900)
    content = [
        {"type": "input_text", "text": letters(3, 100)},
        {"type": "input_image", "image_url": projector.data_url(shown.file)},
        {"type": "input_text", "text": text},
    ]
    with Service(tmp_path, model, *projector_flags, *NO_DRAFTS, "-np", 1) as service:
        service.start()
        conversation = service.gpt.conversations.create(items=[{"role": "user", "content": "Before."}]).id
        asked = {"conversation": conversation, "include": ["message.output_text.logprobs"]}
        id = begin(service, [{"role": "user", "content": content}], 3000, **asked)
        events = []
        read_more(service, id, events)
        service.restart(signal.SIGKILL)
        assert_one_response(service, id, read_on(service, id, events))
        assert "goes on" in service.servers[-1].log()
        (part,) = events[-1].response.output[0].content
        assert part.text == expected(letters(3, 100) + shown.spelt + text, 3000)
        assert "".join(entry.token for entry in part.logprobs) == part.text
        items = service.gpt.conversations.items.list(conversation, order="asc").data
        assert [item.role for item in items] == ["user", "user", "assistant"]


@pytest.mark.slow
def test_a_response_outlasts_a_full_disk(tmp_path, echo_model):
    prompt = letters(1, 1100)
    with Service(tmp_path, echo_model, *NO_DRAFTS) as service:
        service.start()
        id = begin(service, prompt, 4000)
        events = []
        read_more(service, id, events)
        with full_disk(service.servers[-1]):
            wait_for(lambda: service.http.get("/requests").json()["recent"], every=0.1)
            wait_for(lambda: service.gpt.responses.create(input=say("Served.")).store is False)
            assert service.gpt.responses.retrieve(id).status == "in_progress"
        assert_one_response(service, id, read_on(service, id, events))
        assert text_of(events) == expected(prompt, 4000)


@pytest.mark.slow
def test_each_name_of_several_goes_on_with_its_own_model(tmp_path, echo_models):
    with Service(tmp_path, None, *NO_DRAFTS) as service:
        tables = {name: f"[models.{name}]\nmodel = '{path}'\n" for name, path in echo_models.items()}
        service.config.write_text(KEYS + "".join(tables.values()))
        service.start()
        kept, dropped = (begin(service, ENDLESS, 100_000, model=name) for name in ("llama", "gemma3"))
        service.stop()
        service.config.write_text(KEYS + tables["llama"] + tables["lfm2"])
        service.start()
        assert "gemma3" in ended(service, dropped).error.message
        wait_for(lambda: kept in service.servers[-1].log())
        assert [request["model"] for request in unfinished(service)] == ["llama"]


def unfinished(service):
    requests = service.http.get("/requests").json()
    return requests["running"] + requests["queued"]


@pytest.mark.slow
@pytest.mark.parametrize("loop", ["asyncio", "trio"])
def test_twenty_restarts_under_load_fail_nothing(tmp_path, echo_model, loop):
    """Every fourth is a kill, which cuts the requests that clients are waiting on, and no background response."""
    done, killing = threading.Event(), threading.Lock()
    kills = []

    def complete(service, seed):
        http, count = service.client("bob"), 0
        while not done.is_set():
            prompt, before = letters(f"{seed}/{count}", 1100), len(kills)
            try:
                reply = http.post("/completion", json={"prompt": prompt, "n_predict": 60})
            except httpx.TransportError:
                with killing:
                    assert len(kills) > before
                continue
            assert (reply.status_code, reply.json().get("content")) == (200, recital(prompt, 60)), reply.text
            count += 1
        return count

    with Service(tmp_path, echo_model, *NO_DRAFTS, "--loop", loop, "-np", 4) as service:
        service.start()
        clients = [background(complete, service, seed) for seed in range(2)]
        # This one is running at every restart.
        longest = begin(service, letters("longest", 1100), 100_000)
        long_reader = background(read_on, service, longest, [])
        readers = {}
        try:
            for restart in range(20):
                prompt = letters(restart, 1100)
                id = begin(service, prompt, 300)
                events = []
                read_more(service, id, events, 10)
                readers[id] = prompt, background(read_on, service, id, events)
                if restart % 4 == 3:
                    with killing:
                        service.stop(signal.SIGKILL)
                        kills.append(restart)
                else:
                    service.stop()
                service.start()
        finally:
            done.set()
        assert all(client.result() for client in clients)
        wait_for(lambda: longest in service.servers[-1].log())
        service.gpt.responses.cancel(longest)
        assert_one_response(service, longest, long_reader.result())
        text = text_of(long_reader.result())
        assert text == expected(letters("longest", 1100), len(text))
        for id, (prompt, reader) in readers.items():
            assert_one_response(service, id, reader.result())
            assert text_of(reader.result()) == expected(prompt, 300)
        taken_up = sum(server.log().count("a background response goes on") for server in service.servers)
        assert taken_up >= 20
