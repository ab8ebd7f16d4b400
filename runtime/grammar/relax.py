"""Loosening a tool's schema until it compiles. An agent sends its tools as they are, and cannot mend one."""

from collections.abc import Callable

from runtime.grammar.schemas import Schema, compiles, rewrite
from runtime.grammar.values import standalone

ANY_OBJECT: Schema = {"type": "object"}

_LENIENT = {"x-guidance": {"lenient": True}}
_BOUNDS = (
    ("minLength", "maxLength", "pattern", "format"),
    ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    ("minItems", "maxItems"),
)


def relax(schema: Schema, works: Callable[[Schema], bool]) -> Schema:
    """Give up the keywords that do not work, then the properties, and only then the whole of a prepared schema."""
    if works(schema):
        return schema
    schema = rewrite(schema, _without_bad_bounds) | _LENIENT
    if works(schema):
        return schema
    if isinstance(properties := schema.get("properties"), dict):
        kept: Schema = dict.fromkeys(properties, True)
        for key, value in properties.items():
            if works(standalone(ANY_OBJECT | {"properties": {key: value}, "additionalProperties": False}, schema)):
                kept[key] = value
        if works(schema := schema | {"properties": kept}):
            return schema
    return ANY_OBJECT


def _without_bad_bounds(node: Schema) -> Schema:
    for group in _BOUNDS:
        kept: Schema = {"type": node["type"]} if "type" in node else {}
        for key in filter(node.__contains__, group):
            if compiles(kept | {key: node[key]}):
                kept[key] = node[key]
            else:
                del node[key]
    return node
