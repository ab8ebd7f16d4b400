"""The rules for a reply's markers that need no grammar, as tokens."""

import re

from runtime.grammar.calls import callable_tools
from runtime.grammar.reply import reasoning_syntax
from runtime.grammar.tokens import TokenTable
from runtime.output.syntaxes import TOOL_SYNTAXES
from runtime.request.job import Ban, OutputSpec
from runtime.request.params import SamplingParams

_TAG = re.compile(r"<[^<>]*>|\[[^\[\]]*\]")


def call_bans(output: OutputSpec, table: TokenTable) -> tuple[Ban, ...]:
    """Return the bans that keep a model from calling tools that it is shown but may not call.

    They cover every token that would complete the opening marker of a call.
    """
    if not (output.tool_syntax and output.tools) or callable_tools(output):
        return ()
    syntax, thinking = TOOL_SYNTAXES[output.tool_syntax], reasoning_syntax(output)
    others = [*syntax.silent, *(thinking.markers() if thinking else ())]
    return tuple(
        Ban(head[:written], tuple(tokens.tolist()))
        for head in (_unambiguous_prefix(opener, others).encode() for opener in syntax.openers)
        for written in range(len(head))
        if (tokens := table.containing(head[written:], at_start=written > 0)).size
    )


def reasoning_end(params: SamplingParams, output: OutputSpec, table: TokenTable) -> tuple[int, ...]:
    """The tokens that end the reasoning once its budget is spent or it loops. Empty where the model has none."""
    if not (thinking := reasoning_syntax(output)):
        return ()
    closing = params.reasoning_budget_message + thinking.close
    if thinking.turn and not callable_tools(output):
        closing += thinking.turn + thinking.answer_open  # or the next message may be reasoning again
    return tuple(table.encode(closing))


def _unambiguous_prefix(opener: str, others: list[str]) -> str:
    """Return the shortest start of an opener that can only begin a call, or "" if all of it may be ordinary text."""
    opener = opener.strip()
    tag = _TAG.match(opener)
    shared = max(n for n in range(len(opener) + 1) if not n or any(o.lstrip().startswith(opener[:n]) for o in others))
    if shared == len(opener) or not any(map(str.isalpha, opener)):
        return ""
    return opener[: max(tag.end() if tag else len(opener), shared + 1)]
