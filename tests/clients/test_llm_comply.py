"""llm-comply checks replies against the OpenAPI documents of Responses, Chat Completions and Messages."""

import json

import pytest

from tests.clients.packages import from_pypi
from tests.dialects import TEMPLATE
from tests.dialects.routes import call
from tests.support import projector
from tests.support.echo import cue
from tests.support.server import serving

pytestmark = pytest.mark.slow

# The suite cannot send a script, so the template ends the last message with the one that the request calls for.
SCRIPTS = {
    "CALL": call("get_weather", {"location": "San Francisco"}),
    "THOUGHT": "<think>\n15 times 37 is 555.\n</think>\n\n555",
    "ANSWER": "Hello to you.",
}
SCRIPTED = """
{%- set prompt %}ORIGINAL{% endset %}
{%- set header = "<|im_end|>\\n<|im_start|>assistant\\n" %}
{%- if prompt.endswith(header) %}
    {{- prompt[:-(header | length)] }}
    {{- CALL if tools else THOUGHT if "Show your reasoning" in prompt else ANSWER }}
    {{- header }}
{%- else %}
    {{- prompt }}
{%- endif %}"""
# The suite skips its tests of reasoning unless it knows the model's name. A server of one model takes any name.
MODELS = {"open-responses": "deepseek-r1", "openai-chat": "deepseek-r1", "anthropic": "claude-4"}
TESTS = {"open-responses": 13, "openai-chat": 9, "anthropic": 9}
# These want a 400 for a request that names no model, which is answered here as by llama-server.
NO_MODEL = {"error-handling", "chat-error-handling"}
# This one warns that a request without `max_tokens` is answered.
NO_LIMIT = {"anth-error-handling"}


@pytest.fixture(scope="module")
def server(tmp_path_factory, echo_model):
    folder = tmp_path_factory.mktemp("comply")
    template = SCRIPTED.strip()
    for name, script in SCRIPTS.items():
        template = template.replace(name, json.dumps(cue(script)))
    (folder / "scripted.jinja").write_text(template.replace("ORIGINAL", TEMPLATE.read_text()))
    projector.write(str(folder / "mmproj.gguf"))
    flags = "--mmproj", folder / "mmproj.gguf", "--chat-template-file", folder / "scripted.jinja", "-c", 8192
    # The suite's pictures are no bar codes, so the echo model answers them with noise. Few cells keep that short, and
    # the seed keeps it the same.
    pictures = "--image-min-tokens", 1, "--image-max-tokens", 4, "--seed", 1
    with serving(folder, "-m", echo_model, *flags, *pictures) as server:
        yield server


@pytest.mark.parametrize("api", MODELS)
def test_the_suite_passes(box, server, api):
    box.connect(server.port)
    suite = from_pypi("llm-comply", "0.5.0", "llm-comply"), "--format", api, "--model", MODELS[api]
    report = box.run(*suite, "--base-url", "http://127.0.0.1:8080/v1", "--api-key", "none", "--json", statuses=(0, 1))
    results = json.loads(report)["results"]
    assert len(results) == TESTS[api]
    judged = [result for result in results if result["id"] not in NO_MODEL]
    assert [result for result in judged if result["status"] != "passed"] == []
    assert [result for result in judged if "warnings" in result and result["id"] not in NO_LIMIT] == []
