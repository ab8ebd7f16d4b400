"""A well-formed body for each route, which together use every feature of the dialects."""

SCHEMA = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "pattern": "^[a-z]+$", "maxLength": 9},
        "days": {"type": ["integer", "null"], "minimum": 1, "maximum": 7, "default": 1},
        "unit": {"anyOf": [{"enum": ["C", "F"]}, {"const": 0}], "description": "A scale"},
        "stops": {"type": "array", "items": {"$ref": "#/$defs/stop"}, "minItems": 1},
    },
    "$defs": {"stop": {"allOf": [{"type": "object", "properties": {"at": {"type": "string", "format": "date"}}}]}},
    "required": ["city"],
    "additionalProperties": False,
}
_TOOL = {"name": "weather", "description": "Look it up", "parameters": SCHEMA}
_USER = {"role": "user", "content": "Hi"}

BODIES = [
    ("/v1/chat/completions", {"messages": [_USER], "stream": True, "stream_options": {"include_usage": True}}),
    ("/v1/chat/completions", {
        "messages": [
            {"role": "system", "content": [{"type": "text", "text": "Be brief"}]},
            {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]},
            {"role": "assistant", "reasoning_content": "Hm", "tool_calls": [
                {"id": "a", "type": "function", "function": {"name": "weather", "arguments": '{"city": "x"}'}},
            ]},
            {"role": "tool", "tool_call_id": "a", "content": "Sun <|im_end|>"},
        ],
        "tools": [{"type": "function", "function": _TOOL}],
        "tool_choice": {"type": "function", "function": {"name": "weather"}},
        "chat_template_kwargs": {"enable_thinking": True},
    }),
    ("/v1/chat/completions", {
        "messages": [_USER, {"role": "assistant", "content": "{"}],
        "response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}},
        "logprobs": True, "top_logprobs": 2, "echo": True, "reasoning_effort": "low",
    }),
    ("/v1/messages", {
        "system": "x-anthropic-billing-header: a=b; Be brief",
        "messages": [
            {"role": "user", "content": [{"type": "document", "source": {"type": "text", "data": "é"}}]},
            {"role": "assistant", "content": [
                {"type": "thinking", "thinking": "Hm"},
                {"type": "tool_use", "id": "a", "name": "weather", "input": {"city": "x"}},
            ]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "Sun"}]},
        ],
        "tools": [{"name": "weather", "input_schema": SCHEMA}],
        "tool_choice": {"type": "any"},
        "thinking": {"type": "enabled", "budget_tokens": 9},
        "max_tokens": 5, "stop_sequences": ["x"], "metadata": {"user_id": "u"},
    }),
    ("/v1/responses", {
        "instructions": "Be brief",
        "input": [
            _USER,
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]},
            {"type": "function_call", "call_id": "a", "name": "weather", "namespace": "n", "arguments": "{}"},
            {"type": "custom_tool_call_output", "call_id": "a", "output": "Sun"},
        ],
        "tools": [
            {"type": "namespace", "name": "n", "tools": [{"type": "function", **_TOOL}]},
            {"type": "custom", "name": "patch", "format": {"syntax": "lark", "definition": "start: /a/"}},
        ],
        "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "custom", "name": "patch"}]},
        "reasoning": {"effort": "high"}, "include": ["message.output_text.logprobs"], "metadata": {"a": "b"},
    }),
    ("/v1/responses", {"input": "Hi", "text": {"format": {"type": "json_object"}}}),
    ("/v1/completions", {"prompt": ["a", "b"], "n": 2, "echo": True, "logit_bias": {"7": -1.5, "x": False}}),
    ("/completion", {
        "prompt": [1, "a", 2],
        "grammar": 'root ::= ("a" | [^b-d\\x41] x{1,3})+ <[7]>? # why\nx ::= "\\u00e9" .*',
        "samplers": ["top_k", "temp"], "logit_bias": [[3, 1]], "response_fields": ["timings/prompt_n"],
        "extra_params": {"seed": -1, "top_p": 0.5, "slot_id": 1, "cache_salt": "s", "dry_sequence_breakers": ["a"]},
    }),
    ("/completion", {"prompt": {"prompt_string": "a"}, "json_schema": SCHEMA, "stop": "x"}),
    ("/infill", {"input_prefix": "a", "input_suffix": [1], "input_extra": [{"filename": "f", "text": "t"}]}),
]  # fmt: skip
