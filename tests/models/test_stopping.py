"""However a download or a conversion is ended, it stops, and the next download goes on from what it has left."""

import contextlib
import errno
import functools
import hashlib
import os
import random
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import hf_xet
import psutil
import pytest
from huggingface_hub import HfApi

from runtime.children.wire import pickled
from runtime.models.hub_cache import CachedRepo
from runtime.models.hub_transfer import download_file
from runtime.models.orders import Download
from runtime.models.worker import carry_out
from tests.models.checkpoints import checkpoint
from tests.router.support import refusal, statuses
from tests.support.server import ROOT, SLOTWISE, children, wait_for
from tests.support.variants import quick_only

Q4, Q8, PROJECTOR = "tiny-Q4_K_M.gguf", "tiny-Q8_0.gguf", "mmproj-Q4_K_M.gguf"
WORKER = "runtime.models.worker"
# The hub's library writes 10 MiB at a time, and a download is held at its half.
LARGE = 21 << 20


@pytest.fixture
def partial_files(tmp_path):
    return lambda: [*tmp_path.rglob("*.incomplete"), *tmp_path.rglob("*.gguf.*.tmp")]


@pytest.fixture
def held(hub):
    """While its block runs, the download of a file stalls halfway."""

    @contextlib.contextmanager
    def held(name):
        hub.held[name] = threading.Event()
        try:
            yield
        finally:
            hub.held.pop(name).set()

    return held


@pytest.fixture
def pulling(tmp_path, partial_files):
    """`slotwise pull` and its child, once that has begun to write a file."""

    @contextlib.contextmanager
    def pulling(*arguments):
        before = set(partial_files())
        command = [*SLOTWISE, "pull", *arguments, "--cache-dir", str(tmp_path / "cache")]
        # A shell's background job ignores SIGINT, and so would its children.
        restore_interrupt = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        with subprocess.Popen(
            command, cwd=ROOT, stderr=subprocess.PIPE, text=True, preexec_fn=restore_interrupt
        ) as pull:
            try:
                wait_for(lambda: set(partial_files()) - before, "the download to begin", every=0.05)
                yield pull, *children(pull.pid, WORKER)
            finally:
                pull.kill()
            assert "Traceback" not in pull.stderr.read()

    return pulling


def url_of(hub, name):
    return f"{hub.url}/acme/tiny/resolve/{hub.commit}/{name}"


def has_ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def pulled(tmp_path, *arguments):
    command = [*SLOTWISE, "pull", *arguments, "--cache-dir", str(tmp_path / "cache")]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def weights(size):
    return b"GGUF" + random.Random(size).randbytes(size)


@pytest.mark.parametrize(
    ("source", "end"),
    [
        ("repository", "interrupt"),
        ("url", "kill the child"),
        pytest.param("repository", "kill the child", marks=pytest.mark.slow),
        pytest.param("repository", "kill the command", marks=pytest.mark.slow),
        pytest.param("url", "as systemd", marks=pytest.mark.slow),
    ],
)
def test_a_pull_that_is_ended_goes_on_where_it_stopped(hub, held, pulling, partial_files, tmp_path, source, end):
    hub.files[Q4] = weights(LARGE)
    arguments = ["acme/tiny"]
    if source == "url":
        arguments = ["--model-url", url_of(hub, Q4), "-m", str(tmp_path / "m[1].gguf")]
    with held(Q4), pulling(*arguments) as (pull, child):
        [part] = partial_files()
        wait_for(lambda: part.stat().st_size >= 10 << 20)
        ends = {"kill the child": child.kill, "kill the command": pull.kill, "as systemd": child.terminate}
        ends.get(end, lambda: pull.send_signal(signal.SIGINT))()
        assert pull.wait() == {"interrupt": 128 + signal.SIGINT, "kill the command": -signal.SIGKILL}.get(end, 1)
        wait_for(lambda: has_ended(child))
    size = part.stat().st_size
    assert Path(pulled(tmp_path, *arguments).stdout.strip()).read_bytes() == hub.files[Q4]
    assert (size in hub.starts, partial_files()) == (True, [])


