"""Jinja as chat templates expect it, in a sandbox. The worker that runs it bounds its time and memory."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import SandboxedEnvironment
from jinja2.visitor import NodeTransformer

from runtime.chat.marks import ESCAPE
from runtime.errors import RequestError, StartupError
from runtime.settings.schema import Limits

Template = Callable[[Mapping[str, Any]], str]

_DICT_ATTRIBUTES = frozenset(dir(dict))
_JSON_ESCAPE = re.compile(r"\\\\|" + re.escape(json.dumps(ESCAPE).strip('"')))


class TemplateRefusal(RequestError):
    """The template raised an error for these messages."""


def compile_template(source: str, limits: Limits) -> Template:
    """The template may change the variables that it is given: some append to their lists."""
    sandbox = _Sandbox(limits)
    try:
        tree = _EarlyExits().visit(sandbox.parse(source))
        template = sandbox.from_string(tree.set_environment(sandbox))
    except jinja2.TemplateSyntaxError as error:
        raise StartupError(f"the chat template does not compile: line {error.lineno}: {error.message}") from None
    except (SyntaxError, RecursionError) as error:
        raise StartupError(f"the chat template does not compile: {error}") from None

    def render(variables: Mapping[str, Any]) -> str:
        try:
            return sandbox.join(template.generate(variables))
        except (RequestError, MemoryError):
            raise
        # A template is a program, and can fail with any of Python's exceptions.
        except Exception as error:
            raise TemplateRefusal(f"the chat template refuses this conversation: {error}", param="messages") from None

    return render


class _Sandbox(SandboxedEnvironment):
    def __init__(self, limits: Limits) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, optimized=False, extensions=[loopcontrols, _Generation])
        self._limits = limits
        self.concat = self.join  # type: ignore[method-assign]
        self.globals.update(raise_exception=_raise_exception, strftime_now=_strftime_now)
        self.filters.update(tojson=_tojson, from_json=json.loads)

    def join(self, chunks: Iterable[str]) -> str:
        kept, size = [], 0
        for chunk in chunks:
            size += len(chunk)
            if size > (limit := self._limits.max_template_output):
                message = f"the chat template wrote more than {limit} characters (--max-template-output)"
                raise RequestError(message, param="messages")
            kept.append(chunk)
        return "".join(kept)

    def getattr(self, obj: Any, attribute: str) -> Any:
        # `message.role` is most of what a template does, and Jinja's own way to it raises an exception each time.
        if type(obj) is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        return super().getattr(obj, attribute)


class _EarlyExits(NodeTransformer):
    def visit_For(self, node: nodes.For) -> nodes.For:
        self.generic_visit(node)
        _leave_finished_search(node)
        return node


class _Generation(Extension):
    """`{% generation %}` marks the assistant's words for training, and writes them unchanged."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _leave_finished_search(loop: nodes.For) -> None:
    """Add a `break` to a loop that does nothing once a flag is set.

    Templates written for engines without `break` search the history that way for each message, which is quadratic.
    """
    match loop:
        case nodes.For(body=[nodes.If() as only], else_=[], test=None, target=nodes.Name(name=item)):
            match only:
                case nodes.If(test=nodes.Not(node=flag), elif_=[], else_=[]) if _is_flag(flag, item):
                    only.else_ = [nodes.Break()]
                case nodes.If(test=flag, body=[]) if _is_flag(flag, item):
                    only.body = [nodes.Break()]


def _is_flag(node: nodes.Node, item: str) -> bool:
    """An attribute that only the loop's own body could change."""
    return (
        isinstance(node, nodes.Getattr) and isinstance(node.node, nodes.Name) and node.node.name not in (item, "loop")
    )


def _raise_exception(message: object) -> NoReturn:
    raise jinja2.TemplateError(str(message))


def _strftime_now(pattern: str) -> str:
    return datetime.now().strftime(pattern)


def _tojson(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """As in `transformers`, which models are trained with: Jinja's own sorts keys and escapes HTML."""
    text = json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)
    if ensure_ascii:
        return _JSON_ESCAPE.sub(lambda found: found[0] if found[0] == r"\\" else ESCAPE, text)
    return text
