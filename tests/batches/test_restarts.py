"""Each line is answered exactly once, whatever stops and whoever else is working on it."""

import contextlib
import random
import re
import shutil
import signal
import time

import psutil
import pytest
from msgspec.structs import replace

from api.batches.catalog import Catalog
from tests.batches.support import COMPLETIONS, ENDLESS, User, chat, check_all_answered, jsonl, line, saying
from tests.support.server import wait_for

FLAGS = "-np", 2, "-c", 8192, "--context-shift"


def answered_by(server):
    """The numbers of the lines that a server's engine has finished."""
    ended = (each for each in server.log().splitlines() if re.search(r"finish=(?!cancelled)", each))
    return [int(found[1]) for each in ended if (found := re.search(r"id=batch_\w+-(\d+)", each))]


def kill(server):
    server.process.kill()
    server.process.wait()


def test_a_batch_goes_on_after_a_kill_and_repeats_no_line_that_was_done(serve, echo_model):
    first = User(serve("-m", echo_model, *FLAGS))
    id = first.start(saying(30))
    wait_for(lambda: len(answered_by(first.server)) >= 10)
    with first.busy():
        kill(first.server)
    before = answered_by(first.server)
    second = User(serve("-m", echo_model, *FLAGS))
    check_all_answered(second, id, 30)
    # Only lines that were open at the kill, which with two slots are six, can have been computed twice.
    assert len(set(before) & set(answered_by(second.server))) <= 6


@pytest.mark.slow
@pytest.mark.parametrize("loop", ["asyncio", "trio"])
def test_kills_and_stops_at_any_moment_lose_and_double_nothing(serve, echo_model, loop):
    pause = random.Random(0).uniform
    user = User(serve("-m", echo_model, *FLAGS, "--loop", loop))
    id = user.start(saying(300))
    for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGKILL, signal.SIGTERM):
        user.server.process.send_signal(number)
        assert user.server.process.wait() == (-number if number == signal.SIGKILL else 0)
        assert "Traceback" not in user.server.log()
        user = User(serve("-m", echo_model, *FLAGS, "--loop", loop))
        time.sleep(pause(0, 0.5))
    check_all_answered(user, id, 300)
    assert len(user.json("GET", "/v1/files")["data"]) == 2


@pytest.mark.slow
def test_a_kill_after_the_output_was_stored_makes_no_second_file(serve, echo_model, tmp_path):
    user = User(serve("-m", echo_model, *FLAGS))
    id = user.start([line("endless", ENDLESS, COMPLETIONS), *saying(3)])
    user.done(id, 3)
    folder = tmp_path / "data" / "batches" / id
    shutil.copytree(folder, tmp_path / "kept")
    results = user.results(user.cancel(id))
    kill(user.server)
    # The disk as it is just before the last step of finishing.
    shutil.copytree(tmp_path / "kept", folder, dirs_exist_ok=True)
    with contextlib.closing(Catalog(tmp_path / "data" / "batches.sqlite")) as catalog:
        catalog.update(id, lambda batch: replace(batch, ended=None))
    user = User(serve("-m", echo_model, *FLAGS))
    assert user.results(user.ended(id)) == results
    assert len(user.json("GET", "/v1/files")["data"]) == 3
    wait_for(lambda: not folder.exists())


@pytest.mark.slow
def test_replicas_share_a_batch_and_one_takes_over_from_another(serve, echo_model):
    one, two = (User(serve("-m", echo_model, *FLAGS)) for _ in range(2))
    check_all_answered(two, one.start(saying(300)), 300)
    shares = answered_by(one.server), answered_by(two.server)
    assert all(shares)
    assert sorted(shares[0] + shares[1]) == list(range(1, 301))

    with one.busy():
        with two.busy():
            id = one.start(saying(200))
            wait_for(lambda: all(each.json("GET", "/requests")["queued"] for each in (one, two)))
        two.done(id, 1)
        kill(one.server)
    check_all_answered(two, id, 200)


@pytest.mark.slow
def test_a_server_with_another_model_answers_no_line(serve, echo_models):
    first = User(serve("-m", echo_models["llama"], *FLAGS))
    with first.busy():
        id = first.start(saying(3))
        kill(first.server)
    other = User(serve("-m", echo_models["gemma3"], *FLAGS))
    check_all_answered(other, other.start(saying(1)), 1)
    batch = other.until(id, lambda batch: batch["waiting"])
    assert "echo-llama" in batch["waiting"]
    assert batch["request_counts"]["completed"] == 0
    check_all_answered(User(serve("-m", echo_models["llama"], *FLAGS)), id, 3)


