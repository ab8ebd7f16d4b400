import contextlib
import hashlib
import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from actors.front.engine.observer import Counts
from api.monitor import usage_file
from api.monitor.usage import FILE_NAME, UsageLog
from api.monitor.usage_file import EVERYTHING, Row, UsageFileError
from tests.keys.conftest import KEYS, team_server
from tests.support.server import ROOT, wait_for

ROW, ONE = Row("2026-01-31", "ann", "chat"), Counts(1, 100, 40, 10)


def add(path):
    with contextlib.closing(usage_file.Writer(path)) as writer:
        writer.add({ROW: ONE})


def test_usage_and_metrics_add_up_what_the_replies_said(team):
    team.reload(KEYS + '[keys.new]\nkey = "secret-of-new"')
    assert 'slotwise_key_requests_total{key="new",model="chat"} 0' in team.send("new", "GET", "/metrics").text
    replies = [team.complete("new", id="counted").json() for _ in range(2)]
    replies += team.complete("new", n_cmpl=2).json()
    cached = sum(reply["timings"]["cache_n"] for reply in replies)
    total = {"requests": 3, "prompt_tokens": 400, "cached_tokens": cached, "generated_tokens": 40}
    team.complete("bob")
    own = team.get("new", "/usage")
    assert own["total"] == total
    assert {(row["key"], row["model"]) for row in own["data"]} == {("new", "chat")}
    assert team.get("root", "/usage?key=new&model=talk") == own
    assert {"new", "bob"} <= {row["key"] for row in team.get("old", "/usage")["data"]}
    assert team.get("new", "/usage?to=2020-01-01") == {"data": [], "total": dict.fromkeys(total, 0)}
    metrics = team.send("new", "GET", "/metrics").text
    assert all(f'slotwise_key_{name}_total{{key="new",model="chat"}} {n}.0' in metrics for name, n in total.items())
    assert "bob" not in metrics
    manual = (ROOT / "docs/metrics.md").read_text()
    assert set(re.findall(r"slotwise_key_\w+", manual)) == set(re.findall(r"slotwise_key_\w+", metrics))
    assert any("id=counted" in line and "key=new" in line for line in team.server.log().splitlines())


@pytest.mark.parametrize(
    ("query", "status"),
    [("key=ann", 403), ("key=", 403), ("from=monday", 400), ("from=2026-02-01&to=2026-01-01", 400), ("day=1", 400)],
)
def test_usage_refuses_what_it_would_not_answer(team, query, status):
    assert team.send("bob", "GET", f"/usage?{query}").status_code == status


def test_no_view_shows_a_secret_or_its_digest(team):
    for name in ("ann", "old", "wrong"):
        team.complete(name)
    routes = ("/usage", "/metrics", "/props?model=chat", "/slots", "/requests")
    shown = team.server.log() + "".join(team.send("root", "GET", route).text for route in routes)
    assert "secret-of" not in shown
    assert not [name for name in (b"ann", b"old") if hashlib.sha256(b"secret-of-" + name).hexdigest()[:8] in shown]


def test_counts_outlive_a_kill_and_a_shutdown_whose_end_the_feed_shows(tmp_path, echo_model):
    path = tmp_path / "data" / FILE_NAME
    with team_server(tmp_path, echo_model) as team:
        for _ in range(4):
            team.complete("ann")
        for event in team.endless("ann", "streamed", n_predict=10):
            if event["stop"]:
                team.server.process.kill()
                break
    with team_server(tmp_path, echo_model, "--loop", "trio", "--drain-timeout", 0.6) as team:
        assert team.get("ann", "/usage")["total"]["generated_tokens"] == 50
        assert "nothing was reloaded" not in team.reload()
        next(team.endless("ann", "cut-short"))
        feed = team.stream("ann", "GET", "/slots/live")
        assert not next(feed)["draining"]
        team.server.process.terminate()
        frames = list(feed)
        assert team.server.process.wait() == 0
    assert frames[-1]["draining"]
    assert [(r["id"], r["outcome"]) for frame in frames for r in frame["ended"]] == [("cut-short", "unavailable")]
    assert sum(counts.requests for counts in usage_file.read(path, EVERYTHING).values()) == 6
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)


def test_two_writers_of_one_file_lose_nothing(tmp_path):
    def write(_):
        for _ in range(5):
            add(tmp_path / "new" / FILE_NAME)

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, range(2)))
    assert usage_file.read(tmp_path / "new" / FILE_NAME, EVERYTHING) == {ROW: Counts(10, 1000, 400, 100)}


def test_deleting_the_file_starts_the_counts_again(tmp_path):
    with contextlib.closing(usage_file.Writer(path := tmp_path / FILE_NAME)) as writer:
        writer.add({ROW: ONE})
        path.unlink()
        writer.add({ROW: ONE})
        assert usage_file.read(path, EVERYTHING) == {ROW: ONE}


@pytest.mark.parametrize(
    ("change", "cause"), [("user_version = 2", "has version 2"), ("application_id = 1", "not a file")]
)
def test_a_file_of_another_format_is_named_and_left_alone(tmp_path, change, cause):
    add(path := tmp_path / FILE_NAME)
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute(f"PRAGMA {change}")
    before = path.read_bytes()
    with pytest.raises(UsageFileError, match=cause):
        add(path)
    with pytest.raises(UsageFileError, match=cause):
        usage_file.read(path, EVERYTHING)
    assert path.read_bytes() == before


def test_counts_that_cannot_be_written_are_served_and_written_later(tmp_path, monkeypatch):
    (folder := tmp_path / "data").write_text("a file where the folder should be")
    monkeypatch.setattr("api.monitor.usage.RETRY_SECONDS", 0)
    attempts, write = [], usage_file.Writer.add
    monkeypatch.setattr(usage_file.Writer, "add", lambda *arguments: attempts.append(1) or write(*arguments))

    async def main():
        log = UsageLog(folder, folder)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(log.run)
            log.add("ann", "chat", ONE)
            await anyio.to_thread.run_sync(wait_for, lambda: len(attempts) > 1)
            served = await log.read(EVERYTHING, {"ann"})
            folder.unlink()
            await log.close()
        return served

    served = anyio.run(main)
    assert list(served.values()) == [ONE]
    assert usage_file.read(folder / FILE_NAME, EVERYTHING) == served
