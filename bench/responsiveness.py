"""Whether heavy work holds up anybody else: status routes during a long prefill, and a stream beside a long chat."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path

from bench.servers import THREADS
from bench.workloads import prose
from tests.support.server import serving


def while_running(work: Future[object], probe: Callable[[], object], rest: float = 0.0) -> str:
    times = []
    while not work.done():
        began = time.perf_counter()
        probe()
        times.append((time.perf_counter() - began) * 1000)
        time.sleep(rest)
    work.result()
    return f"median {statistics.median(times):.1f} ms, worst {max(times):.1f} ms of {len(times)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    flags = ["-m", parser.parse_args().model, "-t", THREADS, "-c", 8192]
    with tempfile.TemporaryDirectory() as folder, serving(folder, *flags) as server, ThreadPoolExecutor(1) as thread:
        for seed, route in enumerate(("/slots", "/slots/0", "/requests")):
            prefill = thread.submit(server.post, "/completion", prompt=prose(seed, 200), n_predict=1)
            print(f"{route} during a prefill:", while_running(prefill, partial(server.get, route), rest=0.02))
        for count in (200, 2000):
            messages = [{"role": ("user", "assistant")[i % 2], "content": prose(count + i, 13)} for i in range(count)]
            with server.stream("/completion", prompt="Once upon a time", ignore_eos=True) as events:
                next(events)
                counting = thread.submit(server.post, "/v1/chat/completions/input_tokens", messages=messages)
                print(f"a stream's next event beside {count} messages:", while_running(counting, partial(next, events)))


if __name__ == "__main__":
    main()
