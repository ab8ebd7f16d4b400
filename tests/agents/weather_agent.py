"""A program on the OpenAI Agents SDK: a tool loop and a second question, all on `previous_response_id`.

It takes {"stream", "question", "report", "next_question"} as JSON, and prints what happened.
"""

import asyncio
import json
import sys

import agents
import openai

given = json.loads(sys.argv[1])
cities, requests = [], []


@agents.function_tool
def get_weather(city: str) -> str:
    """The weather in a city now"""
    cities.append(city)
    return given["report"]


async def note(request):
    body = json.loads(request.content)
    kinds = [item.get("type", "message") for item in body["input"]]
    requests.append({"previous": body.get("previous_response_id"), "input": kinds})


async def run(agent, question, **options):
    if not given["stream"]:
        return await agents.Runner.run(agent, question, **options)
    result = agents.Runner.run_streamed(agent, question, **options)
    async for _ in result.stream_events():
        pass
    return result


async def main():
    agents.set_tracing_disabled(True)
    http = openai.DefaultAsyncHttpxClient(event_hooks={"request": [note]})
    client = openai.AsyncOpenAI(base_url="http://127.0.0.1:8080/v1", api_key="none", max_retries=0, http_client=http)
    agents.set_default_openai_client(client)
    agent = agents.Agent(name="Forecaster", instructions="Be brief.", model="local", tools=[get_weather])
    first = await run(agent, given["question"], auto_previous_response_id=True)
    second = await run(agent, given["next_question"], previous_response_id=first.last_response_id)
    responses = [*first.raw_responses, *second.raw_responses]
    happened = {
        "cities": sorted(cities),
        "answers": [first.final_output, second.final_output],
        "requests": requests,
        "ids": [response.response_id for response in responses],
        "tokens": [[each.usage.input_tokens, each.usage.input_tokens_details.cached_tokens] for each in responses],
    }
    print(json.dumps(happened))


asyncio.run(main())
