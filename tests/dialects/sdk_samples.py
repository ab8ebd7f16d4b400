"""Samples of an SDK's parameter types, with every field filled in and every member of every union used."""

import itertools
import types
import typing
from collections import abc

import typing_extensions as te

_numbers = itertools.count()


def members(hint):
    """The TypedDicts in a union, or in a list of one."""
    if te.is_typeddict(hint):
        return [hint]
    return [] if te.get_origin(hint) is typing.Literal else [m for inner in te.get_args(hint) for m in members(inner)]


def field(kind, name):
    return te.get_type_hints(kind)[name]


def samples(hint, path="", depth=0):
    """Each string is unique, and holds the path of its field, as in `@7:shell_call.action.commands@`."""
    origin, arguments = te.get_origin(hint), te.get_args(hint)
    if te.is_typeddict(hint):
        return _objects(hint, path, depth) if depth < 8 else []
    if origin in (te.Required, te.NotRequired, te.Annotated):
        return samples(arguments[0], path, depth)
    if origin is typing.Literal:
        return list(arguments)
    if origin in (typing.Union, types.UnionType):
        return [sample for argument in arguments for sample in samples(argument, path, depth)]
    if hint is object or origin in (dict, abc.Mapping):
        return [{"key": samples(str, path)[0]}]
    if origin and issubclass(origin, abc.Iterable) and origin is not typing.IO:
        return [[sample] for sample in samples(arguments[0], path, depth)]
    if origin and origin.__name__ == "SequenceNotStr":
        return [samples(str, path)]
    return {str: [f"@{next(_numbers)}:{path}@"], int: [1], float: [1.5], bool: [True, False]}.get(hint, [])


def _objects(kind, path, depth):
    hints = te.get_type_hints(kind)
    tags = samples(hints["type"]) if "type" in hints else []
    if tags and isinstance(tags[0], str) and not tags[0].startswith("@"):
        path = f"{path}.{tags[0]}".lstrip(".")
    fields = {name: values for name, hint in hints.items() if (values := samples(hint, f"{path}.{name}", depth + 1))}
    count = max(map(len, fields.values()), default=1)
    return [{name: values[at % len(values)] for name, values in fields.items()} for at in range(count)]