@pytest.fixture
def begun(hub):
    """Leave the start of a download in the cache, and return a function that downloads the file."""

    def begun(start):
        part = CachedRepo(hub.repo).unfinished(Q4, hashlib.sha256(hub.files[Q4]).hexdigest())
        part.parent.mkdir(parents=True, exist_ok=True)
        part.write_bytes(start)
        return lambda: download_file(HfApi(hub.url, token=False), hub.repo, hub.commit, Q4).read_bytes()

    return begun


@pytest.mark.parametrize("held_bytes", [0, 100_000])
def test_a_download_by_xet_goes_on_too(hub, begun, tmp_path, monkeypatch, held_bytes):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_XET", False)
    content = hub.files[Q4] = weights(300_000)
    hub.xet_url = f"local://{tmp_path}/xet"
    with hf_xet.XetSession().new_upload_commit(endpoint=hub.xet_url) as commit:
        # Only a download that skips the first bytes comes out right.
        upload = commit.start_upload_bytes(bytes(held_bytes) + content[held_bytes:])
    hub.xet_hashes[Q4] = upload.result().xet_info.hash
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr("huggingface_hub.utils._xet._GLOBAL_XET_HOLDER._session", None)
    with mock.patch("hf_xet.XetSession", wraps=hf_xet.XetSession) as session:
        assert (begun(content[:held_bytes])(), hub.downloads) == (content, [])
    assert session.call_args.kwargs["config"].get("telemetry.enabled") is False


