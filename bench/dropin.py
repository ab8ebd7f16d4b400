"""Run llama-server's own tests against llama-server and against slotwise, and compare.

    python -m bench.dropin [--llama-server PATH] [--modules NAME ...] [-k EXPRESSION] [--keep FOLDER]

The tests run offline and on loopback, on local models in place of their downloads. Those that expect a downloaded
model's exact words fail on both servers, so slotwise runs the ones that llama-server passes. The exit status is 1 if
it fails one that bench/dropin_differences.py does not explain.
"""

import argparse
import functools
import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from bench import build, dropin_lora, dropin_router, dropin_vision
from bench.dropin_differences import explain
from runtime.logs import configure_logs
from runtime.settings.schema import LogSettings
from tests.compat import stand_in
from tests.support.server import ROOT, SLOTWISE, free_port
from tests.support.upstream import llama_cpp_source

MODULES = (
    "basic", "completion", "chat_completion", "compat_anthropic", "compat_oai_responses", "tokenize", "template",
    "infill", "ctx_shift", "ignore_eos", "security", "slot_save", "metrics", "embedding", "rerank", "tool_call", "lora",
    "vision_api", "sleep", "speculative", *dropin_router.MODULES,
)  # fmt: skip


class Result(NamedTuple):
    outcome: str
    line: int | None
    why: str


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--llama-server", type=Path, help="the binary; by default it is built from source")
    parser.add_argument("--flags", default="", help="further flags for slotwise, as in --flags=--no-kv-unified")
    parser.add_argument("--modules", nargs="+", choices=MODULES, default=MODULES, help="the test files to run")
    parser.add_argument("-k", default="", help="pytest's filter on the tests' names")
    parser.add_argument("--keep", type=Path, help="the folder for logs and results; a later run repeats only failures")
    parser.add_argument("--all", action="store_true", help="also run slotwise on the tests that llama-server fails")
    args = parser.parse_args()
    folder = (args.keep or Path(tempfile.mkdtemp(prefix="slotwise-dropin-"))).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    print(f"Logs and results are in {folder}", flush=True)

    configure_logs(LogSettings())
    run = functools.partial(run_suite, modules=args.modules, models=local_models(folder))
    theirs_file, ours_file = folder / "llama-server.jsonl", folder / "slotwise.jsonl"
    routed = [name for name in args.modules if name in dropin_router.MODULES]
    if not theirs_file.exists() and (compared := [name for name in args.modules if name not in routed]):
        binary = (args.llama_server or build.llama_server()).resolve()
        run(binary, theirs_file, "", modules=compared, only=None, reuse=False)
    theirs = read_results(theirs_file)
    wanted = [test for test, result in theirs.items() if result.outcome in ("passed", args.all and "failed")]
    script = slotwise_script(folder, shlex.split(args.flags))
    # What fails on a server that an earlier test has used runs again on a new one.
    for reuse in (True, False):
        ours = read_results(ours_file)
        if todo := [test for test in wanted if (test not in ours if reuse else in_doubt(test, theirs, ours))]:
            run(script, ours_file, args.k, only=todo, reuse=reuse)
    unexplained = report(theirs, read_results(ours_file))
    if routed:
        unexplained += run_router(functools.partial(run, script, modules=routed), folder / "router.jsonl", args.k)
    return int(unexplained > 0)


