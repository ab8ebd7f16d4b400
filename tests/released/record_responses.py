"""Write a store of responses with the code of a release, and what its routes showed of it.

cd CHECKOUT_OF_THE_RELEASE && python -m tests.released.record_responses
"""

import contextlib
import json
import lzma
import sqlite3
import tempfile
from pathlib import Path

from tests.responses.conftest import ENDLESS, RELEASED, keyed, say
from tests.support import echo
from tests.support.server import sse_events, wait_for


def shown(server, route):
    reply = server.http.get(route).raise_for_status()
    return list(sse_events(reply.text.splitlines())) if "stream=true" in route else reply.json()


def record(folder):
    echo.write(str(model := folder / "echo.gguf"))
    with keyed(folder, model) as (server, gpt):
        plain = gpt.responses.create(input=say("Eins."), metadata={"a": "b"})
        first, *_ = gpt.responses.create(input=say("Zwölf."), previous_response_id=plain.id, stream=True)
        # It waits behind the others, so that its log is short.
        *others, interrupted = (gpt.responses.create(input=ENDLESS, background=True) for _ in range(3))
        with contextlib.closing(sqlite3.connect(folder / "data/responses.sqlite")) as database:
            wait_for(lambda: database.execute("SELECT count(DISTINCT record) FROM chunks").fetchone() == (4,))
        server.process.kill()
    with keyed(folder, model) as (server, gpt):
        for response in others:
            gpt.responses.delete(response.id)
        ids, views = (plain.id, first.response.id, interrupted.id), ("", "?stream=true", "/input_items")
        routes = {
            route: shown(server, route) for route in (f"/v1/responses/{id}{view}" for id in ids for view in views)
        }
    (RELEASED / "responses-1.json").write_text(json.dumps({"last": first.response.id, "routes": routes}) + "\n")
    (RELEASED / "responses-1.sqlite.xz").write_bytes(lzma.compress((folder / "data/responses.sqlite").read_bytes()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        record(Path(name))
