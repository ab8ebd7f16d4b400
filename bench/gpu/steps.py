"""The steps that run in the bundle's own environment. Each writes what it found to a JSON file."""

import argparse
import functools
import json
import os
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import gguf

from bench import build
from bench.gpu import BUILD, MODELS, OFFLINE, ROOT, cuda, models
from bench.servers import THREADS
from runtime.accelerators import engine_libraries
from runtime.install.machine import survey
from runtime.install.wheels import TRIM
from tests.support.server import SLOTWISE
from tests.support.upstream import llama_cpp_source


class Race(NamedTuple):
    """The most telling workloads come first. None may check what the model says, since its weights are random."""

    model: str
    workloads: str
    flags: str = ""  # for both servers


RACES = {
    "race-dense": Race(
        "dense", "solo,crowd,swarm,shared,agents,intruder,newcomer,strangers,restart,host-solo,host-swarm"
    ),
    "race-long": Race("dense", "long-intruder,long-newcomer,long-agents"),
    "race-moe": Race("moe", "solo,crowd,swarm,shared,agents,intruder,newcomer"),
    "race-moe-in-ram": Race("moe", "intruder,newcomer,solo,crowd,swarm", "--cpu-moe"),
}


@dataclass(frozen=True)
class Run:
    findings: Path
    rehearsal: bool
    rounds: int
    workloads: str
    packages: list[Path]  # the site-packages of the machine's own Python

    def keep(self, **findings: object) -> None:
        self.findings.write_text(json.dumps(findings))


def _configure(run: Run, folder: Path, *options: str, gpu: bool) -> None:
    common = [f"-DCMAKE_PROJECT_INCLUDE={TRIM}", "-DGGML_RPC=ON", *["-GNinja"] * bool(shutil.which("ninja"))]
    if gpu:
        machine = survey()
        if not machine.nvcc:
            sys.exit("nvcc is neither on the PATH nor in /usr/local/cuda/bin")
        common += cuda.options(machine, run.packages, OFFLINE / "cuda")
    build.configure(llama_cpp_source(), folder, *common, *options)


def preprocess(run: Run) -> None:
    """Show that the bundle has every file that the CUDA build includes. This needs no GPU and no driver."""
    folder = OFFLINE / "preprocess"
    without_driver = ("-DGGML_CUDA_NO_VMM=ON", "-DCMAKE_CUDA_ARCHITECTURES=86-real")
    _configure(
        run, folder, *without_driver, "-DGGML_CUDA_FA_QUANTS=all", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON", gpu=True
    )
    # This generates two of llama-server's sources.
    build.compile_targets(folder, "llama-ui-assets")
    sources: Counter[str] = Counter()
    failed = {}
    for entry in json.loads((folder / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        words[words.index("-c")] = "-E"
        words[words.index("-o") + 1] = os.devnull
        done = subprocess.run(words, cwd=entry["directory"], stderr=subprocess.PIPE, text=True)
        sources[Path(words[0]).name] += 1
        if done.returncode:
            print(done.stderr)
            failed[entry["file"]] = done.stderr[-2000:]
        run.keep(sources=sources, failed=failed)
    sys.exit(bool(failed))


def engine(run: Run) -> None:
    """slotwise and llama-server load the very same files."""
    _configure(run, BUILD, gpu=not run.rehearsal)
    build.compile_targets(BUILD, "llama", "mtmd")
    if (libraries := engine_libraries()) and not libraries.exists():
        libraries.symlink_to(BUILD / "bin")
    devices = _output(*SLOTWISE, "serve", "--list-devices")
    run.keep(devices=devices)
    if not (run.rehearsal or any("CUDA0" in line for line in devices)):
        sys.exit("the engine was built, and finds no CUDA device")


def llama_server(run: Run) -> None:
    build.compile_targets(BUILD, "llama-server")
    run.keep(devices=_output(BUILD / "bin/llama-server", "--list-devices"))


def write_models(run: Run) -> None:
    vocabulary = gguf.GGUFReader(llama_cpp_source() / models.VOCABULARY)
    MODELS.mkdir(exist_ok=True)
    written = {}
    for name, shape in (models.SMALL if run.rehearsal else models.REAL).items():
        models.write(path := MODELS / f"{name}.gguf", shape, vocabulary)
        written[name] = {"bytes": path.stat().st_size, "plan": _output(*SLOTWISE, "plan", "-m", path)}
    run.keep(**written)


def exactness(run: Run) -> None:
    # Other test files need the network as soon as they are imported.
    files = [path for path in sorted(ROOT.glob("tests/**/test_*.py")) if "mark.device" in path.read_text("utf-8")]
    junit = OFFLINE / "exactness.xml"
    options = ["-m", "device", "--dist=loadfile", f"--numprocesses={max(THREADS // 3, 1)}", f"--junitxml={junit}"]
    status = subprocess.run([sys.executable, "-m", "pytest", "--quiet", *options, *files]).returncode
    cases = list(ElementTree.parse(junit).iter("testcase"))
    failed = {
        f"{case.get('classname')}.{case.get('name')}": (problem.text or "")[-2000:]
        for case in cases
        for problem in (*case.iter("failure"), *case.iter("error"))
    }
    run.keep(tests=len(cases), skipped=sum(case.find("skipped") is not None for case in cases), failed=failed)
    sys.exit(status)


def caching(run: Run) -> None:
    """The cache decides by the kind of device, so a GPU's counts may differ from a CPU's."""
    run.keep(evaluated=_output(sys.executable, "-m", "bench.caching", "--no-peer"))


def race(run: Run, chosen: Race) -> None:
    options = ["--model", MODELS / f"{chosen.model}.gguf", "--llama-server", BUILD / "bin/llama-server"]
    options += ["--peers", "default", f"--both={chosen.flags}", "--only", run.workloads or chosen.workloads]
    options += ["--rounds", run.rounds, "--json", run.findings]
    os.execv(sys.executable, [sys.executable, "-m", "bench.race", *map(str, options)])


def _output(*command: object) -> list[str]:
    words = list(map(str, command))
    done = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(done.stdout, end="")
    if done.returncode:
        sys.exit(f"{shlex.join(words)} failed")
    return done.stdout.splitlines()


STEPS = {
    "engine": engine,
    "llama-server": llama_server,
    "models": write_models,
    "exactness": exactness,
    "caching": caching,
    **{step: functools.partial(race, chosen=chosen) for step, chosen in RACES.items()},
    "preprocess": preprocess,
}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=STEPS)
    parser.add_argument("findings", type=Path)
    parser.add_argument("--rehearse", action="store_true")
    parser.add_argument("--rounds", type=int, required=True)
    parser.add_argument("--only", required=True)
    parser.add_argument("--packages", type=Path, nargs="*", default=[])
    args = parser.parse_args()
    STEPS[args.step](Run(args.findings, args.rehearse, args.rounds, args.only, args.packages))
