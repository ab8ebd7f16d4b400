"""`slotwise batch`."""

import codecs
import json
import os
import pty
import signal
import subprocess

import psutil
import pytest

from api.cli import main
from tests.batches.support import ENDLESS, chat, jsonl, line
from tests.support.echo import cue
from tests.support.server import PATIENCE, ROOT, SLOTWISE, free_port, wait_for

PLAIN = [{"prompt": cue("continued", 0)}, {"messages": chat("one\u2028two")["messages"], "id": 7}]


@pytest.fixture
def files(tmp_path):
    return tmp_path / "in.jsonl", tmp_path / "out.jsonl"


@pytest.fixture
def command(files, server):
    return ["batch", str(files[0]), "-o", str(files[1]), "--url", server.url, "--api-key", "secret-of-ann"]


@pytest.fixture(autouse=True)
def log_left_alone(monkeypatch):
    """The command would point the log at a stream that pytest closes after the test."""
    monkeypatch.setattr("api.cli.arguments.configure_logs", lambda settings: None)


def read(path):
    return list(map(json.loads, path.read_bytes().splitlines()))


def texts(path):
    return [(result["custom_id"], result["text"]) for result in read(path)]


def reply_ids(path):
    return [result["response"]["body"]["id"] for result in read(path)]


def start(arguments, tmp_path, **options):
    environment = os.environ | {"SLOTWISE_CACHE_DIR": str(tmp_path / "cache"), "TERM": "xterm"}
    return subprocess.Popen([*SLOTWISE, *map(str, arguments)], cwd=ROOT, env=environment, **options)


def test_every_form_of_line_is_answered_in_order_however_the_file_was_saved(files, command, ann):
    source, output = files
    lines = [
        *PLAIN,
        line("openai", {"input": cue("responded")}, "/v1/responses"),
        {"custom_id": "anthropic", "params": chat("messaged", max_tokens=50)},
        PLAIN[0],
    ]
    before = [ann.json("GET", route)["data"] for route in ("/v1/files", "/v1/batches")]
    source.write_bytes(codecs.BOM_UTF8 + jsonl(lines).replace(b"\n", b"\r\n\r\n"))
    assert main(command) == 0
    assert texts(output) == [
        ("request-1", "continued"),
        (7, "one\u2028two"),
        ("openai", "responded"),
        ("anthropic", "messaged"),
        ("request-5", "continued"),
    ]
    assert len(set(reply_ids(output))) == 5
    assert sorted(os.listdir(source.parent)) == ["in.jsonl", "out.jsonl"]
    assert [ann.json("GET", route)["data"] for route in ("/v1/files", "/v1/batches")] == before

    written = output.read_bytes()
    source.write_bytes(jsonl(lines))
    assert main(command) == 0
    assert output.read_bytes() == written


def test_bad_lines_are_named_and_a_second_run_answers_only_what_was_mended(files, command, capsys):
    source, output = files
    good = {"prompt": cue("good")}
    source.write_bytes(jsonl([b"", b"{oops", good, {"text": "a"}, {"prompt": "a", "temperature": "hot"}]))
    assert main([*command, "--chat"]) == 1
    said = capsys.readouterr().err
    for expected in ("Line 2: The line is not valid JSON", "Line 4: A line needs", "Line 5: `temperature`"):
        assert expected in said
    assert "1 of 4 succeeded, 3 failed" in said
    kept = read(output)[1]["response"]["body"]["id"]

    source.write_bytes(jsonl([{"prompt": cue("mended")}, good]))
    assert main([*command, "--chat"]) == 0
    assert (texts(output), reply_ids(output)[1]) == ([("request-1", "mended"), ("request-2", "good")], kept)


