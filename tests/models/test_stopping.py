"""However a download or a conversion is ended, it stops and leaves no partial file."""

import contextlib
import functools
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from runtime.children.wire import pickled
from runtime.models.hub_cache import CachedRepo
from runtime.models.orders import Download
from runtime.models.worker import carry_out
from tests.models.checkpoints import checkpoint
from tests.router.support import refusal, statuses
from tests.support.server import ROOT, SLOTWISE, children, wait_for
from tests.support.variants import quick_only

Q4, Q8, PROJECTOR = "tiny-Q4_K_M.gguf", "tiny-Q8_0.gguf", "mmproj-Q4_K_M.gguf"
WORKER = "runtime.models.worker"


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


def test_a_pull_that_is_ended_leaves_no_partial_file(held, pulling, partial_files):
    with held(Q4):
        with pulling("acme/tiny") as (pull, _):
            pull.send_signal(signal.SIGINT)
            assert pull.wait() == 128 + signal.SIGINT
            assert not partial_files()
        with pulling("acme/tiny") as (pull, child):
            pull.kill()
            wait_for(lambda: has_ended(child))
            assert not partial_files()
        # As systemd does, which signals every process of a service.
        with pulling("acme/tiny") as (pull, child):
            child.terminate()
            assert pull.wait() == 1
            assert not partial_files()


@pytest.mark.parametrize("source", ["repository", "url"])
def test_the_file_of_a_killed_download_is_removed_by_the_next_but_a_live_ones_stays(
    hub, held, pulling, partial_files, tmp_path, source
):
    target = tmp_path / "m[1].gguf"
    arguments = ["acme/tiny"] if source == "repository" else ["--model-url", url_of(hub, Q4), "-m", str(target)]
    with held(Q4):
        with pulling(*arguments) as (pull, child):
            child.kill()
            pull.wait()
        [abandoned] = partial_files()
        with pulling(*arguments):
            [live] = partial_files()
            assert live != abandoned
            if source == "repository":
                CachedRepo("acme/tiny").remove_abandoned_downloads()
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
        assert not partial_files()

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
