"""Every tool-call and reasoning syntax, as data. A new model's syntax is one more row.

A template's syntax is the first row that reads its probe call back, so a row comes before any that would also read
its calls.
"""

from msgspec.structs import replace

from runtime.output.notation import BareKeys, Envelope, Json, Pythonic, ReasoningSyntax, Tags, ToolSyntax

_JSON_TYPES = ("string", "number", "integer", "boolean", "null", "array", "object")


def _dsml(section: str, space: str = "") -> ToolSyntax:
    tag = f"｜DSML｜{space}"
    return ToolSyntax(
        open=f"<{tag}{section}>\n",
        call_open=f'<{tag}invoke name="',
        name_close='">\n',
        arguments=Tags(
            key_open=f'<{tag}parameter name="',
            key_close='" string="{type}">',
            value_close=f"</{tag}parameter>\n",
            type_names=dict.fromkeys(_JSON_TYPES, "false") | {"string": "true"},
        ),
        call_close=f"</{tag}invoke>\n",
        close=f"</{tag}{section}>",
        also={'">\n': ('"',), f"</{tag}invoke>\n": ("/>",)},
    )


def _arg_tags(prefix: str = "", suffix: str = "") -> Tags:
    key, value = f"{prefix}arg_key{suffix}", f"{prefix}arg_value{suffix}"
    return Tags(key_open=f"<{key}>", key_close=f"</{key}>\n<{value}>", value_close=f"</{value}>\n")


def _array(before: str, after: str = "", envelope: Envelope | None = None) -> ToolSyntax:
    return ToolSyntax(open=f"{before}[", arguments=envelope or Envelope(), separator=", ", close=f"]{after}")


_PARAMETERS = Tags(key_open="<parameter=", key_close=">", value_close="</parameter>\n")
_DEEPSEEK = ToolSyntax(
    open="<｜tool▁calls▁begin｜>",
    call_open="<｜tool▁call▁begin｜>",
    name_close="<｜tool▁sep｜>",
    arguments=Json(),
    call_close="<｜tool▁call▁end｜>",
    close="<｜tool▁calls▁end｜>",
)
_COHERE_CALL = Envelope(name_key="tool_name", arguments_key="parameters")

