"""Ten times the usual size must cost about ten times as much, and past each limit the refusal must come at once.

Each load gets a fresh server on the echo model. Its cost is the CPU time of all its processes and the rise in their
peak memory. Attention is quadratic in any server, so a conversation is sent once before its time is counted, and is
then found in the cache. The refusals are tried with the default limits, under a memory cap. Linux only.
"""

import asyncio
import contextlib
import json
import re
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from bench.results import markdown
from runtime.settings.schema import Limits
from tests.reliability import costly, wire
from tests.reliability.dialects import CHAT, COMPLETIONS, NATIVE
from tests.reliability.saboteur import background, unfinished
from tests.support import echo
from tests.support.server import Server, serving, wait_for

LIMITS = Limits()
# Linear growth is 10 times; quadratic would be 100.
MOST_GROWTH = 20
# Costs below these are within the noise of the clock and the allocator.
LEAST_SECONDS, LEAST_MEGABYTES = 0.05, 2.0
REFUSAL_SECONDS = 1.0
HEADROOM = 512 << 20
REPEATS = 10
LARGE = {"type": "boolean", "description": "x" * 1_000_000}
STOPS = [f"{n:1000}" for n in range(256)]
LONG = {"prompt": "word " * 6000, "max_tokens": 1}


def messages(count: int) -> dict:
    turns = [{"role": ("user", "assistant")[n % 2], "content": f"Turn {n}."} for n in range(count - 1)]
    return {"messages": [{"role": "system", "content": "Be brief."}, *turns], "max_tokens": 1}


def tools(count: int) -> dict:
    schemas = [{"type": "object", "properties": {f"path{n}": {"type": "string"}}} for n in range(count)]
    functions = [{"name": f"tool{n}", "parameters": schema} for n, schema in enumerate(schemas)]
    return messages(2) | {"tools": [{"type": "function", "function": function} for function in functions]}


def once(server: Server, path: str, body: dict, status: int = 200) -> float:
    before = cpu_seconds(server)
    response = server.http.post(path, json=body)
    assert response.status_code == status, response.text[:400]
    return cpu_seconds(server) - before


def outside_engine(server: Server, body: dict) -> float:
    """For a cost that only a first request has: the engine's time is left out, since that is its prompt's attention."""
    [engine] = server.engines()
    before = sum(engine.cpu_times()[:4])
    return once(server, CHAT.path, body) - (sum(engine.cpu_times()[:4]) - before)


def prompts(count: int, **shared: object) -> dict:
    return {"prompt": [f"Prompt {n}" for n in range(count)], "n_predict": 1, **shared}


def converse(server: Server, body: dict) -> float:
    server.post(CHAT.path, **body)
    before = cpu_seconds(server)
    for _ in range(REPEATS):
        server.post(CHAT.path, **body)
    return cpu_seconds(server) - before


async def flood(server: Server, count: int, while_queued: Callable[[], None] = lambda: None) -> float:
    """The engine is stopped until all the requests wait at once."""
    before = cpu_seconds(server)
    [engine] = server.engines()
    engine.suspend()
    async with contextlib.AsyncExitStack() as stack:
        stack.callback(engine.resume)
        bodies = ({"prompt": f"Request {n}", "n_predict": 1} for n in range(count))
        opened = [await stack.enter_async_context(wire.sending(server.port, NATIVE.path, body)) for body in bodies]
        # Listing the queue costs as much as it is long, so first wait for the front to come to rest.
        _wait_until_quiet(psutil.Process(server.process.pid))
        wait_for(lambda: len(unfinished(server)) == count, "a full queue")
        while_queued()
        engine.resume()
        for reader, _ in opened:
            status, reply = await wire.read_whole(reader)
            assert status == 200, reply
    return cpu_seconds(server) - before


def _wait_until_quiet(process: psutil.Process) -> None:
    wait_for(lambda: not process.cpu_percent(0.3), "the front to take in every request")


# A load returns the CPU seconds that it cost.
Load = Callable[[Server, int], float]
LOADS: dict[str, tuple[int, Load]] = {
    "messages": (200, lambda server, count: converse(server, messages(count))),
    "tools": (50, lambda server, count: converse(server, tools(count))),
    "queued requests": (200, lambda server, count: asyncio.run(flood(server, count))),
    "`$ref`s in a strict tool": (50, lambda server, n: outside_engine(server, messages(2) | costly.references(n))),
    "prompts with a 1 MB schema": (400, lambda server, n: once(server, NATIVE.path, prompts(n, json_schema=LARGE))),
    "prompts with 256 kB of stop strings": (100, lambda server, n: once(server, NATIVE.path, prompts(n, stop=STOPS))),
    "choices of a 30 kB prompt": (12, lambda server, n: once(server, COMPLETIONS.path, {**LONG, "n": n})),
    "kB past the context": (1000, lambda server, n: once(server, CHAT.path, CHAT.body("some words" * 100 * n), 400)),
    "control tokens": (2000, lambda server, n: once(server, "/tokenize", {"content": "<|im_start|>a" * n})),
}


