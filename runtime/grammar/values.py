"""Taking a schema apart, for the syntaxes that do not write their values in JSON."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from llguidance import regex_to_lark

from runtime.grammar.lark import ANY, sequence
from runtime.grammar.schemas import Schema, resolve

_TYPES = ("string", "number", "boolean", "null", "array", "object")
_TYPE_OF = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}
_MAX_STEPS = 1000


class Members(NamedTuple):
    """An object's keys, the required ones first. `others` is the schema of any other key's value, if any may come."""

    known: dict[str, Any]
    required: int
    others: Any | None


def kinds(schema: Any, root: Schema) -> Iterator[Schema]:
    """The alternatives that a schema allows, each of one `type`, and with a `const` if it is a single value."""
    pending = [schema]
    for _ in range(_MAX_STEPS):
        if not pending:
            return
        node = pending.pop()
        if node is False:
            continue
        node = node if isinstance(node, dict) else {}
        if (parts := _parts(node, root)) is not None:
            pending += reversed(parts)
        elif "const" in node or "enum" in node:
            values = [node["const"]] if "const" in node else _listed(node["enum"])
            yield from ({"type": _TYPE_OF.get(type(value), "null"), "const": value} for value in values)
        else:
            yield from (node | {"type": str(name)} for name in _listed(node.get("type", list(_TYPES))))
    raise ValueError("the schema refers to itself without end, or has too many alternatives")


def _parts(node: Schema, root: Schema) -> list[Any] | None:
    for keyword in ("$ref", "anyOf", "oneOf", "allOf"):
        if keyword in node:
            rest = {key: value for key, value in node.items() if key != keyword}
            parts = [resolve(node[keyword], root)] if keyword == "$ref" else _listed(node[keyword])
            if keyword != "allOf":
                return [_merge(rest, part) for part in parts if part is not False]
            for part in parts:
                rest = _merge(rest, resolve(part["$ref"], root) if isinstance(part, dict) and "$ref" in part else part)
            return [rest]
    return None


def _merge(outer: Schema, inner: Any) -> Schema:
    """Near enough to the intersection of two schemas, for the ways in which tools combine them."""
    merged = outer | inner if isinstance(inner, dict) else outer
    if isinstance(outer.get("properties"), dict) and isinstance(merged["properties"], dict):
        merged["properties"] = outer["properties"] | merged["properties"]
    if "required" in outer:
        merged["required"] = _listed(outer["required"]) + _listed(merged["required"])
    return merged


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def members(kind: Schema) -> Members:
    if "const" in kind:
        return Members({key: {"const": value} for key, value in kind["const"].items()}, len(kind["const"]), None)
    properties = kind["properties"] if isinstance(kind.get("properties"), dict) else {}
    others = kind.get("additionalProperties", True) if "patternProperties" not in kind else True
    required = {key: properties.get(key, others) for key in _listed(kind.get("required", [])) if isinstance(key, str)}
    known = required | {key: value for key, value in properties.items() if value is not False}
    return Members(known, len(required), None if others is False else others)


def standalone(kind: Schema, root: Schema) -> Schema:
    """A part of a schema, with what its references lead to."""
    kind = {key: value for key, value in kind.items() if key not in ("$defs", "definitions")}
    options = {key: root[key] for key in ("x-guidance", "$schema") if key in root}
    if '"$ref": "#' not in json.dumps(kind):
        return kind | options
    whole = kind | {"$defs": {"root": root}}
    moved: Schema = json.loads(json.dumps(whole).replace('"$ref": "#', '"$ref": "#/$defs/root'))
    return moved | options


def text_bounds(kind: Schema) -> str:
    """What an unescaped string must match, for use within a lexeme; "" if it is free."""
    bounds = []
    if isinstance(pattern := kind.get("pattern"), str):
        anchored_end = pattern.endswith("$") and not pattern.endswith("\\$")
        core = regex_to_lark(pattern.removeprefix("^").removesuffix("$" * anchored_end), "dw")
        bounds.append(f"({sequence(ANY * (pattern[:1] != '^'), f'/(?:{core})/', ANY * (not anchored_end))})")
    if "minLength" in kind or "maxLength" in kind:
        bounds.append(f"/(?s:.{repeats(kind.get('minLength', 0), kind.get('maxLength'))})/")
    return " & ".join(bounds)


def repeats(least: Any, most: Any, less: int = 0) -> str:
    if not isinstance(least, int) or not isinstance(most, int | None):
        raise ValueError("a length must be an integer")
    return f"{{{max(least - less, 0)},{'' if most is None else most - less}}}"
