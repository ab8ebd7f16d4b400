"""A streamed two-turn tool loop through agent frameworks, which rebuild the history in their own ways."""

import os

import openai
import pytest

from tests.agents import frameworks
from tests.dialects import TEMPLATE
from tests.support.echo import cue
from tests.support.server import serving

pytestmark = pytest.mark.slow
every_framework = pytest.mark.parametrize("framework", [frameworks.langchain, frameworks.pydantic_ai])


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """Tracing is off in both frameworks unless the environment turns it on, and so are proxies."""
    for name in list(os.environ):
        if name.startswith(("LANGCHAIN_", "LANGSMITH_", "LOGFIRE_", "OTEL_", "OPENAI_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture(scope="module")
def scripted(tmp_path_factory, echo_model):
    flags = "-np", 1, "-c", 8192, "--chat-template-file", TEMPLATE
    with serving(tmp_path_factory.mktemp("scripted"), "-m", echo_model, *flags) as server:
        yield server


@pytest.fixture(scope="module")
def real(tmp_path_factory, pull):
    model = pull("HuggingFaceTB/SmolLM2-1.7B-Instruct")
    with serving(tmp_path_factory.mktemp("real"), "-m", model, "-np", 1, "-c", 1024) as server:
        yield server


async def tool_loop(framework, server, question, report, *, responses):
    """The cities that the tool was called with, and the pieces of the answer."""
    cities = []

    def get_weather(city: str) -> str:
        """The weather in a city now"""
        cities.append(city)
        return report

    async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0) as client:
        return cities, await framework(client, question, get_weather, responses=responses)


@every_framework
@pytest.mark.parametrize("responses", [False, True], ids=["chat", "responses"])
async def test_reasoning_and_parallel_calls_survive_the_loop(scripted, framework, responses):
    call = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "%s"}}\n</tool_call>'
    question = cue(f"<think>\nBoth.\n</think>\n\n{call % 'Oslo'}\n{call % 'Köln'}")
    report = cue("<think>\nKnown.\n</think>\n\nWet in both.")
    cities, pieces = await tool_loop(framework, scripted, question, report, responses=responses)
    assert sorted(cities) == ["Köln", "Oslo"]
    assert "".join(pieces) == "Wet in both."
    assert len(pieces) > 1


@every_framework
async def test_a_small_model_completes_the_loop(real, framework):
    question, report = "What is the weather like in Oslo?", '{"celsius": 17, "sky": "cloudy"}'
    cities, pieces = await tool_loop(framework, real, question, report, responses=False)
    assert cities == ["Oslo"]
    assert "17" in "".join(pieces)
