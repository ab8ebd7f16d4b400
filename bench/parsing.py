"""What parsing costs for each token, and whether that grows with the length of an argument.

    python -m bench.parsing [--all]

A token is four characters of source code with quotes, tags and line breaks. The time is the process's CPU time, for
the best of several runs, and includes making the parser.
"""

import argparse
import time
from collections.abc import Callable, Sequence

from runtime.output.parser import OutputParser
from runtime.output.syntaxes import TOOL_SYNTAXES
from runtime.request.job import OutputSpec
from runtime.request.prompts import Tool
from tests.output.writing import write_calls

SIZES = {"1 kB": 1_000, "1 MB": 1_000_000}
ONE_OF_EACH_FAMILY = ("qwen3-coder", "hermes", "mistral", "mistral-nemo", "harmony", "lfm2", "gemma4")
CODE = 'def row(items):\n    if len(items) < 2:\n        return "<td>none</td>"\n    return {"first": items[0]}\n\n'
TOOLS = (Tool("write", parameters={"properties": {"text": {"type": "string"}, "rows": {"type": "array"}}}),)


def code(size: int) -> str:
    return (CODE * (size // len(CODE) + 1))[:size]


def microseconds_a_token(spec: OutputSpec, text: str, stop: Sequence[str]) -> float:
    tokens = [text[start : start + 4] for start in range(0, len(text), 4)]
    best = float("inf")
    for _ in range(max(2, 50_000 // len(tokens))):
        start = time.process_time()
        parser = OutputParser(spec, stop=stop)
        for token in tokens:
            parser.feed(token)
        parser.finish(cut=False)
        best = min(best, time.process_time() - start)
        if parser.stop_word or parser.calls != bool(spec.tools):
            raise SystemExit(f"the reply was not read as intended: {spec}")
    return best / len(tokens) * 1e6


def report(label: str, spec: OutputSpec, write: Callable[[int], str], stop: Sequence[str] = ()) -> None:
    cells = (f"{microseconds_a_token(spec, write(size), stop):.1f}" for size in SIZES.values())
    print(f"| {label} | {' | '.join(cells)} |", flush=True)


def report_call(label: str, name: str, arguments: Callable[[int], dict[str, object]]) -> None:
    spec = OutputSpec(tool_syntax=name, tools=TOOLS)
    report(label, spec, lambda size: write_calls(TOOL_SYNTAXES[name], [("write", arguments(size))]))


def main() -> None:
    options = argparse.ArgumentParser(description="Measure the output parser's cost for each token.")
    options.add_argument("--all", action="store_true", help="every tool syntax, in place of one of each family")
    names = TOOL_SYNTAXES if options.parse_args().all else ONE_OF_EACH_FAMILY
    print(f"| µs a token | {' | '.join(SIZES)} |\n|---|{'---|' * len(SIZES)}")
    report("plain text", OutputSpec(), code)
    report("1,000 stop strings", OutputSpec(), code, [f"\n    if user_{index}:" for index in range(1000)])
    # A hard case: at every character the text is part of the way through fifty of them.
    nearly = [f"{CODE[index % 50 :]}#{index}" for index in range(1000)]
    report("1,000 stop strings that all nearly match", OutputSpec(), code, nearly)
    report("reasoning", OutputSpec(reasoning_syntax="think", lead="<think>"), code)
    for name in names:
        report_call(f"{name}, one string", name, lambda size: {"text": code(size)})
    report_call("hermes, small objects", "hermes", lambda size: {"rows": [{"id": 1234, "tag": "ab"}] * (size // 27)})


if __name__ == "__main__":
    main()
