"""Which JSON types a tool's schema allows for one argument."""

from collections.abc import Iterator, Mapping
from typing import Any

ANY_TYPE = frozenset({"string", "number", "boolean", "null", "array", "object"})

_TYPE_OF = {str: "string", int: "number", float: "number", bool: "boolean", list: "array", dict: "object"}


def argument_types(parameters: Mapping[str, Any], key: str) -> frozenset[str]:
    """Integers count as numbers. A schema that says nothing, or nothing intelligible, allows every type."""
    types: set[str] = set()
    for owner in _branches(parameters, parameters):
        properties = owner.get("properties")
        declared = isinstance(properties, dict) and key in properties
        for schema in _branches(
            owner["properties"][key] if declared else owner.get("additionalProperties"), parameters
        ):
            types |= _own_types(schema)
    return ANY_TYPE & types or ANY_TYPE


def _own_types(schema: Mapping[str, Any]) -> set[str]:
    if named := schema.get("type"):
        names = [*(named if isinstance(named, list) else [named]), *(["null"] if schema.get("nullable") else [])]
        return {"number" if name == "integer" else str(name) for name in names}
    values = [schema["const"]] if "const" in schema else schema.get("enum")
    return {_TYPE_OF.get(type(value), "null") for value in values} if isinstance(values, list) else set()


def _branches(schema: object, root: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """A schema and all that it refers to or combines, each once."""
    pending, seen = [schema], set()
    while pending:
        schema = pending.pop()
        if not isinstance(schema, dict) or id(schema) in seen:
            continue
        seen.add(id(schema))
        yield schema
        for keyword in ("anyOf", "oneOf", "allOf"):
            if isinstance(options := schema.get(keyword), list):
                pending += options
        if isinstance(reference := schema.get("$ref"), str):
            pending.append(_resolve(reference, root))


def _resolve(reference: str, root: object) -> object:
    for step in reference.split("/")[1:]:
        root = root.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(root, dict) else None
    return root
