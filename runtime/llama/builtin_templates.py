"""The chat templates that libllama knows by name."""

import ctypes
from collections.abc import Mapping
from typing import Any

from runtime.llama.native import lib


def builtin_names() -> list[str]:
    count = lib.llama_chat_builtin_templates(None, 0)
    names = (ctypes.c_char_p * count)()
    lib.llama_chat_builtin_templates(names, count)
    return [name.decode() for name in names]


def render_builtin(name: str, variables: Mapping[str, Any]) -> str:
    """Takes the variables of a Jinja template, of which it reads the messages' roles and texts."""
    # A NUL would end the C string, and drop the rest of its message.
    turns = [(m["role"].encode(), str(m["content"]).replace("\0", "\ufffd").encode()) for m in variables["messages"]]
    messages = (lib.llama_chat_message * len(turns))(*turns)
    arguments = (name.encode(), messages, len(turns), variables["add_generation_prompt"])
    size = max(0, lib.llama_chat_apply_template(*arguments, None, 0))
    buffer = ctypes.create_string_buffer(size + 1)
    lib.llama_chat_apply_template(*arguments, buffer, size + 1)
    return buffer.raw[:size].decode(errors="replace")
