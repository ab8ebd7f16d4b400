"""Which template a model gets."""

import functools
from pathlib import Path
from typing import NamedTuple

import structlog

from runtime.chat.sandbox import Template, compile_template
from runtime.errors import StartupError
from runtime.llama.builtin_templates import builtin_names, render_builtin
from runtime.llama.vocabulary import Vocabulary
from runtime.settings.schema import ChatSettings, Limits

CHATML = (
    "{% for message in messages %}{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)

_log = structlog.get_logger()


class Sources(NamedTuple):
    """Each is Jinja, or the name of one of libllama's templates."""

    plain: str
    with_tools: str


def choose_sources(vocabulary: Vocabulary, settings: ChatSettings) -> Sources:
    source = _read(settings.chat_template_file) if settings.chat_template_file else settings.chat_template
    with_tools = None
    if not source:
        with_tools = vocabulary.metadata("tokenizer.chat_template.tool_use")
        source = vocabulary.metadata("tokenizer.chat_template") or with_tools
    if not source:
        _log.warning("the model has no chat template, so chats use ChatML; --chat-template-file sets another")
    if not source or source == "chatml":
        source = CHATML
    return Sources(source, with_tools or source)


def load_template(source: str, limits: Limits) -> Template:
    if "{{" in source or "{%" in source:
        return compile_template(source, limits)
    if source not in (names := builtin_names()):
        raise StartupError(f"the chat template {source[:60]!r} is neither Jinja nor one of: {', '.join(names)}")
    return functools.partial(render_builtin, source)


def _read(path: str) -> str:
    try:
        source = Path(path).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise StartupError(f"cannot read the chat template {path}: {getattr(error, 'strerror', error)}") from None
    if not source.strip():
        raise StartupError(f"the chat template {path} is empty")
    return source