def oversized() -> dict[str, bytes]:
    """A body just past each limit, by the flag that its refusal must name."""
    chat = messages(2)
    bodies = {
        "--max-body-size": chat | {"user": "x" * LIMITS.max_body_size},
        "--max-messages": messages(LIMITS.max_messages + 1),
        "--max-tools": tools(LIMITS.max_tools + 1),
        "--max-stop-strings": chat | {"stop": [f"stop{n}" for n in range(LIMITS.max_stop_strings + 1)]},
        "--max-json-containers": chat | {"more": [[]] * LIMITS.max_json_containers},
        "--max-choices": chat | {"n": LIMITS.max_choices + 1},
        "--max-grammar-size": chat | {"grammar": f'root ::= "{"x" * LIMITS.max_grammar_size}"'},
    }
    nested = b'{"messages": ' + b"[" * 100_000 + b"]" * 100_000 + b"}"
    return {flag: json.dumps(body).encode() for flag, body in bodies.items()} | {"--max-json-depth": nested}


@contextlib.contextmanager
def fresh_server(model: Path, *flags: object) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder, serving(folder, "-m", model, "-np", 4, *flags) as server:
        converse(server, tools(1))
        yield server


def processes(server: Server) -> list[psutil.Process]:
    return [psutil.Process(server.process.pid), *server.engines(), *server.fork_servers(), *server.workers()]


def cpu_seconds(server: Server) -> float:
    """A worker that has ended counts with its fork server."""
    return sum(sum(process.cpu_times()[:4]) for process in processes(server))


def peak_megabytes(server: Server) -> float:
    """Workers start with the pages of their fork server, so of these only the largest counts."""
    peaks = [
        int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{p.pid}/status").read_text())[0]) for p in processes(server)
    ]
    return (sum(peaks[:3]) + max(peaks[3:], default=0)) / 1000


def cost(model: Path, load: Load, count: int) -> tuple[float, float]:
    with fresh_server(model, "-c", 131072, "--hang-timeout", 600, "--max-work-memory", 4096) as server:
        before = peak_megabytes(server)
        return load(server, count), peak_megabytes(server) - before


def cap_memory(server: Server) -> None:
    for process in processes(server):
        cap = process.memory_info().data + HEADROOM
        process.rlimit(psutil.RLIMIT_DATA, (cap, cap))


def costly_requests(model: Path) -> list[list[str]]:
    """How each costly request ends and when, and the longest that a one-token request takes meanwhile."""
    bodies = {kind.__name__.replace("_", " "): messages(2) | kind() for kind in costly.KINDS}
    bodies["4,096 prompts with a 1 MB schema"] = prompts(4096, json_schema=LARGE)
    bodies["an 8 MB message"] = CHAT.body("some words" * 800_000)
    rows = []
    with fresh_server(model, "-c", 131072) as server:
        cap_memory(server)
        for name, body in bodies.items():
            began, waits = time.perf_counter(), []
            reply = background(server.http.post, CHAT.path if "messages" in body else COMPLETIONS.path, json=body)
            while not reply.done():
                asked = time.perf_counter()
                server.post("/tokenize" if "prompt" in body else NATIVE.path, prompt="Hello", n_predict=1)
                waits.append(time.perf_counter() - asked)
                time.sleep(0.05)
            status, flags = reply.result().status_code, re.findall(r"--[a-z-]+", reply.result().text[:400])
            assert status in (200, 400), reply.result().text[:400]
            ending = " ".join([str(status), *(f"`{flag}`" for flag in flags)])
            rows.append([name, ending, f"{time.perf_counter() - began:.1f}", f"{max(waits):.2f}"])
    return rows


def refusals(model: Path) -> dict[str, float]:
    """The seconds that each refusal takes."""
    seconds = {}

    def refuse(flag: str, body: bytes, status: int = 400) -> None:
        began = time.perf_counter()
        response = server.http.post(CHAT.path, content=body)
        seconds[flag] = time.perf_counter() - began
        assert response.status_code == status, (flag, response.text)
        assert flag in response.text, response.text

    with fresh_server(model, "-c", 4096, "--hang-timeout", 600) as server:
        cap_memory(server)
        for flag, body in oversized().items():
            refuse(flag, body)
        one_more = json.dumps(messages(2)).encode()
        asyncio.run(flood(server, LIMITS.max_queue + 4, lambda: refuse("--max-queue", one_more, 503)))
    return seconds


def main() -> int:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    problems, rows = [], []
    with tempfile.TemporaryDirectory() as folder:
        echo.write(str(model := Path(folder, "echo.gguf")))
        for name, (usual, load) in LOADS.items():
            (seconds, megabytes), (more_seconds, more_megabytes) = (cost(model, load, n) for n in (usual, 10 * usual))
            growth = more_seconds / max(seconds, LEAST_SECONDS), more_megabytes / max(megabytes, LEAST_MEGABYTES)
            figures = f"{seconds:.2f} to {more_seconds:.2f}", f"{megabytes:.0f} to {more_megabytes:.0f}"
            rows.append([f"{usual:,} to {10 * usual:,} {name}", *figures])
            if max(growth) > MOST_GROWTH:
                problems.append(f"the cost of {name} grows faster than their number")
        print(markdown(["load", "CPU, s", "added peak memory, MB"], rows), end="\n\n", flush=True)
        header = ["costly request", "ends with", "after, s", "a neighbour's longest wait, s"]
        print(markdown(header, costly_requests(model)), end="\n\n", flush=True)
        times = refusals(model)
    print(markdown(["past the limit", "refused in, s"], [[f"`{flag}`", f"{s:.3f}"] for flag, s in times.items()]))
    problems += [f"the refusal past {flag} is slow" for flag, seconds in times.items() if seconds > REFUSAL_SECONDS]
    print("", *problems or ["no problems"], sep="\n")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
