"""A server that is killed or stopped, and a disk that is full, stuck or not writable."""

import contextlib
import resource
import shutil
import sqlite3
from pathlib import Path

import openai
import pytest

from api.store.database import Database
from runtime.settings.responses import ResponseSettings
from tests.responses.conftest import ENDLESS, keyed, say
from tests.responses.test_stored import idle, text_of, until_text
from tests.responses.test_streams import begin, lookup, resume
from tests.support.server import SLOTWISE, sse_events, wait_for


def test_what_was_acknowledged_survives_a_kill_and_only_background_responses_go_on(servers, folder, echo_model):
    server, gpt = servers["asyncio"]
    with keyed(folder, echo_model) as (victim, doomed):
        theirs = gpt.responses.create(input=ENDLESS, background=True)
        assert doomed.responses.retrieve(theirs.id).status == "in_progress"
        gpt.responses.cancel(theirs.id)

        done = doomed.responses.create(input=say("Kept."))
        with doomed.responses.create(input=ENDLESS, stream=True) as running:
            seen = until_text(running)
            id = seen[0].response.id
            with gpt.responses.retrieve(id, stream=True) as stream:
                until_text(stream)
            with begin(victim, "chat", ENDLESS):
                queued = doomed.responses.create(input=say("Taken up."), background=True)
                unwanted = doomed.responses.create(input=ENDLESS, background=True)
            victim.process.kill()
            victim.process.wait()

    assert gpt.responses.retrieve(done.id) == done
    failed = gpt.responses.retrieve(id)
    assert (failed.status, failed.error.code) == ("failed", "server_error")
    events = list(gpt.responses.retrieve(id, stream=True))
    assert events[: len(seen)] == seen
    assert (events[-1].type, events[-1].response) == ("response.failed", failed)
    assert failed.output_text == text_of(events) != ""
    # The client may have had events that never reached the disk.
    (last,) = gpt.responses.retrieve(id, stream=True, starting_after=len(events) + 50)
    assert (last.response, last.sequence_number) == (failed, len(events) + 51)
    with pytest.raises(openai.BadRequestError, match="previous response failed"):
        gpt.responses.create(input="And?", previous_response_id=id)

    assert gpt.responses.cancel(unwanted.id).status == "cancelled"
    # A server that shares the store, and has the same model and key, takes over.
    first, *_, last = gpt.responses.retrieve(queued.id, stream=True)
    assert (first.type, last.type, last.response.output_text) == ("response.created", "response.completed", "Taken up.")
    assert lookup(server, "chat")[0]["is_done"]
    assert "stopped" in list(sse_events(resume(server, "chat").text.splitlines()))[-1]["error"]["message"]


def assert_only_those_who_asked_for_storage_fail(server, gpt, cause):
    plain = gpt.responses.create(input=say("Served."))
    assert (plain.output_text, plain.store) == ("Served.", False)
    events = list(gpt.responses.create(input=say("Served."), stream=True))
    assert (events[0].response.store, events[-1].response.store, text_of(events)) == (False, False, "Served.")
    with begin(server, "chat", say("Served.")) as response:
        sent = response.read()
    assert resume(server, "chat").content == sent
    for fields in {"store": True}, {"store": True, "stream": True}, {"background": True}:
        with pytest.raises(openai.InternalServerError, match=cause):
            gpt.responses.create(input=say("Refused."), **fields)
    wait_for(lambda: idle(server))
    return plain.id, events[0].response.id


