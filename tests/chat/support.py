import json

from runtime.chat.format import ChatFormat
from runtime.request.prompts import Conversation, Message, Tool, ToolCall
from runtime.settings.schema import ChatSettings, Limits

CITY = {"type": "object", "properties": {"city": {"type": "string", "description": "A city"}}, "required": ["city"]}
WEATHER = Tool("weather", "Tells the weather", CITY)


def chat_format(vocabulary, source=None, *, limits=None, **settings):
    return ChatFormat(vocabulary, ChatSettings(chat_template=source, **settings), limits or Limits())


def render(chat, *messages, **options):
    return chat.render(Conversation(messages=messages, **options))


def system(text):
    return Message("system", text)


def user(text):
    return Message("user", text)


def assistant(text="", *cities, reasoning=""):
    """With one call of WEATHER for each of `cities`."""
    calls = tuple(ToolCall(f"toolu_{len(city)}{city[-1]}", WEATHER.name, json.dumps({"city": city})) for city in cities)
    return Message("assistant", text, reasoning, calls)


def result(text, city=""):
    return Message("tool", text, call_id=f"toolu_{len(city)}{city[-1:]}")