def run_router(run: Callable[..., None], results: Path, expression: str) -> int:
    """On slotwise alone, since llama-server cannot download from the stand-in for the hub."""
    earlier = read_results(results)
    todo = [test for test, result in earlier.items() if result.outcome == "failed" and not explain(test, result.line)]
    run(results, expression, only=todo if earlier else None, reuse=False)
    ours = read_results(results)
    counts = Counter(result.outcome for result in ours.values())
    print(f"\nslotwise's router: {counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    return print_failures({test: result for test, result in ours.items() if result.outcome == "failed"})


def in_doubt(test: str, theirs: dict[str, Result], ours: dict[str, Result]) -> bool:
    if test not in ours or ours[test].outcome == "passed" or explain(test, ours[test].line):
        return False
    return theirs[test].outcome == "passed" or (ours[test].line or 0) < (theirs[test].line or 0)


def local_models(folder: Path) -> dict[str, str]:
    """Each stand-in, by the end of the name of the repository or file that it replaces."""

    def pull(name: str) -> str:
        link = folder / f"{Path(name).name}.gguf"
        if not link.exists():
            link.symlink_to(subprocess.check_output([*SLOTWISE, "pull", name], cwd=ROOT, text=True).strip())
        return str(link)

    def write(name: str, *, infill: bool) -> str:
        if not (folder / name).exists():
            stand_in.write(folder / name, infill=infill)
        return str(folder / name)

    phrases, adapter = map(str, dropin_lora.write(folder))
    animals, mmproj = map(str, dropin_vision.write(folder))
    return {
        "tinygemma3-GGUF:Q8_0": animals,
        "mmproj": mmproj,
        "phrases": phrases,
        "moe_shakespeare15M.gguf": adapter,
        "stories260K": write("stories.gguf", infill=False),
        "stories15M_MOE": write("stories.gguf", infill=False),
        "stories15M-q4_0.gguf": write("stories.gguf", infill=False),
        "stories260K-infill": write("infill.gguf", infill=True),
        "bert-bge-small": pull("sentence-transformers/all-MiniLM-L6-v2"),
        "jina-reranker-v1-tiny-en": pull("cross-encoder/ms-marco-MiniLM-L6-v2"),
    }


def slotwise_script(folder: Path, flags: list[str]) -> Path:
    """The suite starts one executable."""
    script, command = folder / "slotwise", [*SLOTWISE, "serve", *flags]
    script.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    script.chmod(0o700)
    return script


def run_suite(server: Path, results: Path, expression: str, modules: list[str], **plan: Any) -> None:
    suite = llama_cpp_source() / "tools/server/tests"
    hidden = ("LLAMA_", "SLOTWISE_", "SLOW_TESTS", "DEBUG")
    env = {name: value for name, value in os.environ.items() if not name.startswith(hidden)} | {
        "DROPIN_PLAN": json.dumps({"results": str(results), **plan}),
        "LLAMA_SERVER_BIN_PATH": str(server),
        "LLAMA_SERVER_TEST_PORT_BASE": str(free_port()),
        "LLAMA_CACHE": str(results.parent / "cache"),
        "SLOTWISE_CACHE_DIR": str(results.parent / "cache"),
        "SLOTWISE_DATA_DIR": str(results.parent / "data"),
        # So that a test finds nothing left by an earlier one.
        "SLOTWISE_CACHE_DISK": "0",
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(suite)]),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "no_proxy": "*",
    }
    command = [sys.executable, "-m", "pytest", "-p", "bench.dropin_plugin", "-p", "no:cacheprovider", "--tb=short"]
    command += ["-m", "not slow and not heavy", "-k", expression, *(f"unit/test_{name}.py" for name in modules)]
    with results.with_suffix(".log").open("a") as log:
        status = subprocess.run(command, cwd=suite, env=env, stdout=log, stderr=log).returncode
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED):
        sys.exit(f"pytest ended with status {status}; see {log.name}")


def read_results(path: Path) -> dict[str, Result]:
    rows = map(json.loads, path.read_text().splitlines() if path.exists() else [])
    return {row["test"]: Result(row["outcome"], row["line"], row["why"]) for row in rows}


def report(theirs: dict[str, Result], ours: dict[str, Result]) -> int:
    """Returns the number of failures that have no explanation."""
    counts = Counter(result.outcome for result in theirs.values())
    print(f"llama-server: {counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    compared = {test: ours[test] for test in ours if theirs[test].outcome == "passed"}
    failed = {test: result for test, result in compared.items() if result.outcome != "passed"}
    print(f"slotwise: {len(compared) - len(failed)} passed of the {len(compared)} that it ran of those")
    unexplained = print_failures(failed)

    if both := [test for test in ours if theirs[test].outcome == ours[test].outcome == "failed"]:
        earlier = [test for test in both if (ours[test].line or 0) < (theirs[test].line or 0)]
        print(f"\nBoth fail {len(both)}; slotwise stops at an earlier line in {len(earlier)}")
        for test in earlier:
            print(f"  {test[:150]}\n      line {ours[test].line}: {ours[test].why}")
    return unexplained


def print_failures(failed: dict[str, Result]) -> int:
    by_reason = defaultdict(list)
    for test, result in failed.items():
        by_reason[explain(test, result.line)].append(f"  {test[:150]}\n      line {result.line}: {result.why}")
    for reason, tests in by_reason.items():
        print(f"\n{reason or 'UNEXPLAINED'} ({len(tests)})", *tests, sep="\n")
    return len(by_reason[None])


if __name__ == "__main__":
    sys.exit(main())