@pytest.mark.slow
def test_a_disk_that_takes_no_more_holds_a_batch_up_and_fails_no_line(serve, echo_model):
    user = User(serve("-m", echo_model, *FLAGS, "--no-usage"))
    front, unlimited = psutil.Process(user.server.process.pid), psutil.RLIM_INFINITY
    with user.busy():
        id = user.start(saying(60))
        user.until(id, lambda batch: batch["status"] == "in_progress")
        front.rlimit(psutil.RLIMIT_FSIZE, (200_000, unlimited))
    wait_for(lambda: "a batch is held up" in user.server.log())
    front.rlimit(psutil.RLIMIT_FSIZE, (unlimited, unlimited))
    check_all_answered(user, id, 60)


@pytest.mark.slow
@pytest.mark.restarts(1)
def test_an_engines_crash_fails_no_line(serve, echo_model):
    user = User(serve("-m", echo_model, *FLAGS))
    id = user.start(saying(200))
    wait_for(lambda: answered_by(user.server))
    user.server.engines()[0].kill()
    check_all_answered(user, id, 200)


@pytest.mark.slow
@pytest.mark.parametrize("scarce", [("--models-max", 1), ("--models-memory-margin", 1 << 30)])
def test_a_batch_gives_up_its_models_place_and_takes_none_that_is_in_use(serve, echo_models, tmp_path, scarce):
    config = "".join(f"[models.{name}]\nmodel = '{path}'\n" for name, path in echo_models.items())
    (tmp_path / "config.toml").write_text(config)
    user = User(serve("--config", tmp_path / "config.toml", *scarce, *FLAGS))
    lines = [line("endless", ENDLESS | {"model": "llama"}, COMPLETIONS), line("lost", chat("a", model="none"))]
    id = user.start([*lines, *saying(2, model="llama")])
    user.until(id, lambda batch: batch["request_counts"] == {"total": 4, "completed": 2, "failed": 1})

    reply = user.json("POST", "/v1/chat/completions", json=chat("mine", model="gemma3"))
    assert reply["choices"][0]["message"]["content"] == "mine"
    user.until(id, lambda batch: "no room" in (batch["waiting"] or ""))
    user.json("POST", "/models/unload", json={"model": "gemma3"})
    wait_for(lambda: user.json("GET", "/requests")["running"])
    _, errors = user.results(user.cancel(id))
    assert [error["error"]["code"] for error in errors] == ["batch_cancelled", "not_found_error"]


@pytest.mark.slow
def test_a_revoked_keys_batch_stops_and_goes_on_if_the_key_comes_back(serve, echo_model, tmp_path):
    root_table = "[keys.root]\nkey = 'secret-of-root'\nadmin = true\n"
    ann_table = "[keys.ann]\nkey = 'secret-of-ann'\n"
    config = tmp_path / "config.toml"
    config.write_text(root_table + ann_table)
    server = serve("-m", echo_model, "--config", config, *FLAGS)
    ann, root = User(server, "ann"), User(server, "root")
    with root.busy():
        id = ann.start(saying(10))
        wait_for(lambda: root.json("GET", "/requests")["queued"])
        config.write_text(root_table)
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: not root.json("GET", "/requests")["queued"])
    [row] = root.json("GET", "/batches")["data"]
    assert (row["completed"], row["failed"], "revoked" in row["waiting"]) == (0, 0, True)
    config.write_text(root_table + ann_table)
    server.process.send_signal(signal.SIGHUP)
    wait_for(lambda: ann.send("GET", "/v1/batches").status_code == 200)
    check_all_answered(ann, id, 10)


@pytest.mark.slow
def test_a_replica_that_stays_busy_leaves_its_lines_to_one_that_is_idle(serve, echo_model):
    busy = User(serve("-m", echo_model, *FLAGS))
    with busy.busy():
        id = busy.start(saying(20))
        wait_for(lambda: busy.json("GET", "/requests")["queued"])
        check_all_answered(User(serve("-m", echo_model, *FLAGS)), id, 20)


@pytest.mark.slow
def test_results_pass_the_quota_and_at_twice_that_hold_the_batch_up(serve, echo_model):
    user = User(serve("-m", echo_model, *FLAGS, "--file-quota", "200k", "--metrics"))
    body = {"prompt": "e" * 50, "ignore_eos": True, "max_tokens": 20, "logprobs": 20}
    id = user.start([line(f"line-{number}", body, COMPLETIONS) for number in range(600)])
    assert "twice --file-quota" in user.until(id, lambda batch: batch["waiting"])["waiting"]
    wait_for(lambda: "slotwise_batches_waiting 1.0" in user.send("GET", "/metrics").text)
    assert "slotwise_batches_unfinished 1.0" in user.send("GET", "/metrics").text
    assert not user.batch(id)["request_counts"]["failed"]
    output, _ = user.results(user.cancel(id))
    assert len(jsonl(output)) > 200 << 10
