"""The pytest plugin by which `bench.dropin` runs llama-server's tests on local models and on loopback alone."""

import copy
import importlib
import ipaddress
import json
import os
import sys
import time
import types
from pathlib import Path
from unittest import mock

import pytest

from tests.support.server import free_port

PLAN = json.loads(os.environ["DROPIN_PLAN"])
START_SECONDS = 60
MOST_KEPT = 3

# The suite imports wget for downloads, and none may happen.
sys.modules["wget"] = types.ModuleType("wget")
utils = importlib.import_module("utils")
_kept = {}
# The suite asks a starting server for its health a hundred times a second, which takes a core from it.
_UNHURRIED = types.SimpleNamespace(time=time.time, sleep=lambda _: time.sleep(0.2))


def pytest_configure():
    sys.addaudithook(_stay_on_loopback)
    utils.ServerPreset.load_all = staticmethod(lambda: None)
    utils.download_file = lambda url, output_file_path=None: _stand_in(url)
    utils.ServerProcess.start = _start_locally(utils.ServerProcess.start)


def pytest_unconfigure():
    for server in _kept.values():
        server.stop()


def pytest_collection_modifyitems(items):
    if PLAN["only"] is not None:
        items[:] = [item for item in items if item.nodeid in PLAN["only"]]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.when == "call" or not report.passed:
        line, why = None, ""
        if call.excinfo:
            lines = [entry.lineno + 1 for entry in call.excinfo.traceback if entry.path == item.path]
            line, why = lines[-1] if lines else None, call.excinfo.exconly().partition("\n")[0][:300]
        with Path(PLAN["results"]).open("a") as results:
            print(json.dumps({"test": item.nodeid, "outcome": report.outcome, "line": line, "why": why}), file=results)
    return report


def _is_loopback(host) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _stay_on_loopback(event, args):
    if event == "socket.getaddrinfo":
        host = args[0]
    elif event in ("socket.connect", "socket.bind", "socket.sendto") and isinstance(args[1], tuple):
        host = args[1][0]
    else:
        return
    if not _is_loopback(host):
        pytest.skip("reaches beyond loopback")


def _start_locally(start):
    def start_locally(server, timeout_seconds=None):
        # One test puts a foreign address there, and counts on --host to win.
        os.environ.pop("LLAMA_ARG_HOST", None)
        if not all(map(_is_loopback, server.server_host.split(","))):
            pytest.skip("reaches beyond loopback")
        if server.server_tools or server.ui_mcp_proxy:
            pytest.skip("has the server run commands or open connections")
        if server.lora_files:
            server.model_file = _stand_in("phrases")
        elif server.model_hf_repo or not server.model_file:
            server.model_file = _stand_in(server.model_hf_repo)
        if server.model_draft_hf_repo:
            server.model_draft = _stand_in(server.model_draft_hf_repo)
        server.model_hf_repo = server.model_hf_file = server.model_draft_hf_repo = None
        server.offline, server.n_threads = True, 1
        # The suite passes --no-jinja unless a test says otherwise, and slotwise refuses that flag.
        server.jinja = server.jinja or PLAN["slotwise"]
        with mock.patch.object(utils, "time", _UNHURRIED):
            if PLAN["reuse"]:
                _start_or_reuse(server, start)
            else:
                start(server, START_SECONDS)

    return start_locally


def _start_or_reuse(server, start):
    """Starting takes most of a test's time, so a server that a test leaves running serves the next with its flags."""
    flags = repr(sorted((name, value) for name, value in vars(server).items() if name != "server_port"))
    kept = _kept.pop(flags, None)
    if kept and kept.process.poll() is None:
        server.process, server.server_port = kept.process, kept.server_port
    else:
        server.server_port = free_port()
        start(server, START_SECONDS)
        utils.server_instances.remove(server)
    _kept[flags] = copy.copy(server)
    if len(_kept) > MOST_KEPT:
        _kept.pop(next(iter(_kept))).stop()


def _stand_in(repository: str | None) -> str:
    """Without a repository the test wants a router with no model, and any model will do."""
    name = (repository or "stories260K").removesuffix("-GGUF")
    for ending, path in PLAN["models"].items():
        if name.endswith(ending):
            return path
    return pytest.skip("needs a model that has no stand-in")
