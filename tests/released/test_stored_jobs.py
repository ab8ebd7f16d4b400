import contextlib
import lzma
import sqlite3

from tests.responses.conftest import ENDLESS, RELEASED
from tests.restarts.service import Service, read_on, text_of
from tests.support.recital import recital


def test_a_response_that_a_release_left_unfinished_goes_on(tmp_path):
    (tmp_path / "data").mkdir()
    for name, path in ("echo-llama.gguf.xz", "echo.gguf"), ("jobs-1.sqlite.xz", "data/responses.sqlite"):
        (tmp_path / path).write_bytes(lzma.decompress((RELEASED / name).read_bytes()))
    with contextlib.closing(sqlite3.connect(tmp_path / "data/responses.sqlite")) as database:
        (id,) = database.execute("SELECT DISTINCT id FROM records JOIN job_tokens ON record = number").fetchone()
    with Service(tmp_path, tmp_path / "echo.gguf", "--store-days", 36500) as service:
        service.start()
        events = read_on(service, id, [])
    assert text_of(events) == events[-1].response.output_text == recital(f"{ENDLESS}.\n.assistant\n", 1500)