TOOL_SYNTAXES: dict[str, ToolSyntax] = {
    # Key/value tags
    "seed": ToolSyntax(
        call_open="<seed:tool_call>\n<function=",
        name_close=">\n",
        arguments=_PARAMETERS,
        call_close="</function>\n</seed:tool_call>",
        separator="\n",
    ),
    "qwen3-coder": ToolSyntax(
        call_open="<tool_call>\n<function=",
        name_close=">\n",
        arguments=replace(_PARAMETERS, padding="\n"),
        call_close="</function>\n</tool_call>",
        separator="\n",
        also={"<tool_call>\n<function=": ("<function=",), "</function>\n</tool_call>": ("</function>", "</tool_call>")},
    ),
    "glm": ToolSyntax(call_open="<tool_call>", name_close="\n", arguments=_arg_tags(), call_close="</tool_call>"),
    "k2-horizon": ToolSyntax(
        open="<ifm|tool_calls>\n",
        call_open="<ifm|tool_call>",
        name_close="\n",
        arguments=_arg_tags(prefix="ifm|"),
        call_close="</ifm|tool_call>\n",
        close="</ifm|tool_calls>",
    ),
    "hunyuan": ToolSyntax(
        open="<tool_calls:opensource>\n",
        call_open="<tool_call:opensource>",
        name_close="<tool_sep:opensource>\n",
        arguments=_arg_tags(suffix=":opensource"),
        call_close="</tool_call:opensource>\n",
        close="</tool_calls:opensource>",
    ),
    "minimax-m2": ToolSyntax(
        open="<minimax:tool_call>\n",
        call_open='<invoke name="',
        name_close='">\n',
        arguments=Tags(key_open='<parameter name="', key_close='">', value_close="</parameter>\n"),
        call_close="</invoke>\n",
        close="</minimax:tool_call>",
    ),
    "minicpm": ToolSyntax(
        call_open='<function name="',
        name_close='">',
        arguments=Tags(key_open='<param name="', key_close='">', value_close="</param>"),
        call_close="</function>",
        separator="\n",
        also={'">': ('"><![CDATA[',), "</param>": ("]]></param>",)},
    ),
    "deepseek-v3.2": _dsml("function_calls"),
    "deepseek-v4": _dsml("tool_calls"),
    "deepseek-v4.1": _dsml("calls", space=" "),
    "kimi-k3": ToolSyntax(
        open="<|open|>tools<|sep|>",
        call_open='<|open|>call tool="',
        name_close='" index="{index}"<|sep|>',
        arguments=Tags(
            key_open='<|open|>argument key="',
            key_close='" type="{type}"<|sep|>',
            value_close="<|close|>argument<|sep|>",
            type_names={name: name for name in _JSON_TYPES} | {"integer": "number"},
            escaped_keys=True,
        ),
        call_close="<|close|>call<|sep|>",
        close="<|close|>tools<|sep|>",
        reasoning="kimi-k3",
    ),
    # Name, then JSON
    "deepseek-v3": replace(
        _DEEPSEEK,
        call_open="<｜tool▁call▁begin｜>function<｜tool▁sep｜>",
        name_close="\n```json\n",
        call_close="\n```<｜tool▁call▁end｜>",
        separator="\n",
    ),
    "deepseek-v3.1": _DEEPSEEK,
    "kimi-k2": ToolSyntax(
        open="<|tool_calls_section_begin|>",
        call_open="<|tool_call_begin|>functions.",
        name_close=":{index}<|tool_call_argument_begin|>",
        arguments=Json(),
        call_close="<|tool_call_end|>",
        close="<|tool_calls_section_end|>",
        also={"<|tool_call_begin|>functions.": ("<|tool_call_begin|>",)},
    ),
    "mistral": ToolSyntax(
        call_open="[TOOL_CALLS]", name_close="[ARGS]", arguments=Json(), also={"[ARGS]": ("[CALL_ID]{id}[ARGS]",)}
    ),
    "solar": ToolSyntax(
        open="<|tool_calls|>",
        call_open="<|tool_call:begin|>{id}<|tool_call:name|>",
        name_close="<|tool_call:args|>",
        arguments=Json(),
        call_close="<|tool_call:end|>",
        reasoning="solar",
    ),
    "functionary-3.1": ToolSyntax(call_open="<function=", name_close=">", arguments=Json(), call_close="</function>"),
    "apertus": ToolSyntax(
        open="<|tools_prefix|>[",
        call_open='{"',
        name_close='": ',
        arguments=Json(),
        call_close="}",
        separator=", ",
        close="]<|tools_suffix|>",
        also={"]<|tools_suffix|>": ("]",)},
    ),
    # JSON object
    "hermes": ToolSyntax(call_open="<tool_call>\n", arguments=Envelope(), call_close="\n</tool_call>", separator="\n"),
    "gigachat-3": ToolSyntax(
        call_open="<|message_sep|>\n\nfunction call<|role_sep|>\n",
        arguments=Envelope(),
        single=True,
        silent=("<|message_sep|>",),
    ),
    "gigachat-3.1": ToolSyntax(call_open="<|function_call|>", arguments=Envelope(), single=True),
    "minimax-m1": ToolSyntax(open="<tool_calls>\n", arguments=Envelope(), separator="\n", close="\n</tool_calls>"),
    # JSON array
    "smollm": replace(
        _array("<tool_call>", "</tool_call>"),
        also={"<tool_call>[": ("<tool_call>",), "]</tool_call>": ("</tool_call>", "]")},
    ),
    "mistral-nemo": _array("[TOOL_CALLS]", envelope=Envelope(id_key="id")),
    "nemotron-v2": _array("<TOOLCALL>", "</TOOLCALL>"),
    "granite-3": _array("<|tool_call|>"),
    "apriel": _array("<tool_calls>", "</tool_calls>"),
    "command-r7b": replace(
        _array("<|START_ACTION|>", "<|END_ACTION|>", replace(_COHERE_CALL, id_key="tool_call_id", id_first=True)),
        reasoning="cohere",
    ),
    "command-r": _array("Action:\n```json\n", "\n```", _COHERE_CALL),
    "firefunction": _array("functools"),
    # Pythonic
    "lfm2": ToolSyntax(open="<|tool_call_start|>[", arguments=Pythonic(), separator=", ", close="]<|tool_call_end|>"),
    # Gemma
    "gemma4": ToolSyntax(call_open="<|tool_call>call:", arguments=BareKeys('<|"|>'), call_close="<tool_call|>"),
    # Channels
    "harmony": ToolSyntax(
        call_open="<|channel|>commentary to=functions.",
        name_close=" <|constrain|>json<|message|>",
        arguments=Json(),
        single=True,
        leading=(" to=functions.",),
        reasoning="harmony",
        also={
            "<|channel|>commentary to=functions.": (" to=functions.", "<|channel|>analysis to=functions."),
            " <|constrain|>json<|message|>": (
                "<|message|>",
                " json<|message|>",
                "<|channel|>{word}<|message|>",
                "<|channel|>{word} json<|message|>",
                "<|channel|>{word} <|constrain|> json<|message|>",
            ),
        },
    ),
    "muse": ToolSyntax(
        call_open=" to=",
        name_close='<|message|><atem:function_calls>\n<atem:invoke name="{name}">\n',
        arguments=Tags(key_open='<atem:parameter name="', key_close='">', value_close="</atem:parameter>\n"),
        call_close="</atem:invoke>\n</atem:function_calls>",
        separator="<|eom|><|start|>assistant",
        leading=(" to=",),
        reasoning="muse",
    ),
    "inkling": ToolSyntax(
        name_close='<|content_invoke_tool_json|>{"name":"{name}","args":',
        arguments=Json(),
        call_close="}<|end_message|>",
        separator="<|message_model|>",
        leading=("",),
        reasoning="inkling",
    ),
    # Calls that open like ordinary text
    "functionary-3.2": ToolSyntax(call_open=">>>", name_close="\n", arguments=Json(), silent=(">>>all\n",)),
    "llama4": ToolSyntax(
        open="[",
        arguments=Pythonic(),
        separator=", ",
        close="]",
        leading=("[",),
        also={"[": ("<|python_start|>[",), "]": ("]<|python_end|>",)},
    ),
    "llama3": ToolSyntax(
        arguments=Envelope(arguments_key="parameters"), single=True, leading=("",), also={"": ("<|python_tag|>",)}
    ),
}

