"""Which chat template an Ollama model gets. Ollama has a Go template for it, or a renderer that is Go code."""

import json
from typing import NamedTuple

from runtime.models.ollama.templates import ONLY_PROMPT, read_template

# For a Go template that cannot be read: the first of libllama's templates whose marker it has.
_BY_MARKER = {
    "<|im_sep|>": "phi4",
    "<|im_start|>": "chatml",
    "<|start_header_id|>": "llama3",
    "<|header_start|>": "llama4",
    "<|channel|>": "gpt-oss",
    "<start_of_turn>": "gemma",
    "<|START_OF_TURN_TOKEN|>": "command-r",
    "<|start_of_role|>": "granite",
    "<｜Assistant｜>": "deepseek3",
    "<<SYS>>": "llama2-sys",
    "[SYSTEM_PROMPT]": "mistral-v7-tekken",
    "[INST]": "mistral-v3",
    "<|end|>": "phi3",
    "<|assistant|>": "zephyr",
    "GPT4 Correct": "openchat",
    "ASSISTANT:": "vicuna",
}
# The renderers that write plain ChatML, and the syntax of their models' tool calls.
_CHATML_RENDERERS = {"qwen3-coder": "qwen3-coder", "qwen3-vl-instruct": "hermes", "lfm2": "lfm2"}


class PromptFormat(NamedTuple):
    """`chat_template` is None where the GGUF's own is used. `remark` tells the operator what was left out."""

    chat_template: str | None = None
    tool_syntax: str | None = None
    generate_template: str = ""
    remark: str = ""


def choose_format(go_source: str, renderer: str, own_source: str) -> PromptFormat:
    """`own_source` is the GGUF's Jinja template. Any of the three may be empty."""
    if renderer:
        # Such a model's Go template is a placeholder.
        return _without_renderer(renderer, own_source)
    if not go_source:
        return PromptFormat() if own_source else PromptFormat(generate_template=ONLY_PROMPT)
    template = read_template(go_source)
    if template and template.is_bare:
        # Many base models come with their chat model's template, which /api/generate must not use.
        return PromptFormat(None if own_source else go_source, generate_template=go_source)
    # Like Ollama, prefer the GGUF's template if it can do more.
    if template and "tools" not in own_source and "think" not in own_source:
        return PromptFormat(go_source)
    if own_source:
        return PromptFormat(remark="its Go template, in place of which chats use the GGUF's own")
    if name := next((name for marker, name in _BY_MARKER.items() if marker in go_source), None):
        return PromptFormat(name, remark=f"its Go template, in place of which chats use the built-in {name}")
    return _refusing("its Go template, which slotwise cannot run")


def _without_renderer(renderer: str, own_source: str) -> PromptFormat:
    if own_source:
        return PromptFormat()
    if renderer in _CHATML_RENDERERS:
        remark = f"its renderer {renderer}, in place of which chats use ChatML"
        return PromptFormat("chatml", _CHATML_RENDERERS[renderer], remark=remark)
    return _refusing(f"its renderer {renderer[:64]}, which is a part of Ollama")


def _refusing(what: str) -> PromptFormat:
    """A template that refuses every chat, since a guessed format would give poor answers with no sign of why."""
    message = (
        f"this model's prompts are written by {what}, and its GGUF has no template; "
        "give it one with --chat-template-file, or use a GGUF of the same model from Hugging Face"
    )
    return PromptFormat(f"{{{{ raise_exception({json.dumps(message)}) }}}}", remark=f"{what}, so it refuses chats")
