"""One streamed tool loop in each agent framework. They are imported late, since only the `slow` extra has them."""

from collections.abc import Callable

import openai

Tool = Callable[[str], str]
SAMPLING = {"temperature": 0, "max_tokens": 200}


async def langchain(client: openai.AsyncOpenAI, question: str, function: Tool, *, responses: bool) -> list[str]:
    """The pieces in which the answer arrived."""
    from langchain_core.messages import HumanMessage
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI

    offered = tool(function)
    model = ChatOpenAI(
        model="local",
        base_url=str(client.base_url),
        api_key=client.api_key,
        max_retries=0,
        use_responses_api=responses,
        **SAMPLING,
    ).bind_tools([offered], strict=True)  # or a small model may misplace the arguments
    history = [HumanMessage(question)]
    first, *rest = [chunk async for chunk in model.astream(history)]
    reply = sum(rest, first)
    history += [reply, *map(offered.invoke, reply.tool_calls)]
    return [chunk.text async for chunk in model.astream(history) if chunk.text]


async def pydantic_ai(client: openai.AsyncOpenAI, question: str, function: Tool, *, responses: bool) -> list[str]:
    """The pieces in which the answer arrived."""
    from pydantic_ai import Agent, UsageLimits
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    kind = OpenAIResponsesModel if responses else OpenAIChatModel
    model = kind("local", provider=OpenAIProvider(openai_client=client))
    agent = Agent(model, tools=[function], model_settings=SAMPLING)
    async with agent.run_stream(question, usage_limits=UsageLimits(request_limit=2)) as run:
        return [piece async for piece in run.stream_text(delta=True, debounce_by=None)]
