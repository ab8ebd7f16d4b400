"""Batches for the echo model, and a client that follows them."""

import contextlib
import json
from dataclasses import dataclass

from tests.support.echo import cue
from tests.support.server import Server, wait_for

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
ENDED = ("completed", "failed", "cancelled", "expired")
# With --context-shift, such a reply runs until it is withdrawn.
ENDLESS = {"prompt": "e" * 50, "ignore_eos": True, "max_tokens": 10**9}


def chat(script, **fields):
    return {"model": "m", "messages": [{"role": "user", "content": cue(script)}], **fields}


def line(custom_id, body, url=CHAT):
    return {"custom_id": custom_id, "method": "POST", "url": url, "body": body}


def saying(count, **fields):
    """Lines whose replies are their own ids."""
    return [line(f"line-{number}", chat(f"line-{number}", **fields)) for number in range(count)]


def jsonl(lines):
    return b"".join((each if isinstance(each, bytes) else json.dumps(each).encode()) + b"\n" for each in lines)


def text_of(result):
    return result["response"]["body"]["choices"][0]["message"]["content"]


@dataclass
class User:
    server: Server
    name: str = ""

    @property
    def headers(self):
        return {"Authorization": f"Bearer secret-of-{self.name}"} if self.name else {}

    def send(self, method, route, **options):
        return self.server.http.request(method, route, headers=self.headers, **options)

    def json(self, method, route, **options):
        response = self.send(method, route, **options)
        assert response.status_code == 200, response.text
        return response.json()

    def upload(self, lines, purpose="batch"):
        data = lines if isinstance(lines, bytes) else jsonl(lines)
        return self.json("POST", "/v1/files", files={"file": ("in.jsonl", data)}, data={"purpose": purpose})["id"]

    def start(self, lines, endpoint=CHAT, **fields):
        body = {"input_file_id": self.upload(lines), "endpoint": endpoint, "completion_window": "24h", **fields}
        return self.json("POST", "/v1/batches", json=body)["id"]

    def batch(self, id):
        return self.json("GET", f"/v1/batches/{id}")

    def until(self, id, condition):
        return wait_for(lambda: condition(batch := self.batch(id)) and batch, "the batch", every=0.05)

    def done(self, id, count):
        return self.until(id, lambda batch: batch["request_counts"]["completed"] >= count)

    def ended(self, id):
        return self.until(id, lambda batch: batch["status"] in ENDED)

    def cancel(self, id):
        self.json("POST", f"/v1/batches/{id}/cancel")
        return self.ended(id)

    def results(self, batch):
        """The lines of the output file, and those of the error file."""
        files = batch["output_file_id"], batch["error_file_id"]
        contents = (self.send("GET", f"/v1/files/{id}/content").content if id else b"" for id in files)
        return [list(map(json.loads, content.splitlines())) for content in contents]

    def run(self, lines, endpoint=CHAT):
        return self.results(self.ended(self.start(lines, endpoint)))

    @contextlib.contextmanager
    def busy(self, **fields):
        """An interactive reply runs during the block, so no line of a batch does."""
        body = ENDLESS | {"stream": True} | fields
        with self.server.http.stream("POST", "/completion", headers=self.headers, json=body) as response:
            lines = response.iter_lines()
            next(each for each in lines if each.startswith("data:"))
            yield


def check_all_answered(user, id, count):
    batch = user.ended(id)
    output, errors = user.results(batch)
    assert (batch["status"], errors) == ("completed", [])
    assert [(result["custom_id"], text_of(result)) for result in output] == [(f"line-{n}",) * 2 for n in range(count)]
    assert batch["request_counts"] == {"total": count, "completed": count, "failed": 0}
