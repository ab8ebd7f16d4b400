"""JSON schemas as llguidance should see them."""

import contextlib
import json
from collections.abc import Callable, Iterator
from typing import Any

from runtime.grammar.lark import problem
from runtime.output.references import resolve
from runtime.output.schema_types import own_types

Schema = dict[str, Any]

# The layout of `json.dumps`, which is what chat templates show a model. With no whitespace to choose, every key
# and separator is forced, and costs no decoding step of its own.
_LAYOUT = {"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": False, "coerce_one_of": True}
# Otherwise only control characters may be escaped, and a model that begins `\u00e9` has to end it as one of those.
_OPTIONS = _LAYOUT | {"json_allow_general_unicode_escapes": True}

_ONE = frozenset({"items", "additionalProperties", "additionalItems"})
_LISTS = frozenset({"anyOf", "oneOf", "allOf", "prefixItems", "items"})
_MAPS = frozenset({"properties", "patternProperties", "$defs", "definitions"})
_COMBINERS = frozenset({"anyOf", "oneOf", "allOf", "$ref"})
# Without their annotations many schemas are the same, and compile once. No grammar can say uniqueItems, so
# the parser sees to that.
_DROPPED = frozenset(
    {"title", "description", "default", "examples", "discriminator", "uniqueItems", "x-guidance", "$id"}
)

# llguidance's own formats allow the year 0, 29 February in any year and leap seconds. Python's datetime does not.
_LEAP = "(0[48]|[2468][048]|[13579][26])"
_DAY = "((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_DATE = f"(([1-9][0-9]{{3}}|0[1-9][0-9]{{2}}|00[1-9][0-9]|000[1-9])-{_DAY}|([0-9]{{2}}{_LEAP}|{_LEAP}00)-02-29)"
_CLOCK = "([01][0-9]|2[0-3]):[0-5][0-9]"
_TIME = f"{_CLOCK}:[0-5][0-9](\\.[0-9]{{1,6}})?(Z|[+-]{_CLOCK})"
_FORMAT_PATTERNS = {"date": f"^{_DATE}$", "time": f"^{_TIME}$", "date-time": f"^{_DATE}T{_TIME}$"}
_FORMATS = (*_FORMAT_PATTERNS, "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri")


def json_rule(schema: Schema) -> str:
    """The Lark expression for a prepared schema."""
    return "%json " + json.dumps(schema | {"x-guidance": _OPTIONS})


def prepare(schema: Schema) -> Schema:
    """Rewrite a schema so that llguidance reads it as its author meant. The result may allow fewer values."""
    mergeable = any(_merges(node) for node in _nodes(schema))

    def adapt(node: Schema) -> Schema:
        node = _translate_property_names(_translate_format(_prune_union(_infer_type(node))), schema)
        # Left open, an object invites a small model to invent keys without end, and its `}` is never forced.
        if not mergeable and _lists_its_keys(node):
            node.setdefault("additionalProperties", False)
        return {key: value for key, value in node.items() if key not in _DROPPED}

    return rewrite(schema, adapt)


def _compiles(schema: Schema) -> bool:
    return not problem(f"start: {json_rule(schema)}")


def _children(node: Schema) -> Iterator[tuple[str, Any]]:
    """The subschemas of a schema, each with the keyword that holds it."""
    for key, value in node.items():
        if key in _LISTS and isinstance(value, list):
            yield from ((key, child) for child in value)
        elif key in _MAPS and isinstance(value, dict):
            yield from ((key, child) for child in value.values())
        elif key in _ONE:
            yield key, value


def _nodes(node: Any) -> Iterator[Schema]:
    if isinstance(node, dict):
        yield node
        for _, child in _children(node):
            yield from _nodes(child)


def rewrite(schema: Schema, change: Callable[[Schema], Schema]) -> Schema:
    """Apply `change` to a copy of every subschema, innermost first. Values under `const` or `default` are data."""

    def visit(child: Any) -> Any:
        return rewrite(child, change) if isinstance(child, dict) else child

    copy = dict(schema)
    for key, value in schema.items():
        if key in _LISTS and isinstance(value, list):
            copy[key] = [visit(child) for child in value]
        elif key in _MAPS and isinstance(value, dict):
            copy[key] = {name: visit(child) for name, child in value.items()}
        elif key in _ONE:
            copy[key] = visit(value)
    return change(copy)


def _merges(node: Schema) -> bool:
    """Whether an object's keys come from several subschemas, so that none of those may forbid additional keys."""
    parts = node.get("allOf")
    combined = not _COMBINERS.isdisjoint(node) and ("properties" in node or "required" in node)
    return combined or (isinstance(parts, list) and len(parts) > 1)


def _lists_its_keys(node: Schema) -> bool:
    properties, required = node.get("properties"), node.get("required", [])
    return (
        isinstance(properties, dict)
        and bool(properties)
        and isinstance(required, list)
        and all(isinstance(key, str) and key in properties for key in required)
        and "minProperties" not in node
    )


def _infer_type(node: Schema) -> Schema:
    """Add the `type` that `properties` or `items` implies. By the standard, any string or number would fit too."""
    if node.keys().isdisjoint({"type", "enum", "const", *_COMBINERS}):
        if "properties" in node:
            node["type"] = "object"
        elif "items" in node or "prefixItems" in node:
            node["type"] = "array"
    return node


def _prune_union(node: Schema) -> Schema:
    for key in ("anyOf", "oneOf"):
        if isinstance(branches := node.get(key), list):
            # A dropped branch becomes `false` and keeps its place, since a `$ref` may point at a later one.
            pruned = [False if _can_be_dropped(branch) else branch for branch in branches]
            if any(branch is not False for branch in pruned):
                node[key] = pruned
            # A tag with a default is optional in its branch, yet nothing can be validated without it.
            match node.get("discriminator"):
                case {"propertyName": str(tag)}:
                    node.setdefault("required", [tag])
    return node


def _can_be_dropped(branch: Any) -> bool:
    """Whether nothing fits a union's branch, or no grammar can say its pattern.

    pydantic's Decimal is a number, or a string whose pattern looks ahead: the number will do.
    """
    if not isinstance(branch, dict):
        return False
    return not own_types(branch) or ("pattern" in branch and not _compiles({"pattern": branch["pattern"]}))


def _translate_format(node: Schema) -> Schema:
    name = node.get("format")
    if name not in _FORMATS:
        node.pop("format", None)  # an annotation, by the standard
    elif name in _FORMAT_PATTERNS and "pattern" not in node:
        node["pattern"] = _FORMAT_PATTERNS[node.pop("format")]
    return node


def _translate_property_names(node: Schema, root: Schema) -> Schema:
    """Express the usual uses of `propertyNames` in keywords that llguidance supports."""
    values = node.get("additionalProperties", True)
    if "properties" in node or "patternProperties" in node or not isinstance(names := node.get("propertyNames"), dict):
        return node
    with contextlib.suppress(ValueError, TypeError):
        names = dict(resolve(names.get("$ref"), root))
    match [(key, value) for key, value in names.items() if key != "type" and key not in _DROPPED]:
        case []:
            pass
        case [("enum", list(keys))]:
            node |= {"properties": dict.fromkeys(map(str, keys), values), "additionalProperties": False}
        case [("pattern", str(pattern))]:
            node |= {"patternProperties": {pattern: values}, "additionalProperties": False}
        case _:
            return node
    del node["propertyNames"]
    return node
