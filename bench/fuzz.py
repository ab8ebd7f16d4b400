"""Fuzz request decoding, the output parser and the cache-file reader with atheris (`pip install '.[fuzz]'`).

    python -m bench.fuzz [requests | output | cache_files ...] [--seconds 600] [--keep FOLDER]

A target runs on past a failure. The first input of each kind of failure is kept with its traceback.
"""

import argparse
import importlib
import logging
import os
import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path
from random import Random

import structlog

TARGETS = ("requests", "output", "cache_files")
LONGEST_INPUT = 3072
HANG_SECONDS = 60


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("targets", nargs="*", default=TARGETS)
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    parser.add_argument(
        "--keep", type=Path, help="the folder for corpora, logs and failures; a later run goes on from it"
    )
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.targets) - set(TARGETS):
        parser.error(f"{unknown.pop()} is none of: {', '.join(TARGETS)}")
    keep = args.keep or Path(tempfile.mkdtemp(prefix="slotwise-fuzz-"))
    if args.child:
        fuzz(args.targets[0], args.seconds, keep)
    return sum(not supervise(name, args.seconds, keep) for name in args.targets)


def supervise(name: str, seconds: int, keep: Path) -> bool:
    """Run one target in a process of its own, since libFuzzer exits when it is done. True if it found nothing."""
    folder = keep / name
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-m", "bench.fuzz", name, "--seconds", str(seconds), "--keep", str(folder), "--child"]
    with (folder / "log").open("w") as log:
        child = subprocess.run(command, stdout=subprocess.PIPE, stderr=log, text=True)
    *failures, totals = child.stdout.splitlines() or [""]
    print(f"{name}: {totals}", *failures, sep="\n  ", flush=True)
    if child.returncode:
        print(f"  crashed or hung with status {child.returncode}; see {folder / 'log'}")
    return not (failures or child.returncode)


def fuzz(name: str, seconds: int, folder: Path) -> None:
    import atheris

    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    with atheris.instrument_imports(include=["api", "runtime"]):
        target = importlib.import_module(f"tests.compat.fuzz.{name}")
    for index, seed in enumerate(target.seeds()):
        (folder / "corpus" / f"seed-{index}").write_bytes(seed)
    outcomes: Counter[bool] = Counter()
    failures: Counter[str] = Counter()
    deadline = time.monotonic() + seconds

    def run(data: bytes) -> None:
        try:
            outcomes[target.run(data)] += 1
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            kind = f"{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}"
            if not failures[kind]:
                (folder / f"{kind}.input").write_bytes(data)
                (folder / f"{kind}.txt").write_text(traceback.format_exc(), errors="replace")
                print(folder / f"{kind}.txt", flush=True)
            failures[kind] += 1
        if time.monotonic() > deadline:
            print(
                f"{outcomes.total() + failures.total():,} inputs in {seconds} s ({time.process_time():.0f} s of CPU), "
                f"{outcomes[True]:,} got through, {failures.total():,} failed",
                flush=True,
            )
            # libFuzzer would take an ordinary exit for a crash.
            os._exit(0)

    def mutate(data: bytes, longest: int, seed: int) -> bytes:
        # libFuzzer's own mutations learn from the comparisons that the code makes.
        return (target.mutate(data, Random(seed)) if seed % 8 else atheris.Mutate(data, longest))[:longest]

    options = [f"-max_len={LONGEST_INPUT}", "-len_control=0", f"-timeout={HANG_SECONDS}", f"-artifact_prefix={folder}/"]
    atheris.Setup([name, str(folder / "corpus"), *options], run, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    sys.exit(main())
