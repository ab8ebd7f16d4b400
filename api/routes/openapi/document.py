"""Turns the table of operations into an OpenAPI 3.1 document. msgspec writes the schemas."""

import functools
import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from api.dialects.wire import Json
from api.routes.openapi.operations import JSON, OPERATIONS, Operation, Parameters, error_of
from runtime import __version__
from runtime.request.reading import FIELDS
from runtime.request.spellings import ALIASES

_SCHEMAS = "#/components/schemas/"
_DESCRIPTION = (
    "A field of a JSON body may be null, which is the same as leaving it out. The defaults of the sampling parameters "
    "are the server's own, which /props gives. A stream's schema is that of each event's data, or of each line."
)
# Left out of a class's name where its module has to be a part of that.
_UNTELLING_WORDS = {"api", "runtime", "dialects", "routes", "openapi", "replies", "body", "chat", "files"}
# What `spellings.FORMS` takes for a parameter, beside that parameter's own type.
OTHER_FORMS: dict[str, Any] = {
    "seed": Annotated[int, Meta(ge=-1)],
    "top_k": Literal[-1],
    "n_predict": Literal[-2],
    "dry_sequence_breakers": str,
    "stop": str | list[str],
    "samplers": str | list[str],
    "logit_bias": dict[str, float | bool] | list[Any],
    "prediction": Json,
    "lora": Json,
    "reasoning_format": Literal["auto"],
}


class _Schemas:
    """The schemas of the types that the operations name. They are made together, so that they share components."""

    def __init__(self, types: list[Any]) -> None:
        schemas, self.components = msgspec.json.schema_components(types, ref_template=_SCHEMAS + "{name}")
        self._by_type = dict(zip(types, schemas, strict=True))
        for component in self.components.values():
            # These are the classes' names and docstrings, which are written for readers of the code.
            component.pop("title", None)
            component.pop("description", None)

    def of(self, kinds: Any) -> Json:
        """Return the schema of a type, or of any of a tuple of types."""
        schemas = [self._by_type[kind] for kind in _each(kinds)]
        return schemas[0] if len(schemas) == 1 else {"anyOf": schemas}

    def of_body(self, kinds: tuple[Any, ...]) -> Json:
        if len(kinds) == 1:
            return self.of(kinds)
        fields = self.fields(kinds)
        required = [name for name, (_, is_required) in fields.items() if is_required]
        properties = {name: schema for name, (schema, _) in fields.items()}
        return {"type": "object", "properties": properties, "required": required}

    def fields(self, kinds: tuple[Any, ...]) -> dict[str, tuple[Json, bool]]:
        """Return each field of these structs, and whether it is required. A later struct's field wins."""
        fields: dict[str, tuple[Json, bool]] = {}
        for kind in kinds:
            if kind is Parameters:
                fields |= {name: (schema, False) for name, schema in self._parameters().items()}
                continue
            struct = self.components[self.of(kind)["$ref"].removeprefix(_SCHEMAS)]
            for name, schema in struct["properties"].items():
                # A dialect leaves the type open where it only repeats one of the engine's parameters.
                if name not in fields or schema.keys() - {"default"}:
                    fields[name] = schema, name in struct["required"]
        return fields

    def _parameters(self) -> dict[str, Json]:
        schemas = {name: self.of(kind) for name, kind in FIELDS.items()}
        for name, other in OTHER_FORMS.items():
            own = dict(schemas[name])
            schemas[name] = {"description": own.pop("description"), "anyOf": [own, self.of(other)]}
        for alias, name in ALIASES.items():
            schemas[alias] = schemas[name] | {"description": f"Another name for `{name}`"}
        schemas["logprobs"] = {"type": ["boolean", "integer"], "description": "Report probabilities, or so many"}
        return schemas


@functools.cache
def document(prefix: str) -> Json:
    schemas = _Schemas(list(dict.fromkeys(_types())))
    paths: dict[str, Json] = {}
    for tag, operations in OPERATIONS.items():
        for operation in operations:
            for path in operation.paths.split():
                described = _describe(operation, path, schemas)
                paths.setdefault(path, {})[operation.method.lower()] = {"tags": [tag], **described}
    keys = {
        "bearer": {"type": "http", "scheme": "bearer"},
        "header": {"type": "apiKey", "in": "header", "name": "X-Api-Key"},
    }
    whole = {
        "openapi": "3.1.0",
        "info": {"title": "slotwise", "version": __version__, "description": _DESCRIPTION},
        "servers": [{"url": prefix or "/"}],
        # The last is a server without keys.
        "security": [{"bearer": []}, {"header": []}, {}],
        "paths": paths,
        "components": {"schemas": schemas.components, "securitySchemes": keys},
    }
    return _with_plain_names(whole)


def _each(kinds: Any) -> tuple[Any, ...]:
    return kinds if isinstance(kinds, tuple) else (kinds,)


def _replies(operation: Operation) -> dict[str, Any]:
    return ({JSON: operation.reply} if operation.reply else {}) | dict(operation.other_replies)


def _types() -> Iterator[Any]:
    yield from FIELDS.values()
    yield from OTHER_FORMS.values()
    for operations in OPERATIONS.values():
        for operation in operations:
            for kinds in (operation.body, operation.query, error_of(operation.paths), *_replies(operation).values()):
                yield from (kind for kind in _each(kinds) if kind is not Parameters)


def _describe(operation: Operation, path: str, schemas: _Schemas) -> Json:
    in_path = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "integer" if name == "slot" else "string"}}
        for name in re.findall(r"{(\w+)}", path)
    ]
    in_query = [
        {"name": name, "in": "query", "required": required, "schema": schema}
        for name, (schema, required) in schemas.fields(operation.query).items()
    ]
    content = {media_type: {"schema": schemas.of(kinds)} for media_type, kinds in _replies(operation).items()}
    refusal = {JSON: {"schema": schemas.of(error_of(operation.paths))}}
    described: Json = {
        "operationId": "_".join([operation.method.lower(), *re.findall(r"\w+", path)]),
        "summary": operation.summary,
        "parameters": in_path + in_query,
        "responses": {
            str(operation.status): {"description": "Success", **({"content": content} if content else {})},
            "default": {"description": "A refusal or a failure", "content": refusal},
        },
    }
    if operation.body:
        body = {operation.body_type: {"schema": schemas.of_body(operation.body)}}
        described["requestBody"] = {"required": True, "content": body}
    return described


def _with_plain_names(whole: Json) -> Json:
    """msgspec tells classes of one name apart by their modules, and spells out a generic's argument."""
    text = msgspec.json.encode(whole).decode()
    for name in whole["components"]["schemas"]:
        if not name.isalnum():
            words = re.findall("[A-Za-z]+", name)
            plain = "".join(word[0].upper() + word[1:] for word in words if word not in _UNTELLING_WORDS)
            text = text.replace(f'"{name}"', f'"{plain}"').replace(f'"{_SCHEMAS}{name}"', f'"{_SCHEMAS}{plain}"')
    return msgspec.json.decode(text, type=Json)
