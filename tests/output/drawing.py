"""Draws a tool's schema with arguments that fit it, and writes the call in any spelling that its syntax has."""

import html
import json
from dataclasses import dataclass, field
from random import Random
from urllib.parse import quote

from runtime.output.notation import HOLE, BareKeys, Envelope, Json, Pythonic, Tags, ToolSyntax
from runtime.output.schema_types import type_of

TEXT = [*"a1 \n\t\"'\\<>/{}[](),:=é😀&", "</", "<|", "true", "None", "42", "\\n", "&lt;", "<tool_call>", "</think>"]
KEYS = ["a", "ab", "view", "-i", "$top", "a b", "a.b", "f[x]", "xml:lang", "ключ", "名", "1", "name", "type", "a/~b"]
# Only a quoted key can hold these.
QUOTED_KEYS = ["", 'a"b', "a\\", "a\nb", "a,b", "{a}", "<a>", "a=b", " a"]


@dataclass
class Drawing:
    """With `strict`, only in the spellings that the grammar of an enforced call has."""

    syntax: ToolSyntax
    random: Random
    strict: bool = False
    definitions: dict = field(default_factory=dict)

    def tool(self):
        """A schema, and arguments whose keys are in another order at every depth."""
        schema, arguments = self._object(depth=0)
        return self._disguised(schema) | {"$defs": self.definitions}, arguments

    def _value(self, depth):
        random = self.random
        match random.choice(["string", "string", "scalar", *["array", "object"] * (depth < 3)]):
            case "string":
                value = "".join(random.choices(TEXT, k=random.randrange(5)))
                schema = random.choice(
                    [{"type": "string"}, {"enum": [value, "other"]}, {"type": "string", "maxLength": 99}]
                )
            case "scalar":
                value = random.choice([None, True, False, 0, -12, 10**15, 0.5, -2.25])
                schema = random.choice(
                    [{"type": type_of(value)}, {"const": value}, {"type": [type_of(value), "array"]}]
                )
            case "array":
                items = [self._value(depth + 1) for _ in range(random.randrange(3))]
                schemas, value = [schema for schema, _ in items], [value for _, value in items]
                layout = random.choice([{"prefixItems": schemas}, {"items": {"anyOf": schemas}}]) if items else {}
                schema = {"type": "array"} | layout
            case _:
                schema, value = self._object(depth)
        return self._disguised(schema), value

    def _object(self, depth):
        random, style = self.random, self.syntax.arguments
        quoted = isinstance(style, Json | Envelope) or (depth and not isinstance(style, BareKeys))
        keys = random.sample(KEYS + QUOTED_KEYS * bool(quoted), random.randrange(5))
        members = {key: self._value(depth + 1) for key in keys}
        written = random.sample(keys, random.randint(len(keys) // 2, len(keys)))
        properties = {key: schema for key, (schema, _) in members.items()}
        schema = {"type": "object", "properties": properties, "required": sorted(written[::2])}
        if keys and random.random() < 0.3:
            schema["additionalProperties"] = properties.pop(keys[0])
        return schema, {key: members[key][1] for key in written}

    def _disguised(self, schema):
        """The same schema, behind references and combinations."""
        match self.random.randrange(8):
            case 0 | 1:
                name = f"{self.random.choice(KEYS)}{len(self.definitions)}"
                self.definitions[name] = schema
                return self._disguised({"$ref": "#/$defs/" + quote(name.replace("~", "~0").replace("/", "~1"))})
            case 2:
                return {"allOf": [schema]}
            case 3:
                return {self.random.choice(["anyOf", "oneOf"]): [schema, False]}
        return schema

    def written(self, name, arguments):
        syntax = self.syntax
        body = self._arguments(name, arguments)
        named = "" if isinstance(syntax.arguments, Envelope) else name
        first, second, name_close, call_close, close = (
            self._marker(marker, name)
            for marker in (syntax.open, syntax.call_open, syntax.name_close, syntax.call_close, syntax.close)
        )
        return first + second + named + name_close + body + call_close + close

    def _marker(self, marker, name="", type_name=""):
        spellings = self.syntax.spellings(marker)
        if self.strict or "CDATA" in "".join(spellings) or "]]>" in "".join(spellings):
            spellings = [marker]
        holes = {"{name}": name, "{id}": "a1b2c3d4e", "{index}": "0", "{word}": "commentary", "{type}": type_name}
        text = HOLE.sub(lambda hole: holes[hole[0]], self.random.choice(spellings))
        return self.random.choice([text, text.replace(">\n", ">")])

    def _arguments(self, name, arguments):
        match style := self.syntax.arguments:
            case Json():
                return self._literal(arguments)
            case Envelope():
                members = [(style.name_key, name), (style.arguments_key, arguments)]
                if not self.strict:
                    self.random.shuffle(members)
                return self._literal(dict(members))
            case Pythonic():
                return f"({', '.join(f'{key}={self._literal(value)}' for key, value in arguments.items())})"
            case BareKeys():
                return self._bare(arguments, style.quote)
            case Tags():
                return "".join(self._tag(style, key, value) for key, value in arguments.items())

    def _literal(self, value):
        layouts = [{}, {"separators": (",", ":")}, {"indent": 2}]
        only_ascii = not self.strict and self.random.random() < 0.3
        as_json = json.dumps(value, ensure_ascii=only_ascii, **self.random.choice(layouts))
        return as_json if self.strict else self.random.choice([as_json, as_json, repr(value)])

    def _bare(self, value, quote):
        comma = self.random.choice([",", ", "])
        if isinstance(value, dict):
            return "{" + comma.join(f"{key}:{self._bare(item, quote)}" for key, item in value.items()) + "}"
        if isinstance(value, list):
            return "[" + comma.join(self._bare(item, quote) for item in value) + "]"
        return quote + value + quote if isinstance(value, str) else json.dumps(value)

    def _tag(self, style, key, value):
        key_close = self._marker(style.key_close, type_name=style.type_names.get(type_of(value), ""))
        text = value if isinstance(value, str) else self._literal(value)
        key = html.escape(key) if style.escaped_keys else key
        return style.key_open + key + key_close + style.padding + text + style.padding + self._marker(style.value_close)
