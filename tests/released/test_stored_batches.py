"""Files, batches and an output of `slotwise batch`, as a release left them."""

import contextlib
import json
import sqlite3
import tarfile

import pytest

from api.cli import main
from tests.batches.support import User, text_of
from tests.released.record_batches import HERE, NOTE, command, start

A_CENTURY = 36500 * 86400


def postpone_expiry(data):
    """Batches and their results last 30 days at most, and the recording is older."""
    with contextlib.closing(sqlite3.connect(data / "files.sqlite")) as files, files:
        files.execute("UPDATE files SET expires = expires + ?", [A_CENTURY])
    with contextlib.closing(sqlite3.connect(data / "batches.sqlite")) as batches, batches:
        batches.execute("UPDATE batches SET ended = ended + ?", [A_CENTURY])
        id, stored = batches.execute("SELECT id, batch FROM batches WHERE ended IS NULL").fetchone()
        batch = json.loads(stored)
        batch["expires"] += A_CENTURY
        batches.execute("UPDATE batches SET batch = ? WHERE id = ?", [json.dumps(batch).encode(), id])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("batches")
    with tarfile.open(HERE / "batches-1.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    postpone_expiry(folder / "data")
    return folder


@pytest.fixture(scope="module")
def recorded(folder):
    return json.loads((folder / "shown.json").read_text())


@pytest.fixture(scope="module")
def ann(folder):
    with start(folder) as server:
        yield User(server, "ann")


def test_a_file_and_an_ended_batch_are_as_they_were(ann, recorded):
    assert ann.send("GET", f"/v1/files/{recorded['note']}/content").content == NOTE
    batch = ann.batch(recorded["ended"]["id"])
    assert batch.items() >= recorded["ended"].items()
    assert ann.results(batch) == recorded["results"]


def test_an_unfinished_batch_keeps_its_results_and_gets_the_rest(ann, recorded):
    id = recorded["unfinished"]
    output, errors = ann.results(ann.ended(id))
    assert ([result["custom_id"] for result in output], errors) == (["line-0", "line-1", "endless"], [])
    assert list(map(text_of, output[:2])) == ["line-0", "line-1"]
    assert [ann.send("GET", f"/requests/{id}-{number}").status_code for number in (1, 2, 3)] == [404, 404, 200]


def test_the_command_recognises_its_results_and_asks_for_none_again(folder, ann, monkeypatch):
    # The command would point the log at a stream that pytest closes after the test.
    monkeypatch.setattr("api.cli.arguments.configure_logs", lambda settings: None)
    before = (folder / "out.jsonl").read_bytes()
    assert main(command(folder, ann.server)) == 0
    assert (folder / "out.jsonl").read_bytes() == before
    assert [json.loads(line)["text"] for line in before.splitlines()] == ["One.", "Two."]
