"""Refusing the grammars that llguidance would not survive.

It compiles by recursion, so a chain of some thousand rules overflows the native stack. And it works out all the text
that a grammar forces before it gives the next mask, so `"a"{2000000000}` would hold up the engine for good. GBNF, JSON
schemas and their patterns are measured in one form: rules that are lists of items, as GBNF is lexed.
"""

import contextlib
import graphlib
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from runtime.grammar.schemas import Schema, children, resolve

MAX_DEPTH = 1000
MAX_LEAST_LENGTH = 100_000
# llguidance takes quadratic time over an object's optional properties.
MAX_PROPERTIES = 5000

_MAX_PASSES = 16
_NUMBER = re.compile(r"\d{1,18}")
_PATTERN_ITEM = re.compile(
    r"(?P<repeat>[*?+]|\{\s*\d+[\d,\s]*\})|(?P<sign>[(|)])(?:(?<=\()\?)?"
    r"|(?P<chars>\\[pPxu]\{[^}]*\}|\\.|\[(?:[^\]\\]|\\.)*\]|.)",
    re.DOTALL,
)


class Item(NamedTuple):
    """A rule's `name`, a `sign` of grouping, a `repeat`, a `literal`, or anything else that stands for a character."""

    kind: str
    text: str


Grammar = Mapping[str, Sequence[Item]]

_OPEN, _OR, _CLOSE, _CHARACTER = Item("sign", "("), Item("sign", "|"), Item("sign", ")"), Item("chars", "")


def check_extent(rules: Grammar) -> None:
    """Raises ValueError. `rules` holds every rule that one of them names, and is best ordered from the root down."""
    if _depth(rules) > MAX_DEPTH:
        raise ValueError(f"its rules are nested more than {MAX_DEPTH} deep")
    least = dict.fromkeys(rules, math.inf)
    for _ in range(_MAX_PASSES):
        before, longest = dict(least), 0.0
        for name in reversed(least):
            least[name], part = _least_length(rules[name], least)
            longest = max(longest, part)
        if longest <= MAX_LEAST_LENGTH:
            return
        if least == before:
            break
    raise ValueError(f"a part of it has no end, or none within {MAX_LEAST_LENGTH} characters")


def check_schema_extent(schema: Schema) -> None:
    rules: dict[str, list[Item]] = {}
    pending = ["#"]
    while pending:
        if (reference := pending.pop()) not in rules:
            rules[reference] = list(_schema_items(resolve(reference, schema)))
            pending += [item.text for item in rules[reference] if item.kind == "name"]
    if sum(item.kind == "key" for items in rules.values() for item in items) > MAX_PROPERTIES:
        raise ValueError(f"it has more than {MAX_PROPERTIES} properties")
    check_extent(rules)


def _depth(rules: Grammar) -> int:
    """At least the deepest that a walk through the rules can get, if it enters none twice."""
    uses = {name: {item.text for item in items if item.kind == "name"} for name, items in rules.items()}
    order = graphlib.TopologicalSorter(uses)
    with contextlib.suppress(graphlib.CycleError):
        order.prepare()
    depths: dict[str, int] = {}
    while ready := order.get_ready():
        for name in ready:
            depths[name] = _nesting(rules[name]) + max((depths[used] for used in uses[name]), default=0)
        order.done(*ready)
    return max(depths.values(), default=0) + sum(_nesting(rules[name]) for name in rules.keys() - depths.keys())


def _nesting(items: Sequence[Item]) -> int:
    depth = deepest = 1
    for item in items:
        depth += (item == _OPEN) - (item == _CLOSE)
        deepest = max(deepest, depth if item.kind == "name" else 0)
    return deepest


def _least_length(items: Sequence[Item], least: Mapping[str, float]) -> tuple[float, float]:
    """The length of the shortest text that `items` match, and the greatest such length of any alternative in them."""
    groups: list[list[list[float]]] = [[[]]]  # open groups, their alternatives, their items' lengths
    longest = 0.0
    for item in (*items, _CLOSE):
        lengths = groups[-1][-1]
        if item == _OPEN:
            groups.append([[]])
        elif item == _OR:
            groups[-1].append([])
        elif item == _CLOSE:
            totals = [sum(alternative) for alternative in groups.pop()]
            longest = max(longest, *totals)
            groups = groups or [[[]]]
            groups[-1][-1].append(min(totals))
        elif item.kind == "repeat" and lengths:
            times = int(found[0]) if (found := _NUMBER.search(item.text)) else int(item.text == "+")
            longest = max(longest, lengths[-1])
            lengths[-1] = lengths[-1] * times if times else 0
        else:
            lengths.append(least[item.text] if item.kind == "name" else len(item.text) if item.kind == "literal" else 1)
    return sum(groups[0][0]), longest


def _schema_items(node: Any) -> Iterator[Item]:
    yield _CHARACTER
    if not isinstance(node, dict):
        return
    if "$ref" in node:
        yield Item("name", str(node["$ref"]))
    if isinstance(pattern := node.get("pattern"), str):
        yield from (_OPEN, *(Item(m.lastgroup or "", m[m.lastgroup or 0]) for m in _PATTERN_ITEM.finditer(pattern)))
        yield from (_CLOSE, _CHARACTER, _times(node.get("minLength")))
    for keyword in ("anyOf", "oneOf"):
        if isinstance(branches := node.get(keyword), list):
            yield _OPEN
            for index, branch in enumerate(branches):
                yield from (*[_OR][:index], *_schema_items(branch))
            yield _CLOSE
    yield from _contents(node)


def _contents(node: Schema) -> Iterator[Item]:
    """The values within an object or array. A node that may also be of another type needs none of them."""
    properties, required = node.get("properties"), node.get("required")
    needed = {key for key in required if isinstance(key, str)} if isinstance(required, list) else set()
    yield _OPEN
    for key, child in properties.items() if isinstance(properties, dict) else ():
        yield from (_OPEN, Item("key", key), *_schema_items(child), _CLOSE, _times(int(key in needed)))
    counts = {"items": node.get("minItems"), "prefixItems": node.get("minItems") and 1, "allOf": 1}
    for keyword, child in children(node):
        if keyword not in ("properties", "anyOf", "oneOf", "$defs", "definitions"):
            yield from (_OPEN, *_schema_items(child), _CLOSE, _times(counts.get(keyword)))
    yield from (_CLOSE, _times(int(node.get("type") in ("object", "array"))))


def _times(count: Any) -> Item:
    return Item("repeat", f"{{{int(min(count, 1e17)) if isinstance(count, int | float) and count > 0 else 0}}}")