REASONING_SYNTAXES: dict[str, ReasoningSyntax] = {
    "think": ReasoningSyntax(open="<think>", close="</think>"),
    "granite-3": ReasoningSyntax(
        open="<think>", close="</think>", answer_open="<response>", answer_close="</response>"
    ),
    "mistral": ReasoningSyntax(open="[THINK]", close="[/THINK]"),
    "gemma4": ReasoningSyntax(open="<|channel>thought\n", close="<channel|>"),
    "seed": ReasoningSyntax(open="<seed:think>", close="</seed:think>"),
    "minimax-m3": ReasoningSyntax(open="<mm:think>", close="</mm:think>"),
    "k2-horizon": ReasoningSyntax(open="<ifm|think>", close="</ifm|think>"),
    "hunyuan": ReasoningSyntax(open="<think:opensource>", close="</think:opensource>"),
    "apertus": ReasoningSyntax(open="<|inner_prefix|>", close="<|inner_suffix|>"),
    "apriel": ReasoningSyntax(
        open="Here are my reasoning steps:\n", close="[BEGIN FINAL RESPONSE]", answer_close="[END FINAL RESPONSE]"
    ),
    "cohere": ReasoningSyntax(
        open="<|START_THINKING|>",
        close="<|END_THINKING|>",
        answer_open="<|START_RESPONSE|>",
        answer_close="<|END_RESPONSE|>",
        also={"<|START_RESPONSE|>": ("<|START_TEXT|>",), "<|END_RESPONSE|>": ("<|END_TEXT|>",)},
    ),
    "kimi-k3": ReasoningSyntax(
        open="<|open|>think<|sep|>",
        close="<|close|>think<|sep|>",
        answer_open="<|open|>response<|sep|>",
        answer_close="<|close|>response<|sep|>",
        also={"<|close|>response<|sep|>": ("<|close|>message<|sep|>",)},
    ),
    "harmony": ReasoningSyntax(
        open="<|channel|>analysis<|message|>",
        close="<|end|>",
        turn="<|start|>assistant",
        answer_open="<|channel|>final<|message|>",
        also={
            "<|start|>assistant": ("<|call|>", "<|return|>"),
            "<|channel|>final<|message|>": (
                "<|channel|>commentary<|message|>",
                "<|channel|>final <|constrain|> {word}<|message|>",
            ),
        },
    ),
    "muse": ReasoningSyntax(
        open=" to=self<|message|>",
        close="<|eom|>",
        turn="<|start|>assistant",
        answer_open=" to=user<|message|>",
        also={" to=user<|message|>": (" to=commentary<|message|>", "<|message|>")},
    ),
    "inkling": ReasoningSyntax(
        open="<|content_thinking|>", close="<|end_message|>", turn="<|message_model|>", answer_open="<|content_text|>"
    ),
    "solar": ReasoningSyntax(open="<|think|>", close="<|end|>", turn="<|begin|>assistant", answer_open="<|content|>"),
}
