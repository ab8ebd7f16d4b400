"""Enforces `uniqueItems`, which no grammar can express, by leaving repeated items out of the reply."""

import contextlib
import json
import math
import re
from dataclasses import dataclass, field
from typing import Any

import msgspec

from runtime.errors import RequestError
from runtime.output.references import conjuncts, unions
from runtime.output.schema_types import constants, own_types

_STRUCTURE = re.compile(r'([\\"\[\]{},:])')
# The engine's other replies wait for each search of the schema, so one that needs more steps is given up.
_MOST_STEPS = 5000


@dataclass
class _Container:
    """An array or an object that is still open. Positions count the pieces of the text."""

    is_array: bool
    start: int
    """Where its current item, key or value begins."""
    count: int = 0
    key: str = ""
    words: dict[str, str] = field(default_factory=dict)
    """An object's members that are one string. They tell the branches of a tagged union apart."""
    min_items: float | None = None
    """For an array whose items must differ, the fewest items that it may have. Otherwise None."""
    seen: set[str] = field(default_factory=set)
    shortened: bool = False


class RepeatFilter:
    """Drops repeated items from JSON that otherwise fits `schema`.

    An item of a unique array is held back until it is complete. `prefill` is the part of the JSON that the client has
    written itself.
    """

    def __init__(self, schema: dict[str, Any], prefill: str = "") -> None:
        self._schema = schema
        self._pieces: list[str] = []
        self._sent = 0
        self._open: list[_Container] = []
        self._in_string = self._escaped = False
        self._read(prefill)
        self.flush()

    def feed(self, text: str) -> str:
        """Return the text that may be sent. Raises RequestError if an array would be invalid without its repeats."""
        self._read(text)
        array = next((each for each in self._open if each.min_items is not None), None)
        if not array:
            return self.flush()
        # The comma in front of an item is held back with it.
        return self._send(array.start - 1 if array.count else array.start)

    def flush(self) -> str:
        return self._send(len(self._pieces))

    def _send(self, end: int) -> str:
        start, self._sent = self._sent, max(self._sent, end)
        return "".join(self._pieces[start:end])

    def _read(self, text: str) -> None:
        for piece in filter(None, _STRUCTURE.split(text)):
            if self._escaped:
                self._escaped = False
            elif self._in_string:
                self._escaped = piece == "\\"
                self._in_string = piece != '"'
            else:
                self._read_outside_strings(piece)
            self._pieces.append(piece)

    def _read_outside_strings(self, piece: str) -> None:
        if piece == '"':
            self._in_string = True
        elif piece in ("[", "{"):
            min_items = self._min_items_if_unique() if piece == "[" else None
            self._open.append(_Container(piece == "[", len(self._pieces) + 1, min_items=min_items))
        elif self._open and piece in (":", ",", "]", "}"):
            container = self._open[-1]
            if piece == ":":
                container.key = str(_decoded(self._since(container.start)))
            else:
                self._end_member(container)
            container.start = len(self._pieces) + 1
            if piece in ("]", "}"):
                self._open.pop()
                if container.shortened and container.count < (container.min_items or 0):
                    raise _cannot_drop()

    def _end_member(self, container: _Container) -> None:
        if container.min_items is not None:
            item = _canonical(self._since(container.start))
            if item in container.seen:
                comma = container.start - 1
                if comma < self._sent:
                    raise _cannot_drop()
                del self._pieces[comma:]
                container.shortened = True
                return
            container.seen.add(item)
        elif not container.is_array and self._pieces[-1] == '"':
            container.words[container.key] = str(_decoded(self._since(container.start)))
        container.count += 1

    def _since(self, start: int) -> str:
        return "".join(self._pieces[start:])

    def _min_items_if_unique(self) -> float | None:
        """For the array that opens now, its least number of items if they must differ, and otherwise None."""
        # A branch is a list of schemas that all apply together, with one choice made in each union.
        branches = [[self._schema]]
        for container in self._open:
            fitting = (nodes for nodes in self._expanded(branches) if all(_fits(node, container) for node in nodes))
            branches = [[_child(node, container) for node in nodes] for nodes in fitting]
        arrays = [nodes for nodes in self._expanded(branches) if all("array" in own_types(node) for node in nodes)]
        described = [nodes for nodes in arrays if any(nodes)]
        if not described or not all(any(node.get("uniqueItems") is True for node in nodes) for nodes in described):
            return None
        return min(max(map(_least_length, nodes)) for nodes in described)

    def _expanded(self, branches: list[list[Any]]) -> list[list[dict[str, Any]]]:
        """Follow references and `allOf`, and give each branch of a union a list of its own."""
        done: list[list[dict[str, Any]]] = []
        pending: list[tuple[list[Any], list[dict[str, Any]]]] = [(nodes, []) for nodes in branches]
        for _ in range(_MOST_STEPS):
            if not pending:
                return done
            unread, read = pending.pop()
            if not unread:
                done.append(read)
                continue
            node, *rest = unread
            if isinstance(node, list):
                pending += [([branch, *rest], read) for branch in node]
            elif isinstance(node, dict):
                pending.append(([*conjuncts(node, self._schema), *unions(node), *rest], [*read, node]))
            elif node is not False:
                pending.append((rest, read))
        return []


def has_unique_items(schema: dict[str, Any]) -> bool:
    return b'"uniqueItems":true' in msgspec.json.encode(schema)


def _fits(node: dict[str, Any], container: _Container) -> bool:
    """Whether a container, as far as it has been written, can be the one that `node` describes."""
    if ("array" if container.is_array else "object") not in own_types(node):
        return False
    properties = node.get("properties")
    if not isinstance(properties, dict):
        return True
    for key, word in container.words.items():
        allowed = constants(properties[key]) if isinstance(properties.get(key), dict) else None
        if allowed and word not in allowed:
            return False
    return True


def _child(node: dict[str, Any], container: _Container) -> Any:
    """The schema of the container's current member. A list stands for a union."""
    if container.is_array:
        first = node.get("prefixItems", node.get("items"))
        if isinstance(first, list) and container.count < len(first):
            return first[container.count]
        return node.get("additionalItems") if isinstance(node.get("items"), list) else node.get("items")
    properties, patterns = node.get("properties"), node.get("patternProperties")
    if isinstance(properties, dict) and container.key in properties:
        return properties[container.key]
    # A client's patterns are not run here, where a slow one would hold up every stream.
    return [*(patterns.values() if isinstance(patterns, dict) else ()), node.get("additionalProperties")]


def _least_length(node: dict[str, Any]) -> float:
    # Where each place has its own schema, leaving an item out would move the later ones.
    if "prefixItems" in node or isinstance(node.get("items"), list):
        return math.inf
    return node["minItems"] if isinstance(node.get("minItems"), int) else 0


def _decoded(text: str) -> Any:
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text, parse_float=_number)
    return text.strip()


def _number(text: str) -> float:
    """To a schema, 1.0 and 1 are the same."""
    number = float(text)
    return int(number) if number.is_integer() else number


def _canonical(text: str) -> str:
    return json.dumps(_decoded(text), sort_keys=True)


def _cannot_drop() -> RequestError:
    return RequestError(
        "the model repeated an item of an array that has uniqueItems, and minItems, prefixItems or the prefill keeps "
        "it from being left out; ask for distinct items in the prompt, or send the request again"
    )
