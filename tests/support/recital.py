"""Raw prompts for the echo model, and what it must answer to them."""

import random
import re
import string
from concurrent.futures import ThreadPoolExecutor

from tests.support.echo import DISTANCE
from tests.support.server import sse_events


def letters(seed, count):
    return "".join(random.Random(seed).choices(string.ascii_letters, k=count))


def recital(prompt, count):
    """The echo model's first `count` tokens after a raw prompt of at least DISTANCE bytes."""
    return (prompt[-DISTANCE:] * (count // DISTANCE + 1))[:count]


def recite(server, prompt, count=8, **fields):
    """Complete a raw prompt, check every byte, and return the reply."""
    reply = server.post("/completion", prompt=prompt, n_predict=count, **fields)
    assert reply["content"] == recital(prompt, count)
    return reply


def evaluated(reply):
    return reply["timings"]["prompt_n"]


def together(function, items):
    items = list(items)
    with ThreadPoolExecutor(len(items)) as threads:
        return list(threads.map(function, items))


def engine(server):
    """The live feed's view of the pool and the other tiers."""
    with server.http.stream("GET", "/slots/live") as response:
        return next(sse_events(response.iter_lines()))["models"][0]["engine"]


def metric(server, name):
    return float(re.search(rf"^{name} (\S+)", server.http.get("/metrics").text, re.MULTILINE)[1])


def latest(server):
    """The request that ended last, as /requests shows it."""
    return max(server.get("/requests")["recent"], key=lambda request: request["job"])
