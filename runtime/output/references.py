"""Following a schema's `$ref`. The parser and the grammars must agree on where one leads."""

from typing import Any
from urllib.parse import unquote


def resolve(reference: Any, root: Any) -> Any:
    """What a `$ref` leads to. Raises ValueError."""
    if not isinstance(reference, str) or reference.partition("/")[0] != "#":
        raise ValueError(f"the reference {reference} is not a pointer within the schema, such as #/$defs/Name")
    node = root
    for step in unquote(reference).split("/")[1:]:
        try:
            node = node[int(step) if isinstance(node, list) else step.replace("~1", "/").replace("~0", "~")]
        except (LookupError, TypeError, ValueError):
            raise ValueError(f"the reference {reference} leads nowhere") from None
    return node


def conjuncts(node: dict[str, Any], root: Any) -> list[Any]:
    """The other schemas that a value must fit as well. A tool is never refused, so a broken `$ref` says nothing."""
    parts = list(node["allOf"]) if isinstance(node.get("allOf"), list) else []
    try:
        return [resolve(node["$ref"], root), *parts] if "$ref" in node else parts
    except ValueError:
        return parts


def unions(node: dict[str, Any]) -> list[list[Any]]:
    """The lists of schemas of which a value must fit one each."""
    return [branches for key in ("anyOf", "oneOf") if isinstance(branches := node.get(key), list) and branches]
