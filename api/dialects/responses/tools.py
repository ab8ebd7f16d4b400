"""Responses' tools. The model sees namespaced and custom tools as plain functions."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from api.dialects.base import note_ignored
from api.dialects.conversation import ToolName, make_tool
from api.dialects.custom import custom_tool
from api.dialects.wire import Json
from runtime.errors import RequestError
from runtime.request.prompts import Tool


class ResponsesTool(Struct, omit_defaults=True):
    type: str
    name: ToolName | None = None
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None
    format: Json | None = None
    tools: "list[ResponsesTool] | None" = None


class ClientTool(NamedTuple):
    """A tool as the client knows it."""

    namespace: str | None
    name: str
    custom: bool = False


class Toolbox:
    """Each tool goes to the model under its own name, with its namespace in front only where two names collide."""

    def __init__(self, tools: Sequence[ResponsesTool]) -> None:
        found = dict(_flatten(tools, None))
        uses = Counter(client_tool.name for client_tool in found)
        self.tools: list[Tool] = []
        self._client_tools: dict[str, ClientTool] = {}
        self._names: dict[tuple[str | None, str], str] = {}
        for client_tool, tool in found.items():
            name = (
                f"{client_tool.namespace}__{client_tool.name}"
                if client_tool.namespace and uses[client_tool.name] > 1
                else client_tool.name
            )
            self._client_tools[name] = client_tool
            self._names[client_tool.namespace, client_tool.name] = name
            self.tools.append(_function(name, tool))

    def model_name(self, namespace: str | None, name: str) -> str:
        return self._names.get((namespace, name), name)

    def client_tool(self, model_name: str) -> ClientTool:
        return self._client_tools.get(model_name) or ClientTool(None, model_name)


def _flatten(tools: Sequence[ResponsesTool], namespace: str | None) -> Iterator[tuple[ClientTool, ResponsesTool]]:
    for tool in tools:
        if tool.type not in ("function", "custom", "namespace"):
            note_ignored("a built-in tool, which has no schema", tool.type)
        elif tool.name is None:
            raise RequestError(f"A tool of type `{tool.type}` needs a `name` beside its `type`", param="tools")
        elif tool.type == "namespace":
            yield from _flatten(tool.tools or (), tool.name)
        else:
            yield ClientTool(namespace, tool.name, tool.type == "custom"), tool


def _function(name: str, tool: ResponsesTool) -> Tool:
    if tool.type == "custom":
        return custom_tool(name, tool.description, tool.format)
    return make_tool(name, tool.description, tool.parameters, tool.strict)
