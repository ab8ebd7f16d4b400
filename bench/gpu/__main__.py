"""Build, test and race slotwise from an unpacked GPU bundle, with no network, and leave one JSON file.

With no steps named, every step runs that has not yet passed. A compile that runs out of time goes on where it stopped.
"""

import argparse
import contextlib
import json
import os
import platform
import shutil
import signal
import site
import subprocess
import sys
import time
import venv
from pathlib import Path
from typing import Any

from bench.gpu import CACHE, OFFLINE, REVISION, ROOT, WHEELS

REPORT_VERSION = 1
PYTHON = OFFLINE / "venv/bin/python"
# Each step, and those that must have passed before it.
STEPS = {
    "install": (),
    "engine": ("install",),
    "llama-server": ("engine",),
    "models": ("engine",),
    "exactness": ("engine",),
    "caching": ("engine",),
    "race-dense": ("llama-server", "models"),
    "race-long": ("llama-server", "models"),
    "race-moe": ("llama-server", "models"),
    "race-moe-in-ram": ("llama-server", "models"),
    "preprocess": ("install",),
}
# It checks the bundle where there is no GPU. Where there is one, `engine` and `llama-server` compile the same sources.
ONLY_IF_NAMED = {"preprocess"}
PROBES = {
    "gpus": ("nvidia-smi", "--query-gpu=name,memory.total,driver_version,compute_cap", "--format=csv,noheader"),
    "nvcc": ("nvcc", "--version"),
}
LOG_LINES = 40


def command(step: str, findings: Path, args: argparse.Namespace) -> list[Any]:
    if step == "install":
        venv.create(PYTHON.parents[1], symlinks=True)
        wheels = sorted(WHEELS.glob("*.whl"))
        pip = next(WHEELS.glob("pip-*")) / "pip"
        return [PYTHON, pip, "--isolated", "install", "--no-index", "--no-deps", *wheels]
    options = [f"--rounds={args.rounds}", f"--only={args.only}", *["--rehearse"] * args.rehearse]
    options += ["--packages", *site.getsitepackages()]
    return [PYTHON, "-m", "bench.gpu.steps", step, findings, *options]


def run(step: str, args: argparse.Namespace) -> dict[str, Any]:
    log, findings = OFFLINE / f"{step}.log", OFFLINE / f"{step}.json"
    findings.unlink(missing_ok=True)
    env = os.environ | {"XDG_CACHE_HOME": str(CACHE), "PYTHONUNBUFFERED": "1", "PYTHONPATH": ""}
    before, start = os.times(), time.monotonic()
    with log.open("w") as output:
        words = command(step, findings, args)
        process = subprocess.Popen(words, cwd=ROOT, env=env, stdout=output, stderr=output, start_new_session=True)
    try:
        outcome = "failed" if process.wait(args.limit) else "passed"
    except subprocess.TimeoutExpired:
        outcome = "out of time"
    finally:
        _stop(process)
    after = os.times()
    return {
        "outcome": outcome,
        "seconds": round(time.monotonic() - start),
        "cpu_seconds": round(
            after.children_user + after.children_system - before.children_user - before.children_system
        ),
        "findings": json.loads(findings.read_text()) if findings.exists() else None,
        "log": [line[:400] for line in log.read_text(errors="replace").splitlines()[-LOG_LINES:]],
    }


def _stop(process: subprocess.Popen[bytes]) -> None:
    """End a step's servers and compilers too. The interrupt lets ninja end those that it put in groups of their own."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(5)
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def open_report(path: Path, rehearsal: bool) -> dict[str, Any]:
    if path.exists():
        report: dict[str, Any] = json.loads(path.read_text())
        if report["rehearsal"] != rehearsal:
            sys.exit("a rehearsal and a real run cannot share a folder; unpack the bundle again")
        return report
    machine: dict[str, object] = {"system": platform.platform(), "cores": len(os.sched_getaffinity(0))}
    for name, probe in PROBES.items():
        if shutil.which(probe[0]):
            machine[name] = subprocess.run(probe, capture_output=True, text=True).stdout.splitlines()
    revision = REVISION.read_text().strip()
    return {"version": REPORT_VERSION, "revision": revision, "rehearsal": rehearsal, "machine": machine, "steps": {}}


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python3 -m bench.gpu", description=__doc__)
    parser.add_argument("steps", nargs="*", metavar="STEP", help=", ".join(STEPS))
    parser.add_argument("--report", type=Path, default=Path("gpu-report.json"), metavar="FILE", help="(%(default)s)")
    parser.add_argument("--rehearse", action="store_true", help="use the CPU, and small models")
    parser.add_argument("--rounds", type=int, default=2, help="of each race (%(default)s)")
    parser.add_argument("--only", default="", metavar="WORKLOADS", help="race only these, as in solo,crowd")
    parser.add_argument("--limit", type=float, default=570, metavar="SECONDS", help="for each step (%(default)s)")
    args = parser.parse_args()
    if unknown := [step for step in args.steps if step not in STEPS]:
        parser.error(f"{unknown[0]} is not one of {', '.join(STEPS)}")
    if not REVISION.exists():
        parser.error("this runs in the unpacked bundle that `make gpu-bundle` writes")
    if sys.version_info[:2] != (3, 12):
        parser.error(f"the bundle's wheels are for Python 3.12, and this is {platform.python_version()}")
    return args


def main() -> int:
    args = arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Each command may name another place for the report, so the steps so far are kept here too.
    state = OFFLINE / "report.json"
    report = open_report(state, args.rehearse)
    results = report["steps"]

    def save() -> None:
        for path in (state, args.report):
            path.write_text(json.dumps(report, indent=1) + "\n")

    def passed(step: str) -> bool:
        return step in results and results[step]["outcome"] == "passed"

    save()
    steps = args.steps or [step for step in STEPS if not passed(step) and step not in ONLY_IF_NAMED]
    for step in steps:
        if missing := [earlier for earlier in STEPS[step] if not passed(earlier)]:
            print(f"{step}: needs {' and '.join(missing)} first")
            continue
        print(f"{step}: ", end="", flush=True)
        result = results[step] = run(step, args)
        save()
        print(f"{result['outcome']} after {result['seconds']} s", *result["log"] * (not passed(step)), sep="\n  ")
    print(f"The report is in {args.report}.")
    return 0 if all(map(passed, steps)) else 1


if __name__ == "__main__":
    sys.exit(main())
