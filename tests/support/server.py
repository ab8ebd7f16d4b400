"""A real slotwise process on loopback."""

import contextlib
import functools
import json
import os
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil
from platformdirs import user_cache_path

ROOT = Path(__file__).parents[2]
SLOTWISE = [sys.executable, "-m", "api"]
PATIENCE = 120
# A start is mostly imports, and they compile the source anew wherever bytecode is not written.
_BYTECODE = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(user_cache_path("slotwise-dev") / "bytecode")}
# The log of each server that this process has started, and how many bytes of it `new_restarts` has read.
_logs: dict[Path, int] = {}
_ports: set[int] = set()


def free_port():
    """Never the same twice, in any of pytest's workers, since whoever got one may not be listening on it yet."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
    while True:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        # Linux offers only odd ports here, so the lowest bit cannot tell the workers apart.
        if port not in _ports and port // 2 % workers == worker:
            _ports.add(port)
            return port


def wait_for(condition, what="the condition", *, every=0.01):
    """Poll until `condition()` is true, and return its value. The deadline only keeps a failure from hanging."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(every)
    return value


def sse_events(lines):
    """The JSON of each `data:` line."""
    return (json.loads(line[6:]) for line in lines if line.startswith("data: {"))


def children(pid, module):
    """The living processes of `module` that a server has started."""
    found = []
    for child in psutil.Process(pid).children():
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [child] * (module in child.cmdline())
    return found


def new_restarts():
    """The line that a server has logged for each engine restart since the last call, with the lines before it."""
    found = []
    for path, start in _logs.items():
        with contextlib.suppress(FileNotFoundError), path.open("rb") as log:
            log.seek(start)
            lines = [line for line in log if line.endswith(b"\n")]
            _logs[path] += sum(map(len, lines))
            ends = [number for number, line in enumerate(lines, 1) if b"restarting the engine" in line]
            found += [b"".join(lines[:end][-40:]).decode(errors="replace") for end in ends]
    return found


@dataclass
class Server:
    process: subprocess.Popen
    url: str
    port: int
    http: httpx.Client
    log_path: Path

    def log(self):
        return self.log_path.read_text(errors="replace")

    def get(self, route):
        return _json(self.http.get(route))

    def post(self, route, **body):
        return _json(self.http.post(route, json=body))

    @contextlib.contextmanager
    def stream(self, route, **body):
        """An iterator over a streamed reply's events. Leaving the block disconnects."""
        with self.http.stream("POST", route, json={**body, "stream": True}) as response:
            assert response.status_code == 200, response.read()
            yield sse_events(response.iter_lines())

    def engines(self):
        return children(self.process.pid, "actors.engine")

    def fork_servers(self):
        return children(self.process.pid, "actors.workers")

    def workers(self):
        return [worker for server in self.fork_servers() for worker in server.children()]

    def healthy(self):
        assert self.process.poll() is None, self.log()
        with contextlib.suppress(httpx.TransportError):
            return self.http.get("/health").status_code == 200
        return False


_tls = functools.cache(httpx.create_ssl_context)


def _json(response):
    assert response.status_code == 200, response.text
    return response.json()


def on_device(_folder):
    """Provides a server's devices, and the environment that selects them. `pytest --device` replaces this."""
    return contextlib.nullcontext({})


@contextlib.contextmanager
def serving(folder, *flags, env=None, wait=True, command=None, stdin=None):
    """Run `slotwise serve FLAGS` with its cache and log in `folder`; one folder used twice is a restart."""
    port = free_port()
    log_path = Path(folder) / f"server-{port}.log"
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("LLAMA_", "SLOTWISE_"))}
    # One thread: the test models are tiny, and spinning workers would fight the test for the cores.
    defaults = {"SLOTWISE_CACHE_DIR": str(Path(folder) / "cache"), "LLAMA_ARG_THREADS": "1"}
    defaults["SLOTWISE_DATA_DIR"] = str(Path(folder) / "data")
    command = [*(command or SLOTWISE), "serve", "--port", str(port), *map(str, flags)]
    url = f"http://127.0.0.1:{port}"
    with (
        on_device(folder) as placed,
        log_path.open("w") as log,
        httpx.Client(base_url=url, timeout=PATIENCE, trust_env=False, verify=_tls()) as http,
    ):
        environment = inherited | _BYTECODE | defaults | placed | (env or {})
        process = subprocess.Popen(command, cwd=ROOT, stdin=stdin, stdout=log, stderr=log, env=environment)
        _logs[log_path] = 0
        server = Server(process, url, port, http, log_path)
        try:
            if wait:
                wait_for(server.healthy, "a healthy server", every=0.05)
            yield server
        finally:
            process.terminate()
            try:
                process.wait(PATIENCE)
            finally:
                process.kill()
