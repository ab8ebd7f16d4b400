import json

import openai
import pytest

from tests.chat.support import CITY

TOOLS = [
    {"type": "function", "function": {"name": name, "description": description, "parameters": CITY}}
    for name, description in (("get_time", "The local time in a city"), ("get_weather", "The weather in a city now"))
]


@pytest.mark.slow
def test_a_small_model_follows_the_fallback_through_a_tool_loop(serve, pull):
    """SmolLM2's template knows no tools, so all that the model sees of them is what slotwise writes."""
    server = serve("-m", pull("HuggingFaceTB/SmolLM2-1.7B-Instruct"), "-c", 2048, "-np", 1)
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)
    messages = [{"role": "user", "content": "What is the weather like in Oslo?"}]

    def ask():
        options = {"tools": TOOLS, "temperature": 0, "max_tokens": 80}
        with client.chat.completions.stream(model="smol", messages=messages, **options) as stream:
            return stream.get_final_completion().choices[0].message

    [call] = ask().tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("get_weather", {"city": "Oslo"})

    messages += [
        {"role": "assistant", "tool_calls": [call.model_dump()]},
        {"role": "tool", "tool_call_id": call.id, "content": '{"celsius": 17, "sky": "cloudy"}'},
    ]
    answer = ask()
    assert not answer.tool_calls
    assert "17" in answer.content
