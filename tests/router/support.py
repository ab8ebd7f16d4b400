import contextlib

from tests.support.server import sse_events, wait_for


def statuses(server):
    return {model["id"]: model["status"]["value"] for model in server.get("/models")["data"]}


def wait_until(server, **expected):
    wait_for(lambda: expected.items() <= statuses(server).items(), str(expected), every=0.05)


def refusal(response):
    return response.status_code, response.json()["error"]["message"]


@contextlib.contextmanager
def watching(server):
    with server.http.stream("GET", "/models/sse") as response:
        yield sse_events(response.iter_lines())


def next_event(events, name):
    return next(event for event in events if event["event"] == name)
