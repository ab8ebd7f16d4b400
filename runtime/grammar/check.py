"""Refusing a constraint that cannot be met, before its request is queued."""

import json

from runtime.errors import RequestError
from runtime.grammar import lark
from runtime.grammar.calls import callable_tools
from runtime.grammar.reply import Place, format_error, format_rules, has_format, reply_grammar
from runtime.request.job import OutputSpec
from runtime.request.params import SamplingParams
from runtime.settings.schema import Limits


def check_grammar(params: SamplingParams, output: OutputSpec, limits: Limits) -> None:
    """Blocks while the grammar compiles. A tool's schema is never refused: it is relaxed."""
    choice = output.tool_choice
    if choice.mode == "required" and not callable_tools(output):
        wanted = f"the tool {choice.name!r}, which is not in tools" if choice.name else "a call, but there are no tools"
        raise RequestError(f"tool_choice requires {wanted}", param="tool_choice")
    if not has_format(params):
        return
    if params.grammar and params.json_schema is not None:
        raise RequestError("give either a grammar or a JSON schema, not both", param="grammar")
    size = len((params.grammar or json.dumps(params.json_schema)).encode(errors="replace"))
    if size > limits.max_grammar_size:
        raise format_error(params, f"has {size} bytes, and --max-grammar-size allows {limits.max_grammar_size}")
    if problem := lark.problem(reply_grammar(None, Place.ANSWER, format_rules(params, None), None)):
        raise format_error(params, f"does not compile: {problem}")
