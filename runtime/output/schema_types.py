"""Which JSON types a tool's schema allows for its arguments."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from runtime.output.references import conjuncts, unions

Types = frozenset[str]
"""A set that has "number" has "integer" too."""

ANY_TYPE = frozenset({"string", "number", "integer", "boolean", "null", "array", "object"})

# The engine's other replies wait for this walk, so the parts beyond these are taken to allow anything.
_MOST_PARTS = 20_000
_TYPE_OF = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}


def type_of(value: Any) -> str:
    return _TYPE_OF.get(type(value), "null")


def constants(node: dict[str, Any]) -> list[Any] | None:
    """The only values that a schema allows, if it lists them."""
    values = [node["const"]] if "const" in node else node.get("enum")
    return values if isinstance(values, list) else None


def own_types(node: dict[str, Any]) -> Types:
    """What a schema's own keywords allow. One that says nothing, or nothing intelligible, allows every type."""
    named = node.get("type")
    types = _widened(set(map(str, named if isinstance(named, list) else [named])))
    if values := constants(node):
        types = types & _widened(set(map(type_of, values))) or types
    return types | {"null"} if node.get("nullable") is True else types


def _widened(names: set[str]) -> Types:
    return ANY_TYPE & (names | {"integer"} if "number" in names else names) or ANY_TYPE


class ArgumentTypes:
    """Visits each part of the schema once, however many arguments refer to it."""

    def __init__(self, parameters: dict[str, Any]) -> None:
        self._root = parameters
        self._known: dict[int, Types] = {}
        self._declared: dict[str, list[Any]] = defaultdict(list)
        others: list[Any] = []
        for owner in islice(self._owners(), _MOST_PARTS):
            for key, schema in _mapping(owner.get("properties")).items():
                self._declared[key].append(schema)
            # A client's patterns are not run here, where a slow one would hold up every stream.
            others += [*_mapping(owner.get("patternProperties")).values(), owner.get("additionalProperties")]
        self._others = self._any_of(others)
        self._by_key: dict[str, Types] = {}

    def of(self, key: str) -> Types:
        if key in self._declared:
            self._by_key[key] = self._any_of(self._declared.pop(key))
        return self._by_key.get(key, self._others)

    def declares(self, key: str) -> bool:
        return key in self._declared or key in self._by_key

    def _any_of(self, schemas: list[Any]) -> Types:
        telling = [types for types in map(self._types, schemas) if types != ANY_TYPE]
        return frozenset().union(*telling) or ANY_TYPE

    def _parts(self, node: dict[str, Any]) -> list[Any]:
        return [*conjuncts(node, self._root), *chain.from_iterable(unions(node))]

    def _owners(self) -> Iterator[dict[str, Any]]:
        """The schemas that describe the arguments as a whole."""
        pending: list[Any] = [self._root]
        seen = set()
        while pending:
            if isinstance(node := pending.pop(), dict) and id(node) not in seen:
                seen.add(id(node))
                yield node
                pending += self._parts(node)

    def _types(self, schema: Any) -> Types:
        # A stack in place of recursion, since references can form a chain of any length.
        pending = [(schema, False)]
        while pending:
            node, parts_known = pending.pop()
            if parts_known:
                choices = (frozenset().union(*map(self._found, branches)) for branches in unions(node))
                types = own_types(node).intersection(*map(self._found, conjuncts(node, self._root)), *choices)
                self._known[id(node)] = types | {"null"} if node.get("nullable") is True else types
            elif isinstance(node, dict) and id(node) not in self._known and len(self._known) < _MOST_PARTS:
                self._known[id(node)] = ANY_TYPE  # what a reference back to it finds
                pending += [(node, True), *((part, False) for part in self._parts(node))]
        return self._found(schema)

    def _found(self, schema: Any) -> Types:
        return frozenset() if schema is False else self._known.get(id(schema), ANY_TYPE)


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
