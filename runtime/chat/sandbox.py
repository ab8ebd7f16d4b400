"""Jinja as chat templates expect it, in a sandbox that bounds time and output."""

import json
import re
import time
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment
from jinja2.visitor import NodeTransformer

from runtime.chat.marks import ESCAPE
from runtime.errors import RequestError, StartupError
from runtime.settings.schema import Limits

Template = Callable[[Mapping[str, Any]], str]

_MAX_INTEGER_BITS = 4096
_DICT_ATTRIBUTES = frozenset(dir(dict))
_JSON_ESCAPE = re.compile(r"\\\\|" + re.escape(json.dumps(ESCAPE).strip('"')))
_deadline: ContextVar[float] = ContextVar("deadline")


class TemplateRefusal(RequestError):
    """The template raised an error for these messages."""


def compile_template(source: str, limits: Limits) -> Template:
    """The template may change the variables that it is given: some append to their lists."""
    sandbox = _Sandbox(limits)
    try:
        tree = _Guards().visit(sandbox.parse(source))
        template = sandbox.from_string(tree.set_environment(sandbox))
    except jinja2.TemplateSyntaxError as error:
        raise StartupError(f"the chat template does not compile: line {error.lineno}: {error.message}") from None
    except (SyntaxError, RecursionError) as error:
        raise StartupError(f"the chat template does not compile: {error}") from None

    def render(variables: Mapping[str, Any]) -> str:
        _deadline.set(time.monotonic() + limits.template_timeout)
        try:
            return sandbox.join(template.generate(variables))
        except RequestError:
            raise
        # A template is a program, and can fail with any of Python's exceptions.
        except Exception as error:
            raise TemplateRefusal(f"the chat template refuses this conversation: {error}", param="messages") from None

    return render


class _Sandbox(SandboxedEnvironment):
    intercepted_binops = frozenset({"+", "*", "**"})

    def __init__(self, limits: Limits) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, optimized=False, extensions=[loopcontrols, _Generation])
        self._limits = limits
        self.concat = self.join  # type: ignore[method-assign]
        self.globals.update(raise_exception=_raise_exception, strftime_now=_strftime_now)
        self.filters.update(tojson=_tojson, from_json=json.loads, _bounded=self._bounded, _in_time=self._in_time)

    def join(self, chunks: Iterable[str]) -> str:
        kept, size = [], 0
        for chunk in chunks:
            size += len(chunk)
            self._check_size(size)
            kept.append(chunk)
        return "".join(kept)

    def getattr(self, obj: Any, attribute: str) -> Any:
        # `message.role` is most of what a template does, and Jinja's own way to it raises an exception each time.
        if type(obj) is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        return super().getattr(obj, attribute)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._in_time(None)
        return self._bounded(super().call(context, function, *args, **kwargs))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator != "+":
            self._check_growth(operator, left, right)
        return self._bounded(self.binop_table[operator](left, right))

    def _check_growth(self, operator: str, left: Any, right: Any) -> None:
        """A product or a power can fill the memory, or take hours, in a single step."""
        if isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length() * right if operator == "**" else left.bit_length() + right.bit_length()
            if bits > _MAX_INTEGER_BITS:
                raise OverflowError("a number is too large")
        for sequence, count in ((left, right), (right, left)):
            if isinstance(sequence, str | list | tuple) and isinstance(count, int):
                self._check_size(len(sequence) * count)

    def _bounded(self, value: Any) -> Any:
        if isinstance(value, (str, list, tuple)):
            self._check_size(len(value))
        return value

    def _check_size(self, size: int) -> None:
        if size > (limit := self._limits.max_template_output):
            raise RequestError(
                f"the chat template wrote more than {limit} characters (--max-template-output)", param="messages"
            )

    def _in_time(self, _: object) -> None:
        if time.monotonic() > _deadline.get():
            seconds = self._limits.template_timeout
            raise RequestError(f"the chat template ran for over {seconds:g} s (--template-timeout)", param="messages")


class _Guards(NodeTransformer):
    """Puts checks where the sandbox has no hook: on every turn of a loop, and on what `~` joins."""

    def visit_For(self, node: nodes.For) -> nodes.For:
        self.generic_visit(node)
        _leave_finished_search(node)
        # A name, since Jinja would evaluate the filter of a constant just once, when it compiles.
        check = nodes.ExprStmt(_filtered(nodes.Name("messages", "load"), "_in_time"))
        node.body.insert(0, check.set_lineno(node.lineno))
        return node

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        self.generic_visit(node)
        return _filtered(node, "_bounded").set_lineno(node.lineno)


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


def _filtered(node: nodes.Expr, name: str) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None)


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
