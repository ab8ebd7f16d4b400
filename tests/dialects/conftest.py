from unittest import mock

import anthropic
import openai
import pytest

from tests.dialects import TEMPLATE
from tests.support import echo
from tests.support.server import serving

FILL_IN = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    """An echo model that every route can use: it has fill-in tokens, and a template with tools and reasoning."""
    folder = tmp_path_factory.mktemp("dialects")
    with mock.patch.object(echo, "SPECIAL", FILL_IN + echo.SPECIAL):
        echo.write(str(folder / "echo.gguf"))
    # An infill's suffix is cut to a quarter of the batch size, and has to hold a whole cue.
    flags = "-np", 4, "-c", 8192, "-b", 5000, "--chat-template-file", TEMPLATE
    with serving(folder, "-m", folder / "echo.gguf", *flags) as server:
        yield server


@pytest.fixture(scope="package")
def strict_server(tmp_path_factory, echo_model):
    """One slot, low limits and the debug log."""
    flags = """
        -np 1 -c 131072 --log-level debug --log-format json --max-body-size 100000 --max-json-depth 12 --body-timeout 1
        --max-messages 3 --max-tools 3 --max-stop-strings 3 --max-choices 3 --max-inputs 4 --max-queue 3
    """
    with serving(tmp_path_factory.mktemp("strict"), "-m", echo_model, *flags.split()) as server:
        yield server


@pytest.fixture(scope="package")
def gpt(server):
    http = openai.DefaultHttpxClient(trust_env=False)
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0, http_client=http) as client:
        yield client


@pytest.fixture(scope="package")
def claude(server):
    http = anthropic.DefaultHttpxClient(trust_env=False)
    with anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0, http_client=http) as client:
        yield client
