"""The OpenAI Agents SDK leaves the history to the server."""

import itertools
import json
import sys
from pathlib import Path

import pytest

from tests.clients.conftest import box  # noqa: F401
from tests.dialects import TEMPLATE
from tests.support.echo import cue

pytestmark = pytest.mark.slow
CALL = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "%s"}}\n</tool_call>'


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_loop_runs_on_previous_response_id(box, serve, echo_model, stream):  # noqa: F811
    box.connect(serve("-m", echo_model, "-np", 1, "-c", 8192, "--chat-template-file", TEMPLATE).port)
    given = {
        "stream": stream,
        "question": cue(f"<think>\nBoth.\n</think>\n\n{CALL % 'Oslo'}\n{CALL % 'Köln'}"),
        "report": cue("<think>\nKnown.\n</think>\n\nWet in both."),
        "next_question": cue("<think>\nSurely.\n</think>\n\nTake a coat."),
    }
    ran = json.loads(box.run(sys.executable, "-I", Path(__file__).with_name("weather_agent.py"), json.dumps(given)))
    assert (ran["cities"], ran["answers"]) == (["Köln", "Oslo"], ["Wet in both.", "Take a coat."])
    assert ran["requests"] == [
        {"previous": None, "input": ["message"]},
        {"previous": ran["ids"][0], "input": ["function_call_output"] * 2},
        {"previous": ran["ids"][1], "input": ["message"]},
    ]
    for (before, _), (after, cached) in itertools.pairwise(ran["tokens"]):
        assert after > before + 1000
        assert cached > 1000
