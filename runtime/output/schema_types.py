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
# Tools made from Python's signatures or by TypeBox use these names too. JSON has no value that is `undefined`.
_NAMED: dict[str, Types] = {
    **{name: frozenset({name}) for name in ANY_TYPE},
    **{python_type.__name__: frozenset({name}) for python_type, name in _TYPE_OF.items()},
    **dict.fromkeys(("number", "float"), frozenset({"number", "integer"})),
    **dict.fromkeys(("undefined", "void"), frozenset()),
}
# By the standard, a schema with `pattern` and no `type` also allows any number. Nobody means that.
_IMPLIED = {
    **dict.fromkeys(("pattern", "minLength", "maxLength"), "string"),
    **dict.fromkeys(("items", "prefixItems"), "array"),
    "properties": "object",
}
_TYPING_KEYWORDS = frozenset({"type", "enum", "const", "anyOf", "oneOf", "allOf", "$ref"})
_ANNOTATIONS = frozenset({"title", "description", "$comment"})


def type_of(value: Any) -> str:
    return _TYPE_OF.get(type(value), "null")


def constants(node: dict[str, Any]) -> list[Any] | None:
    """The only values that a schema allows, if it lists them."""
    values = [node["const"]] if "const" in node else node.get("enum")
    return values if isinstance(values, list) else None


def own_types(node: dict[str, Any]) -> Types:
    """What a schema's own keywords allow. One that says nothing, or nothing intelligible, allows every type."""
    if _TYPING_KEYWORDS.isdisjoint(node):
        types = _named([name for keyword, name in _IMPLIED.items() if keyword in node])
    else:
        types = _named(node.get("type"))
    values = constants(node)
    if values == []:
        types = frozenset()
    elif values:
        types = types & _named(list(map(type_of, values))) or types
    types -= _excluded(node.get("not"))
    return types | {"null"} if node.get("nullable") is True else types


def _named(names: Any) -> Types:
    """The types that a value of `type` names, or all of them if it names none."""
    known = [_NAMED[name] for name in _type_names(names) if name in _NAMED]
    return frozenset().union(*known) if known else ANY_TYPE


def _type_names(names: Any) -> list[str]:
    """Return the names in a `type`, in lower case, since Gemini's schemas write them in capitals."""
    return [name.lower() for name in (names if isinstance(names, list) else [names]) if isinstance(name, str)]


def _excluded(negated: Any) -> Types:
    """Return the types that a `not` rules out entirely. Zod writes an optional value as a union with `{"not": {}}`."""
    if negated is True:
        return ANY_TYPE
    if not isinstance(negated, dict) or not negated.keys() <= _ANNOTATIONS | {"type"}:
        return frozenset()
    if "type" not in negated:
        return ANY_TYPE
    return frozenset().union(*(_NAMED.get(name, ()) for name in _type_names(negated["type"])))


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
        restricting = [types for types in map(self._types, schemas) if types != ANY_TYPE]
        return frozenset().union(*restricting) or ANY_TYPE

    def _parts(self, node: dict[str, Any]) -> list[Any]:
        return [*conjuncts(node, self._root), *chain.from_iterable(unions(node))]

    def _owners(self) -> Iterator[dict[str, Any]]:
        """The schemas that describe the arguments as a whole, always or on some condition."""
        pending: list[Any] = [self._root]
        seen = set()
        while pending:
            if isinstance(node := pending.pop(), dict) and id(node) not in seen:
                seen.add(id(node))
                yield node
                pending += [*self._parts(node), node.get("then"), node.get("else")]
                for keyword in ("dependentSchemas", "dependencies"):
                    pending += _mapping(node.get(keyword)).values()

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
                self._known[id(node)] = ANY_TYPE  # until it is known, for a recursive reference to it
                pending += [(node, True), *((part, False) for part in self._parts(node))]
        return self._found(schema)

    def _found(self, schema: Any) -> Types:
        return frozenset() if schema is False else self._known.get(id(schema), ANY_TYPE)


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
