"""Small requests that take a great deal of work, by what makes them costly. Each gives a chat body's fields."""


def intersection(count=30):
    return {"json_schema": {"allOf": [{"type": "string", "pattern": f"a{n}"} for n in range(count)]}}


def key_patterns(count=600):
    patterns = {f"^k{n}_[a-z]+$": {"type": "integer"} for n in range(count)}
    return {"json_schema": {"type": "object", "patternProperties": patterns}}


def tool_key_patterns(count=1000):
    function = {"name": "f", "strict": True, "parameters": key_patterns(count)["json_schema"]}
    return {"tools": [{"type": "function", "function": function}]}


def references(count=500):
    shapes = {f"d{n}": {"type": "object", "properties": {"x": {"enum": [f"v{n}"]}}} for n in range(count)}
    properties = {f"p{n}": {"$ref": f"#/$defs/d{n}"} for n in range(count)}
    function = {
        "name": "f",
        "strict": True,
        "parameters": {"type": "object", "properties": properties, "$defs": shapes},
    }
    return {"tools": [{"type": "function", "function": function}]}


def optionals(count=30_000):
    return {"grammar": "root ::= " + '"a"? ' * count + '| "(" root ")"'}


def late_repetition(count=2_000_000_000):
    """It compiles at once, and only its fourth mask is slow."""
    return {"grammar": f'root ::= [bc] [bc] [bc] "a"{{{count}}} | "(" root ")"'}


def repetition(count=2_000_000_000):
    return {"grammar": f'root ::= "a"{{{count}}}'}


def rule_chain(count=30_000):
    return {
        "grammar": "root ::= r0\n" + "".join(f'r{n} ::= "a" r{n + 1}\n' for n in range(count)) + f'r{count} ::= "b"'
    }


def doubling(count=60):
    steps = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(count)}
    leaf = {"anyOf": [{"type": "string", "pattern": "a"}, {"type": "string", "pattern": "b"}]}
    return {"json_schema": {"$ref": "#/$defs/d0", "$defs": steps | {f"d{count}": leaf}}}


KINDS = (intersection, key_patterns, tool_key_patterns, references, optionals, repetition, rule_chain, doubling)


def mcp_tools(count=128):
    """As large as the tools of real MCP servers get: a dozen described arguments, with models that refer to others."""

    def text(name, **more):
        return {"type": "string", "description": f"The {name}, as the service knows it. " * 3, **more}

    def tool(n):
        user = {"id": text("id", format="uuid"), "email": text("address", format="email"), "role": {"enum": ["a", "b"]}}
        comment = {"author": {"$ref": "#/$defs/User"}, "replies": {"type": "array", "items": {"$ref": "#/$defs/Note"}}}
        models = {"User": user, "Note": comment | {"body": text("body", maxLength=2000)}}
        properties = {f"field_{n}_{m}": {"anyOf": [text(m), {"type": "null"}]} for m in range(8)} | {
            "since": text("time", format="date-time"),
            "branch": text("branch", pattern=r"^[A-Za-z0-9._/-]{1,100}$"),
            "page": {"type": "integer", "minimum": 1, "maximum": 100 + n},
            "notes": {"type": "array", "items": {"$ref": "#/$defs/Note"}},
        }
        shapes = {name: {"type": "object", "properties": fields} for name, fields in models.items()}
        schema = {"type": "object", "properties": properties, "required": ["page"], "$defs": shapes}
        return {"type": "function", "function": {"name": f"server_tool_{n}", "strict": True, "parameters": schema}}

    return {"tools": [tool(n) for n in range(count)]}