@contextlib.contextmanager
def full_disk(server):
    """The server can then write to no file, not even to its log."""
    before = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1, before[1]))
    try:
        yield
    finally:
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("loop", ["asyncio", pytest.param("trio", marks=pytest.mark.slow)])
def test_a_bad_disk_fails_only_the_requests_that_need_it_and_a_stop_loses_nothing(tmp_path, echo_model, loop):
    data = tmp_path / "home/data"
    flags = "--loop", loop, "--store-timeout", 1, "--drain-timeout", 2, "--data-dir", data
    # Permissions do not stop root.
    data.parent.touch()
    with keyed(tmp_path, echo_model, *flags) as (server, gpt):
        assert gpt.responses.create(input=say("Served."), store=True).store is False
        last = list(gpt.responses.create(input=say("Served."), store=True, stream=True))[-1].response
        assert (last.output_text, last.store) == ("Served.", False)
        with pytest.raises(openai.InternalServerError, match="Not a directory"):
            gpt.responses.create(input=say("Refused."), background=True)
        data.parent.unlink()

        server.post("/completion", prompt="Hi", n_predict=1)
        assert lookup(server, "chat") == []
        assert not list(data.glob("responses*"))

        (data / "responses.sqlite").mkdir(parents=True)
        assert_only_those_who_asked_for_storage_fail(server, gpt, "unable to open")
        assert server.log().count("cannot use the store") == 2
        (data / "responses.sqlite").rmdir()
        kept = gpt.responses.create(input=say("Kept."), store=True)

        with contextlib.closing(sqlite3.connect(data / "responses.sqlite")) as stuck:
            with gpt.responses.create(input=ENDLESS, stream=True, max_output_tokens=3000) as stream:
                stuck.execute("BEGIN IMMEDIATE")
                last = list(stream)[-1].response
            assert (len(last.output_text), last.store) == (3000, False)
            unstored = [last.id, *assert_only_those_who_asked_for_storage_fail(server, gpt, "not answered")]
        wait_for(lambda: server.http.get(f"/v1/responses/{kept.id}").is_success)

        with gpt.responses.create(input=ENDLESS, stream=True, store=True) as stream, full_disk(server):
            server.http.delete(f"/requests/{stream.response.headers['X-Request-Id']}").raise_for_status()
            lost = list(stream)[-1].response
            assert (lost.status, lost.error.code) == ("failed", "server_error")
            unstored += assert_only_those_who_asked_for_storage_fail(server, gpt, "disk")
            assert server.http.delete(f"/v1/responses/{kept.id}").status_code == 503
            assert gpt.responses.retrieve(kept.id) == kept
            assert gpt.responses.retrieve(lost.id).status == "failed"
        assert {server.http.get(f"/v1/responses/{id}").status_code for id in unstored} == {404}

        endless = gpt.responses.create(input=ENDLESS, background=True)
    assert server.process.returncode == 0
    with contextlib.closing(Database(data / "responses.sqlite", ResponseSettings())) as database:
        assert [job.id for job in database.left_jobs()] == [endless.id]


@pytest.mark.slow
def test_responses_are_deleted_from_a_disk_that_is_really_full(tmp_path, echo_model, monkeypatch):
    (data := tmp_path / "data").mkdir()
    small_disk = ["unshare", "-rm", "sh", "-c", f'mount -t tmpfs -o size=8m none {data} && exec "$@"', "sh"]
    monkeypatch.setattr("tests.support.server.SLOTWISE", small_disk + SLOTWISE)
    with keyed(tmp_path, echo_model) as (server, gpt):
        disk = Path(f"/proc/{server.process.pid}/root{data}")
        made = {text: gpt.responses.create(input=say(text), store=True) for text in ("Secret one.", "Secret two.")}
        kept = gpt.responses.create(input=say("Kept."), store=True)
        for text, response in made.items():
            with contextlib.suppress(OSError), (disk / "filler").open("ab", buffering=0) as filler:
                for _ in range(4096):
                    filler.write(bytes(4096))
            assert shutil.disk_usage(disk).free == 0
            assert gpt.responses.delete(response.id) is None
            assert not [file for file in disk.iterdir() if text.encode() in file.read_bytes()]
        assert gpt.responses.retrieve(kept.id) == kept


def test_storing_can_be_turned_off(tmp_path, echo_model):
    with keyed(tmp_path, echo_model, "--no-store-responses") as (server, gpt):
        made = gpt.responses.create(input=say("Gone."), store=True)
        assert (made.output_text, made.store) == ("Gone.", False)
        with pytest.raises(openai.NotFoundError):
            gpt.responses.retrieve(made.id)
        for fields in {"background": True}, {"previous_response_id": made.id}, {"input": [{"id": made.output[0].id}]}:
            with pytest.raises(openai.BadRequestError, match="--no-store-responses"):
                gpt.responses.create(**{"input": "Hi"} | fields)
        with begin(server, "chat", say("In memory.")) as response:
            sent = response.read()
        assert resume(server, "chat").content == sent
    assert not list(tmp_path.rglob("responses.*"))
