"""Replay canitoolcall's fixtures through the output parser, and judge them by the suite's own checks.

    python -m tests.output.conformance [--failures]

The fixtures' templates and tokenizers are not part of the package. So each model's syntax is named below, and streams
are split by characters, which also splits markers that a tokenizer would keep whole.
"""

import argparse
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from canitoolcall.checks import run_checks
from canitoolcall.chunking import DEFAULT_STRATEGIES, split_text
from canitoolcall.fixtures import Family, Fixture, load_families, load_fixtures
from canitoolcall.results import Observation, ParsedToolCall, ParseResult, Status, worst_status

from runtime.output.parser import OutputParser
from runtime.output.syntaxes import REASONING_SYNTAXES
from runtime.request.events import Arguments, CallStart, Reasoning, Text
from runtime.request.job import OutputSpec
from runtime.request.prompts import Tool

# The start of a reference model's name -> its tool syntax and reasoning syntax. The first that fits applies.
SYNTAXES = {
    "deepseek-ai/DeepSeek-V3-": ("deepseek-v3", "think"),
    "deepseek-ai/DeepSeek-V3.1": ("deepseek-v3.1", "think"),
    "deepseek-ai/DeepSeek-V3.2": ("deepseek-v3.2", "think"),
    "deepseek-ai/DeepSeek-V4-": ("deepseek-v4", "think"),
    "deepseek-ai/DeepSeek-V4.1": ("deepseek-v4.1", "think"),
    "google/gemma-4": ("gemma4", "gemma4"),
    "meta-llama/Llama-3": ("llama3", None),
    "meta-llama/Llama-4": ("llama4", None),
    "mistralai/Mistral-7B": ("mistral-nemo", None),
    "mistralai/Magistral-Small-2506": ("mistral", "think"),
    "mistralai/": ("mistral", "mistral"),
    "moonshotai/Kimi-K2": ("kimi-k2", "think"),
    "moonshotai/Kimi-K3": ("kimi-k3", "kimi-k3"),
    "openai/gpt-oss": ("harmony", "harmony"),
    "Qwen/Qwen3-Coder": ("qwen3-coder", None),
    "Qwen/Qwen3.": ("qwen3-coder", "think"),
    "Qwen/Qwen3-": ("hermes", "think"),
    "zai-org/GLM": ("glm", "think"),
}


class Verdict(NamedTuple):
    fixture: Fixture
    status: Status
    detail: str

    @property
    def truncated(self) -> bool:
        return "truncated" in self.fixture.tags

    @property
    def passed(self) -> bool:
        return self.status in (Status.PASS, Status.SOFT_PASS)


def output_spec(fixture: Fixture, family: Family) -> OutputSpec:
    model = fixture.models[0]
    tool_syntax, reasoning_syntax = next(row for prefix, row in SYNTAXES.items() if model.startswith(prefix))
    prompt = fixture.generation_prompt
    if prompt is None:
        prompt = next(each.default_generation_prompt for each in family.reference_models if each.repo == model) or ""
    spellings = REASONING_SYNTAXES[reasoning_syntax].markers() if reasoning_syntax else []
    start = min((prompt.index(marker) for marker in spellings if marker in prompt), default=len(prompt))
    functions = [tool["function"] for tool in fixture.tools]
    tools = tuple(Tool(function["name"], parameters=function.get("parameters") or {}) for function in functions)
    return OutputSpec(tool_syntax=tool_syntax, reasoning_syntax=reasoning_syntax, lead=prompt[start:], tools=tools)


def replay(spec: OutputSpec, pieces: Iterable[str], *, cut: bool) -> ParseResult:
    parser = OutputParser(spec)
    content, reasoning, calls = "", "", []
    for part in [part for piece in pieces for part in parser.feed(piece)] + parser.finish(cut=cut):
        match part:
            case Text(text):
                content += text
            case Reasoning(text):
                reasoning += text
            case CallStart(name):
                calls.append([name, ""])
            case Arguments(text):
                calls[-1][1] += text
    return ParseResult(
        content=content, reasoning_content=reasoning, tool_calls=tuple(ParsedToolCall(*call) for call in calls)
    )


def judge(fixture: Fixture, family: Family) -> Verdict:
    spec, text, cut = output_spec(fixture, family), fixture.raw_output, "truncated" in fixture.tags
    strategies = [strategy for strategy in DEFAULT_STRATEGIES if strategy.kind != "special"]
    streams = {strategy.id: replay(spec, split_text(text, strategy), cut=cut) for strategy in strategies}
    rows = run_checks(fixture, family, Observation(nonstream=replay(spec, [text], cut=cut), streams=streams))
    status = worst_status(row.status for row in rows)
    return Verdict(fixture, status, next((row.detail or "" for row in rows if row.status is status), ""))


def verdicts() -> list[Verdict]:
    families = load_families()
    return [judge(fixture, families[fixture.family]) for fixture in load_fixtures()]


def _cells(results: list[Verdict]) -> str:
    counts = Counter(verdict.status for verdict in results)
    strict, soft = counts[Status.PASS], counts[Status.SOFT_PASS]
    return f"{strict + soft} of {len(results)} | {strict}"


def main() -> None:
    arguments = argparse.ArgumentParser(description="Judge the output parser by canitoolcall's fixtures.")
    arguments.add_argument("--failures", action="store_true", help="list each fixture that fails, with the reason")
    listing = arguments.parse_args().failures
    results = verdicts()
    print("| family | whole replies: pass | strictly | truncated: pass | strictly |\n|---|---|---|---|---|")
    for family in [*sorted({verdict.fixture.family for verdict in results}), "all"]:
        chosen = [verdict for verdict in results if family in (verdict.fixture.family, "all")]
        whole, truncated = ([verdict for verdict in chosen if verdict.truncated is cut] for cut in (False, True))
        print(f"| {family} | {_cells(whole)} | {_cells(truncated)} |")
    for verdict in results if listing else ():
        if not verdict.passed:
            print(f"{verdict.fixture.id}{' (truncated)' * verdict.truncated}: {verdict.detail}")


if __name__ == "__main__":
    main()
