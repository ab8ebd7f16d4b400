"""The pytest plugin by which `bench.dropin` runs llama-server's tests on local models and on loopback alone."""

import contextlib
import copy
import importlib
import ipaddress
import json
import os
import sys
import tempfile
import time
import types
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

import pytest
import requests

from bench import dropin_router, dropin_vision
from tests.media.site import site
from tests.support.server import free_port

PLAN = json.loads(os.environ["DROPIN_PLAN"])
START_SECONDS = 60
MOST_KEPT = 3

# The suite imports wget for downloads, and none may happen.
sys.modules["wget"] = types.ModuleType("wget")
utils = importlib.import_module("utils")
_kept = {}
_sites = contextlib.ExitStack()
# The suite asks a starting server for its health a hundred times a second, which takes a core from it.
_UNHURRIED = types.SimpleNamespace(time=time.time, sleep=lambda _: time.sleep(0.2))


def pytest_configure():
    sys.addaudithook(_stay_on_loopback)
    utils.ServerPreset.load_all = staticmethod(lambda: None)
    utils.download_file = lambda url, output_file_path=None: _stand_in(url)
    utils.ServerProcess.start = _start_locally(utils.ServerProcess.start)
    pictures = _sites.enter_context(site(dropin_vision.files()))
    requests.Session.request = _request_locally(requests.Session.request, pictures.url)


def pytest_unconfigure():
    for server in _kept.values():
        server.stop()
    _sites.close()


@pytest.fixture(autouse=True)
def _own_folder(request, tmp_path, monkeypatch):
    """The router's tests write their presets and caches into the suite's own folder."""
    if _is_routed():
        monkeypatch.setattr(request.module, "TMP_DIR", str(tmp_path))
        with dropin_router.hub_and_cache(tmp_path, PLAN["models"]) as variables:
            for name, value in variables.items():
                monkeypatch.setenv(name, value)
            yield
    else:
        yield


def _is_routed() -> bool:
    return any(f"/test_{name}.py::" in os.environ["PYTEST_CURRENT_TEST"] for name in dropin_router.MODULES)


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


def _request_locally(request, site_url):
    """Tests download pictures, and name URLs for the server to fetch. The audit hook cannot stop the server."""

    def local(url):
        parts = urlsplit(url)
        foreign = parts.scheme in ("http", "https") and not _is_loopback(parts.hostname)
        return f"{site_url}/{parts.path.rpartition('/')[2]}" if foreign else url

    def within(value):
        if isinstance(value, dict):
            return {key: within(item) for key, item in value.items()}
        if isinstance(value, list):
            return [within(item) for item in value]
        return local(value) if isinstance(value, str) and value.startswith("http") else value

    def request_locally(session, method, url, json=None, **options):
        return request(session, method, local(url) if url.endswith(".png") else url, json=within(json), **options)

    return request_locally


def _start_locally(start):
    def start_locally(server, timeout_seconds=None):
        # One test puts a foreign address there, and counts on --host to win.
        os.environ.pop("LLAMA_ARG_HOST", None)
        if not all(map(_is_loopback, server.server_host.split(","))):
            pytest.skip("reaches beyond loopback")
        if server.server_tools or server.ui_mcp_proxy:
            pytest.skip("has the server run commands or open connections")
        if _is_routed():
            if server.model_hf_repo:
                _stand_in(server.model_hf_repo)
            server.n_threads = 1
            return _start_unhurried(start, server)
        # As `-hf` would fetch it. The suite has no field for --mmproj.
        os.environ.pop("LLAMA_ARG_MMPROJ", None)
        server.sees = getattr(server, "sees", False) or "tinygemma3" in (server.model_hf_repo or "")
        if server.sees and not server.no_mmproj:
            os.environ["LLAMA_ARG_MMPROJ"] = _stand_in("mmproj")
        if server.lora_files:
            server.model_file = _stand_in("phrases")
        elif server.model_hf_repo or not server.model_file:
            server.model_file = _stand_in(server.model_hf_repo)
        if server.model_draft_hf_repo:
            server.model_draft = _stand_in(server.model_draft_hf_repo)
        server.model_hf_repo = server.model_hf_file = server.model_draft_hf_repo = None
        # The suite counts on its downloads to have made this folder.
        if server.slot_save_path == "./tmp":
            server.slot_save_path = tempfile.mkdtemp(prefix="slots-", dir=Path(PLAN["results"]).parent)
        server.offline, server.n_threads = True, 1
        return _start_or_reuse(server, start) if PLAN["reuse"] else _start_unhurried(start, server)

    return start_locally


def _start_unhurried(start, server):
    with mock.patch.object(utils, "time", _UNHURRIED):
        start(server, START_SECONDS)


def _start_or_reuse(server, start):
    """Starting takes most of a test's time, so a server that a test leaves running serves the next with its flags."""
    flags = repr(sorted((name, value) for name, value in vars(server).items() if name != "server_port"))
    kept = _kept.pop(flags, None)
    if kept and kept.process.poll() is None:
        server.process, server.server_port = kept.process, kept.server_port
    else:
        server.server_port = free_port()
        _start_unhurried(start, server)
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
