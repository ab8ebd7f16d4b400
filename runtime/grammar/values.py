"""Taking a schema apart, so that a grammar can spell its values in any notation and take its keys in any order.

No part of a schema is copied. A value is described by the parts that it must fit, so that all the references to one
definition give the same description, and one rule.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from runtime.grammar.schemas import Schema
from runtime.output.references import conjuncts, unions
from runtime.output.schema_types import ANY_TYPE, constants, own_types, type_of

BOUNDS = {
    "string": ("minLength", "maxLength", "pattern", "format"),
    "number": ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}
_KEYWORDS = frozenset(
    {
        *("type", "enum", "const", "not", *BOUNDS["string"], *BOUNDS["number"]),
        *("items", "prefixItems", "minItems", "maxItems"),
        *("properties", "required", "patternProperties", "additionalProperties", "minProperties", "maxProperties"),
    }
)
_NOTHING: Schema = {"enum": []}


class Value:
    """The values that fit the own keywords of all `nodes`, and one branch of each of the `unions`."""

    def __init__(self, nodes: Iterable[Schema] = (), unions: Iterable[list[Any]] = ()) -> None:
        self.nodes = list({id(node): node for node in nodes}.values())
        self.unions = list({id(union): union for union in unions}.values())
        self.key = frozenset(map(id, [*self.nodes, *self.unions]))

    def least(self, keyword: str) -> int:
        return max([0, *self._counts(keyword)])

    def most(self, keyword: str) -> int | None:
        return min(self._counts(keyword), default=None)

    def _counts(self, keyword: str) -> list[int]:
        return [count for node in self.nodes if type(count := node.get(keyword)) is int and count >= 0]


class TypedValues(NamedTuple):
    """The values of one JSON type that `value` allows. `constants` lists them, if the schema does."""

    type: str
    value: Value
    constants: list[Any] | None = None

    @property
    def bounds(self) -> list[Schema]:
        """One schema for each keyword that narrows a string or a number."""
        keywords = BOUNDS.get("number" if self.type == "integer" else self.type, ())
        return [{key: node[key]} for node in self.value.nodes for key in keywords if key in node]


class Members(NamedTuple):
    """An object's keys, the required ones first. `others` is the value of any other key, if any may come."""

    known: dict[str, Value]
    required: int
    patterns: dict[str, Value]
    others: Value | None


class SchemaReader:
    """`root` is a prepared schema. A keyword that makes no sense is passed over, since a tool is never refused."""

    def __init__(self, root: Schema) -> None:
        self._root = root
        # Entries keep their schema alive, so that its id stays its own.
        self._values: dict[int, tuple[Schema, Value]] = {}
        self._types: dict[int, frozenset[str]] = {}

    def value(self, *schemas: Any) -> Value:
        return _intersection(self._one(schema) for schema in schemas)

    def possible(self, value: Value) -> bool:
        """Whether any type fits the value. Its items and properties are not looked at."""
        return bool(self._common_types(value))

    def branches(self, value: Value) -> list[Value]:
        """The alternatives of the first of a value's unions."""
        rest = Value(value.nodes, value.unions[1:])
        return [*filter(self.possible, (_intersection([rest, self._one(branch)]) for branch in value.unions[0]))]

    def kinds(self, value: Value) -> list[TypedValues]:
        """The alternatives of a value without unions. An object or array among them has no `constants`."""
        types = self._common_types(value)
        lists = [values for node in value.nodes if (values := constants(node)) is not None]
        if not lists:
            return [TypedValues(name, value) for name in sorted(types) if name != "integer" or "number" not in types]
        shared = set.intersection(*(set(map(repr, values)) for values in lists))
        by_type: dict[str, list[Any]] = {}
        for constant in lists[0]:
            if repr(constant) in shared and type_of(constant) in types:
                by_type.setdefault(type_of(constant), []).append(constant)
        containers = [*by_type.pop("object", []), *by_type.pop("array", [])]
        kinds = [TypedValues(name, value, values) for name, values in by_type.items()]
        return kinds + [TypedValues(type_of(each), self._one(_exactly(each))) for each in containers]

    def members(self, value: Value) -> Members:
        nodes = value.nodes
        required = [key for node in nodes for key in _typed(node, "required", list) if isinstance(key, str)]
        declared: dict[str, list[Any]] = {key: [] for key in required}
        count = len(declared)
        for node in nodes:
            for key, schema in _typed(node, "properties", dict).items():
                declared.setdefault(key, []).append(schema)
        closing = [node for node in nodes if "additionalProperties" in node and "patternProperties" not in node]
        for key, schemas in declared.items():
            schemas += [node["additionalProperties"] for node in closing if key not in _typed(node, "properties", dict)]
        known = {key: self.value(*schemas) for key, schemas in declared.items()}
        patterns = {
            pattern: self.value(schema)
            for node in nodes
            for pattern, schema in _typed(node, "patternProperties", dict).items()
        }
        others = self.value(*(node.get("additionalProperties") for node in nodes))
        return Members(known, count, patterns, others if self.possible(others) else None)

    def items(self, value: Value) -> tuple[list[Value], Value | None]:
        """The values at an array's first places, and that of all later ones if there may be any."""
        layouts = [_layout(node) for node in value.nodes]
        first = [
            self.value(*(head[place] if place < len(head) else rest for head, rest in layouts))
            for place in range(max((len(head) for head, _ in layouts), default=0))
        ]
        rest = self.value(*(rest for _, rest in layouts))
        return first, rest if self.possible(rest) else None

    def _common_types(self, value: Value) -> frozenset[str]:
        return ANY_TYPE.intersection(*(self._types[id(node)] for node in value.nodes))

    def _one(self, schema: Any) -> Value:
        schema = _NOTHING if schema is False else schema
        # A stack in place of recursion, since references can form a chain of any length.
        pending = [(schema, False)]
        while pending:
            node, parts_known = pending.pop()
            if parts_known:
                own = Value([] if _KEYWORDS.isdisjoint(node) else [node], unions(node))
                self._values[id(node)] = node, _intersection([own, *map(self._one, conjuncts(node, self._root))])
            elif isinstance(node, dict) and id(node) not in self._values:
                self._values[id(node)] = node, Value()  # what a reference back to it finds
                self._types[id(node)] = own_types(node)
                pending += [(node, True), *((part, False) for part in conjuncts(node, self._root))]
        return self._values[id(schema)][1] if isinstance(schema, dict) else Value()


def _intersection(values: Iterable[Value]) -> Value:
    restricting = [value for value in values if value.key]
    if len(restricting) == 1:
        return restricting[0]
    return Value(
        (node for value in restricting for node in value.nodes), (u for value in restricting for u in value.unions)
    )


def _typed(node: Schema, keyword: str, kind: type) -> Any:
    return value if isinstance(value := node.get(keyword), kind) else kind()


def _layout(node: Schema) -> tuple[list[Any], Any]:
    if isinstance(node.get("items"), list):
        return node["items"], node.get("additionalItems")
    return _typed(node, "prefixItems", list), node.get("items")


def _exactly(constant: dict[str, Any] | list[Any]) -> Schema:
    if isinstance(constant, list):
        return {"prefixItems": [{"const": item} for item in constant], "items": False, "minItems": len(constant)}
    properties = {key: {"const": item} for key, item in constant.items()}
    return {"properties": properties, "required": list(constant), "additionalProperties": False}
