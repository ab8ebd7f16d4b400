import contextlib
import lzma
from pathlib import Path

import openai
import pytest

from tests.dialects import TEMPLATE
from tests.support.echo import cue
from tests.support.server import serving

RELEASED = Path(__file__).parents[1] / "released"
CONTEXT = 16384
FLAGS = "-np", 2, "-c", CONTEXT, "--chat-template-file", TEMPLATE, "--api-key", "ann,bob", "--spec-type", "none"
FLAGS += "--store-days", 36500
# The echo model repeats this until the context is full, which takes it some seconds.
ENDLESS = "".join(f"{number}," for number in range(1000, 1220))


def client(server, key="ann"):
    http = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key=key, max_retries=0, http_client=http)


def say(text):
    return cue(f"<think>\n\n</think>\n\n{text}")


@contextlib.contextmanager
def keyed(folder, model, *flags, **options):
    """A server, and the SDK's client for it. The server's own `http` has the same key."""
    with serving(folder, "-m", model, *FLAGS, *flags, **options) as server, client(server) as gpt:
        server.http.headers["Authorization"] = "Bearer ann"
        yield server, gpt


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("responses")


@pytest.fixture(scope="package")
def servers(folder, echo_model):
    """One on each event loop, with one data folder. It starts with the file that the first release of it wrote."""
    (folder / "data").mkdir()
    (folder / "data/responses.sqlite").write_bytes(lzma.decompress((RELEASED / "responses-1.sqlite.xz").read_bytes()))
    with keyed(folder, echo_model, "--loop", "asyncio") as first, keyed(folder, echo_model, "--loop", "trio") as second:
        yield {"asyncio": first, "trio": second}
    for server, _ in first, second:
        assert "Traceback" not in server.log()


@pytest.fixture(params=["asyncio", "trio"])
def loop(request):
    return request.param


@pytest.fixture
def server(servers, loop):
    return servers[loop][0]


@pytest.fixture
def gpt(servers, loop):
    return servers[loop][1]


@pytest.fixture
def other(servers, loop):
    """The server that shares the folder, and its client."""
    return servers["trio" if loop == "asyncio" else "asyncio"]