def test_a_download_by_xet_that_has_stalled_ends_on_sigterm(hub, pulling, monkeypatch):
    monkeypatch.delenv("HF_HUB_DISABLE_XET", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(30)
        hub.xet_url, hub.xet_hashes[Q4] = f"http://127.0.0.1:{silent.getsockname()[1]}", "ab" * 32
        with pulling("acme/tiny", "--hf-token", "hf_for_the_hub") as (pull, child), silent.accept()[0] as asked:
            assert b"hf_for_the_hub" not in asked.recv(1 << 16)
            child.terminate()
            assert pull.wait(30) == 1


def test_a_download_that_fills_the_disk_gives_the_space_back(hub, begun, partial_files, tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", mock.Mock(side_effect=OSError(errno.ENOSPC, "No space left")))
    with pytest.raises(OSError, match="No space left"):
        begun(b"GGUF")()
    assert "No space left" in carry_out(Download(url_of(hub, Q4), str(tmp_path / "m.gguf"), None)).error
    assert not partial_files()


def test_a_url_whose_ranges_have_no_etag_does_not_fail_for_ever(hub, held, tmp_path, monkeypatch):
    hub.tags_ranges = False
    order = Download(url_of(hub, Q4), str(tmp_path / "m.gguf"), None)
    with held(Q4), monkeypatch.context() as patch:
        patch.setattr("runtime.models.download._SILENCE_TIMEOUT", 0.2)
        assert carry_out(order).error
    assert "try again" in carry_out(order).error
    assert Path(carry_out(order).path).read_bytes() == hub.files[Q4]


def test_a_part_that_is_damaged_or_of_an_older_file_is_not_used(hub, begun, partial_files):
    begun(b"GGUF")
    hub.files[Q4] = weights(100)
    download = begun(b"GGUF\0\0\0")
    with pytest.raises(OSError, match="was damaged; try again"):
        download()
    assert not partial_files()
    assert download() == hub.files[Q4]


def test_a_url_whose_server_takes_no_range_or_has_another_file_begins_anew(hub, held, partial_files, tmp_path):
    def begin_and_break_off(name):
        with held(name), pytest.MonkeyPatch.context() as patch:
            patch.setattr("runtime.models.download._SILENCE_TIMEOUT", 0.2)
            assert carry_out(Download(url_of(hub, name), str(target), None)).error
        assert [file.stat().st_size > 0 for file in partial_files()] == [True]

    target, hub.ranges = tmp_path / "m.gguf", False
    for name in Q4, Q8:
        begin_and_break_off(Q4)
        carry_out(Download(url_of(hub, name), str(target), None))
        assert (target.read_bytes(), partial_files()) == (hub.files[name], [])


@pytest.mark.parametrize("source", ["repository", "url"])
def test_the_file_of_a_running_download_stays(hub, held, pulling, partial_files, tmp_path, source):
    target = tmp_path / "m[1].gguf"
    arguments = ["acme/tiny"] if source == "repository" else ["--model-url", url_of(hub, Q4), "-m", str(target)]
    with held(Q4), pulling(*arguments):
        [live] = partial_files()
        if source == "repository":
            CachedRepo("acme/tiny").remove_unfinished(Q4)
        else:
            assert carry_out(Download(url_of(hub, Q8), str(target), None)).path == str(target)
        assert partial_files() == [live]


@pytest.mark.parametrize("loop", quick_only(["asyncio", "trio"], "asyncio"))
def test_a_model_that_is_no_longer_wanted_stops_its_download(serve, hub, held, partial_files, tmp_path, loop):
    (local := tmp_path / "local.gguf").write_bytes(b"GGUF")
    sections = {
        "repository": "hf-repo = acme/tiny",
        "projector": f"model = {local}\nmmproj-url = {url_of(hub, PROJECTOR)}",
        "draft": f"model = {local}\nhf-repo-draft = acme/tiny",
    }
    (preset := tmp_path / "models.ini").write_text("".join(f"[{name}]\n{text}\n" for name, text in sections.items()))
    server = serve("--models-preset", preset, "--loop", loop)

    @contextlib.contextmanager
    def stopping():
        wait_for(partial_files, "the download to begin", every=0.05)
        [child] = children(server.process.pid, WORKER)
        yield
        wait_for(lambda: has_ended(child), "the download to stop")
        for file in partial_files():
            file.unlink()

    with held(Q4), held(PROJECTOR), ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(server.http.post, "/tokenize", json={"model": "repository", "content": "a"})
        with stopping():
            server.post("/models/unload", model="repository")
        assert refusal(waiting.result()) == (503, "an admin unloaded the model")
        assert statuses(server)["repository"] == "unloaded"

        server.post("/models/load", model="projector")
        with stopping():
            preset.write_text(f"[draft]\n{sections['draft']}")
            server.get("/models?reload=1")

        server.post("/models/load", model="draft")
        with stopping():
            server.process.terminate()
            assert server.process.wait() == 0
    assert "Traceback" not in server.log()


def test_a_conversion_that_is_stopped_inside_libllama_leaves_nothing(tmp_path):
    (folder := tmp_path / "checkpoint").mkdir()
    for name, content in checkpoint().items():
        (folder / name).write_bytes(content)
    # A tiny model is quantised at once. This call into C stands for a large one's: no signal makes it return.
    program = """
import ctypes, pathlib, signal, sys
from runtime.models import child, store
from runtime.models.convert import pipeline

def quantize(*_):
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    print("quantising", file=sys.stderr, flush=True)
    ctypes.CDLL(None).sleep(600)

pipeline.quantize = quantize
root = pathlib.Path(sys.argv[1])
child.run_child(lambda *_: pipeline.convert(root / "checkpoint", "tiny", None, store.ModelStore(root)))
"""
    command = [sys.executable, "-c", program, os.fspath(tmp_path)]
    ours, theirs = socket.socketpair()
    with theirs, subprocess.Popen(command, cwd=ROOT, stdin=theirs, stderr=subprocess.PIPE, bufsize=0) as child, ours:
        ours.sendall(pickled("an order"))
        assert child.stderr.readline() == b"quantising\n"
        assert list(tmp_path.rglob("*.gguf"))
    assert not list(tmp_path.rglob("*.gguf"))