def test_results_that_a_forgotten_flag_would_replace_come_back_with_it(files, command, capsys):
    source, output = files
    source.write_bytes(jsonl([{"prompt": cue("a reply"), "max_tokens": 10}]))
    assert main([*command, "--chat"]) == 0
    written = output.read_bytes()
    assert main([*command, "--cancel"]) == 1
    assert "out.jsonl.unused" in capsys.readouterr().err
    assert main([*command, "--chat"]) == 0
    assert output.read_bytes() == written
    assert sorted(os.listdir(source.parent)) == ["in.jsonl", "out.jsonl"]


def test_a_mistake_gets_one_line_and_destroys_no_file(files, command, capsys):
    source, output = files

    def refusal(arguments):
        assert main(arguments) == 1
        [said] = capsys.readouterr().err.splitlines()
        return said

    assert "No such file" in refusal(command)
    source.write_bytes(jsonl(PLAIN).decode().encode("utf-16"))
    assert "UTF-16" in refusal(command)
    source.write_bytes(jsonl(PLAIN))
    assert "IN.jsonl -o OUT.jsonl" in refusal(command[:2])
    assert "a file of their own" in refusal([*command, "-o", str(source)])
    assert "--api-key" in refusal(command[:-2])
    assert "put --temp" in refusal([*command, "--temp", "0"])
    assert "start a server" in refusal([*command, "--url", f"127.0.0.1:{free_port()}"])
    output.write_text("my notes\n")
    assert "not a result" in refusal(command)
    assert (output.read_text(), source.read_bytes()) == ("my notes\n", jsonl(PLAIN))
    assert sorted(os.listdir(source.parent)) == ["in.jsonl", "out.jsonl"]


@pytest.mark.slow
def test_a_killed_command_finds_its_batch_again(files, command, ann, tmp_path):
    source, output = files
    source.write_bytes(jsonl(PLAIN))
    with ann.busy():
        process = start(command, tmp_path)
        queued = wait_for(lambda: len(found := ann.json("GET", "/requests")["queued"]) == 2 and found)
        assert main(command) == 1
        process.kill()
        process.wait()
    assert main(command) == 0
    assert {result["response"]["request_id"] for result in read(output)} == {request["id"] for request in queued}


@pytest.mark.slow
def test_a_terminal_shows_the_time_left_and_cancelling_writes_what_is_done(files, command, tmp_path):
    source, output = files
    source.write_bytes(jsonl([ENDLESS, *PLAIN]))
    ours, theirs = pty.openpty()
    process = start(command, tmp_path, stderr=theirs)
    os.close(theirs)
    shown = b""
    while not (b"2 of 3, 0:00:" in shown and "━".encode() in shown):
        shown += os.read(ours, 4096)
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE) == 130
    os.close(ours)
    assert main([*command, "--cancel"]) == 1
    assert texts(output) == [("request-2", "continued"), (7, "one\u2028two")]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_with_a_model_it_leaves_no_process_and_goes_on_where_it_stopped(files, echo_model, tmp_path, number):
    source, output = files
    arguments = ["batch", source, "-o", output, "-m", echo_model, "-t", 1, "-np", 2, "-c", 4096, "--context-shift"]
    source.write_bytes(jsonl([ENDLESS, *PLAIN]))
    process = start(arguments, tmp_path, stderr=subprocess.PIPE)
    next(said for said in process.stderr if said.startswith(b"2 of 3"))
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(number)
    _, said = process.communicate(timeout=PATIENCE)
    assert (process.returncode, b"Traceback" in said) == (-9 if number == signal.SIGKILL else 130, False)
    assert children
    wait_for(lambda: not [child for child in children if child.is_running() and child.status() != "zombie"])
    [first_batch] = os.listdir(tmp_path / "out.jsonl.work" / "server" / "batches")

    source.write_bytes(jsonl([{"prompt": cue("ends", 0)}, *PLAIN]))
    assert start(arguments, tmp_path).wait(PATIENCE) == 0
    assert texts(output) == [("request-1", "ends"), ("request-2", "continued"), (7, "one\u2028two")]
    assert [result["response"]["request_id"].startswith(first_batch) for result in read(output)] == [False, True, True]
    assert not (tmp_path / "out.jsonl.work").exists()
