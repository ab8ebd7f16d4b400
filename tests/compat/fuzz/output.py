"""The output parser. It raises nothing, any split gives the same reply, and a call holds a JSON object or its start.

An input is one byte each for the tool syntax, the reasoning syntax, the options and the size of a piece, and the text.
"""

from random import Random

from runtime.output.notation import HOLE
from runtime.output.syntaxes import REASONING_SYNTAXES, TOOL_SYNTAXES
from runtime.request.job import OutputSpec
from runtime.request.prompts import Tool, ToolChoice
from tests.compat.fuzz.mutation import splice
from tests.output.writing import assert_object_or_its_beginning, parse, write_calls

SYNTAXES = list(TOOL_SYNTAXES)
THINKING = [None, *REASONING_SYNTAXES]
TYPES = {"s": "string", "n": "integer", "x": "number", "b": ["boolean", "null"], "l": "array", "o": "object"}
TOOLS = (Tool("f", parameters={"properties": {key: {"type": kind} for key, kind in TYPES.items()}}), Tool("f_2"))
CALLS = [
    ("f", {"s": 'a "b"\n<é', "n": -12, "x": 1.5e-7, "b": True, "l": [[], "😀"], "o": {"k": [None, "\\"]}, "u": "42x"}),
    ("f_2", {}),
]
DEBRIS = [
    *"{}[](),:=\"'\\<>/ \n\0-.09eé😀", "true", "None", "NaN", "1e999", "0x1f", "1_0", "\\u", "\\x", "\\U0011", "\\N{",
    "\\ud83d", "\\ude00", '"""', '{"a":', "&lt;", "STOP", "f_2",
]  # fmt: skip


def seeds() -> list[bytes]:
    found = []
    for index, syntax in enumerate(TOOL_SYNTAXES.values()):
        name = syntax.reasoning or THINKING[1 + index % len(REASONING_SYNTAXES)]
        thinking = REASONING_SYNTAXES[name]
        for before in ("", f"{thinking.open} hm\n{thinking.close}{thinking.turn}\nHi "):
            found.append(bytes([index, THINKING.index(name), 0, 2]) + (before + write_calls(syntax, CALLS)).encode())
    return found


def mutate(data: bytes, rng: Random) -> bytes:
    head, text = bytearray(data[:4].ljust(4, b"\0")), data[4:]
    if rng.random() < 0.2:
        head[rng.randint(1, 3)] = rng.randrange(256)
    spec = _spec(head)
    markers = TOOL_SYNTAXES[spec.tool_syntax].markers() + REASONING_SYNTAXES[spec.reasoning_syntax or "think"].markers()
    fragments = [HOLE.sub("1", fragment).encode() for fragment in rng.choice([markers, DEBRIS]) or DEBRIS]
    return bytes(head) + splice(text, fragments, rng)


def run(data: bytes) -> bool:
    if len(data) < 4:
        return False
    spec, text, size, cut = _spec(data), data[4:].decode(errors="replace"), 1 + data[3] % 16, bool(data[2] & 1)
    options = {
        "stop": ("STOP", "\n<", "é") if data[2] & 2 else (),
        "reasoning_format": "none" if data[2] & 4 else "deepseek",
    }
    reply = parse(spec, [text], cut=cut, **options)
    assert parse(spec, [text[at : at + size] for at in range(0, len(text), size)], cut=cut, **options) == reply
    for _, arguments in reply.raw_calls:
        assert_object_or_its_beginning(arguments)
    return bool(reply.raw_calls)


def _spec(head: bytes | bytearray) -> OutputSpec:
    thinking = THINKING[head[1] % len(THINKING)]
    return OutputSpec(
        tool_syntax=SYNTAXES[head[0] % len(SYNTAXES)],
        reasoning_syntax=thinking,
        lead=REASONING_SYNTAXES[thinking].open if thinking and head[2] & 8 else "",
        tools=TOOLS,
        tool_choice=ToolChoice("required" if head[2] & 16 else "auto", parallel=not head[2] & 32),
    )
