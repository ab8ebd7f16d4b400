"""Write a store with an unfinished background response, with the code of a release.

cd CHECKOUT_OF_THE_RELEASE && python -m tests.released.record_jobs
"""

import lzma
import tempfile
from pathlib import Path

from tests.responses.conftest import ENDLESS, RELEASED
from tests.restarts.service import Service, read_on


def record(folder):
    (model := folder / "echo.gguf").write_bytes(lzma.decompress((RELEASED / "echo-llama.gguf.xz").read_bytes()))
    with Service(folder, model, "--spec-type", "none") as service:
        service.start()
        id = service.gpt.responses.create(input=ENDLESS * 2, background=True, max_output_tokens=1500).id
        events = []
        read_on(service, id, events, lambda: len(events) > 20)
        service.stop()
    (RELEASED / "jobs-1.sqlite.xz").write_bytes(lzma.compress((folder / "data/responses.sqlite").read_bytes()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        record(Path(name))
