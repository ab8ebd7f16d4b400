"""A conversation's tools, as its history loads and withdraws them."""

from collections.abc import Collection, Iterable, Sequence
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from api.dialects.base import note_ignored
from api.dialects.wire import Json, encode
from runtime.errors import RequestError
from runtime.request.prompts import Tool

ToolName = Annotated[str, Meta(min_length=1, max_length=256)]

# A few bytes can refer to a whole namespace, so the size of a body does not bound this.
_MOST_CHANGES = 65536


def make_tool(name: str, description: str | None, parameters: Json | None, strict: bool | None) -> Tool:
    return Tool(name, description or "", parameters or {"type": "object", "properties": {}}, strict=bool(strict))


def with_remark(tool: Tool, remark: str) -> Tool:
    """Templates write only a tool's name, description and parameters, so all else goes into the description."""
    return replace(tool, description=f"{tool.description}\n\n{remark}".strip())


def allowed_only(tools: Sequence[Tool], names: set[str]) -> tuple[Tool, ...]:
    if unknown := names - {tool.name for tool in tools}:
        raise RequestError(f"`tool_choice` allows `{min(unknown)}`, which is not in `tools`", param="tool_choice")
    return _reachable([tool for tool in tools if tool.name in names])


def _reachable(tools: Sequence[Tool]) -> tuple[Tool, ...]:
    """With no tool in its list, a model cannot search for one, and the template does not tell it how to call."""
    return _listed(tools) if all(tool.deferred for tool in tools) else tuple(tools)


def _listed(tools: Iterable[Tool]) -> tuple[Tool, ...]:
    return tuple(replace(tool, deferred=False) for tool in tools)


class Toolset:
    """Each change returns the text that tells the model of it.

    That text stands where the change happened, and the list at the top of the prompt stays as it was. So the prompt of
    a longer history starts with that of a shorter one.
    """

    def __init__(self) -> None:
        self._tools: dict[str, Tool] = {}
        self._described: set[str] = set()
        self._available: set[str] = set()
        self._changes = 0

    def declare(self, tools: Sequence[Tool], *, hosted_search: bool) -> None:
        """The tools that a conversation starts with. Nobody runs a hosted search, so it would never find any."""
        if hosted_search:
            tools = _listed(tools)
        for tool in tools if self._tools else _reachable(tools):
            self._tools[tool.name] = tool
            if not tool.deferred:
                self._described.add(tool.name)
                self._available.add(tool.name)

    def add(self, tools: Sequence[Tool]) -> str:
        if not self._tools:
            self.declare(_listed(tools), hosted_search=False)
        for tool in tools:
            known = self._tools.get(tool.name)
            self._tools[tool.name] = added = replace(tool, deferred=known.deferred if known else True)
            if added.deferred and added != known:
                self._described.discard(tool.name)
        return "\n".join(self.refer(tool.name) for tool in tools)

    def refer(self, name: str) -> str:
        """A tool is described at the first reference to it."""
        self._count()
        if (tool := self._tools.get(name)) is None:
            return name
        self._available.add(name)
        if name in self._described:
            return f"The tool {name} is available."
        self._described.add(name)
        definition = {"name": name, "description": tool.description, "parameters": tool.parameters}
        return f"The tool {name} is now available: {encode(definition).decode()}"

    def withdraw(self, name: str) -> str:
        self._count()
        self._available.discard(name)
        return f"The tool {name} is no longer available."

    def withdraw_all_but(self, kept: Collection[str]) -> str:
        # A new set, since walking one takes as long as when it was at its largest.
        before, self._available = self._available, self._available.intersection(kept)
        return "\n".join(map(self.withdraw, sorted(before - self._available)))

    def offered(self, chosen: Collection[str | None] = ()) -> tuple[Tool, ...]:
        """The model must know the tools that `tool_choice` has `chosen`, so those that nothing described are listed."""
        tools = []
        for name, tool in self._tools.items():
            if name in self._described:
                if name in self._available or not tool.deferred:
                    tools.append(tool)
            elif name in chosen:
                tools.append(replace(tool, deferred=False))
            else:
                note_ignored("a tool until the conversation refers to it", "defer_loading")
                tools.append(tool)
        return tuple(tools)

    def _count(self) -> None:
        self._changes += 1
        if self._changes > _MOST_CHANGES:
            raise RequestError(f"The conversation loads or withdraws a tool over {_MOST_CHANGES} times", param="tools")
