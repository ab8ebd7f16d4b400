import json
from pathlib import Path

import pytest

from tests.clients.conftest import box  # noqa: F401
from tests.clients.packages import python_with
from tests.dialects.routes import call
from tests.ollama.conftest import PICTURE
from tests.support.echo import WIDTH, cue
from tests.support.server import serving

pytestmark = pytest.mark.slow
URL = "http://127.0.0.1:8080"
PACKAGES = "ollama==0.6.5", "langchain-ollama==1.2.0", "litellm==1.114.2"


@pytest.fixture(scope="module")
def open_server(tmp_path_factory, store):
    with serving(tmp_path_factory.mktemp("clients"), "--models-dir", store, "-np", 1, "-c", 4096) as server:
        yield server


@pytest.mark.parametrize("client", ["ollama", "langchain", "litellm"])
def test_a_tool_loop_with_reasoning(open_server, box, client):  # noqa: F811
    python = python_with("ollama-0.6.5-langchain-1.2.0-litellm-1.114.2", *PACKAGES)
    question = cue(
        f"<think>\nBoth.\n</think>\n\n{call('weather', {'city': 'Oslo'})}\n{call('weather', {'city': 'Köln'})}"
    )
    box.connect(open_server.port)
    script = Path(__file__).with_name("clients.py")
    variables = {"OLLAMA_HOST": URL, "OLLAMA_API_BASE": URL, "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    printed = box.run(
        python, "-I", script, client, URL, json.dumps([question, cue("Wet in both."), PICTURE]), **variables
    )
    result = json.loads(printed.splitlines()[-1])
    assert (result["cities"], result["thinking"], result["widths"]) == (["Oslo", "Köln"], "Both.", [WIDTH] * 2)
    assert "".join(result["pieces"]) == "Wet in both."
    assert len(result["pieces"]) > 2
