"""Install the engine that suits this machine into the environment that runs this, unless it is there."""

import argparse
import os
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

from runtime.accelerators import engine_libraries, gpu_backend
from runtime.install import wheels
from runtime.install.choice import BACKENDS, ORIGINS, Candidate, InstallRequest, Wheel, candidates
from runtime.install.machine import Machine, survey
from runtime.install.record import InstallRecord

ENVIRONMENT = Path(sys.prefix)


def main() -> None:
    asked, index = _arguments()
    version, record = wheels.pinned_version(), InstallRecord.load(ENVIRONMENT)
    current = _installed_backend(version)
    if not current:
        record = InstallRecord(record.request)
    request = asked or record.request
    if not current or request != record.request:
        machine = survey()
        print(f"GPUs found: {', '.join(machine.gpus) or 'none'}.", flush=True)
        record = InstallRecord(request, record.installed)
        current = _install_first(candidates(request, machine), record, version, index, machine)
        if not current:
            sys.exit("No engine could be installed, for the reasons above.")
    elif current == "cpu" and not request.fixed_backend():
        # Only a CPU engine that nobody chose is replaced unasked, by one for a GPU.
        machine = survey()
        better = [option for option in candidates(request, machine) if option.backend != "cpu"]
        current = _install_first(better, record, version, index, machine) or current
    record.save(ENVIRONMENT)
    print(f"The engine is built for {current}.")


def _install_first(
    options: list[Candidate], record: InstallRecord, version: str, index: str, machine: Machine
) -> str | None:
    """Return the backend of the first option that works, and note in `record` what happened."""
    for option in options:
        try:
            if str(option) in record.broken:
                raise wheels.Unavailable(f"it failed before; `make engine BACKEND={option.backend}` tries again")
            if str(option) != record.installed:
                _install(option, version, index, machine)
                print(f"Installed {option}.")
        except (wheels.Unavailable, wheels.Broken) as reason:
            print(f"Passing over {option}: {reason}.", flush=True)
            if isinstance(reason, wheels.Broken):
                record.broken.append(str(option))
        else:
            record.installed = str(option)
            return option.backend
    return None


def _arguments() -> tuple[InstallRequest | None, str]:
    parser = argparse.ArgumentParser(prog="make engine", description=__doc__)
    parser.add_argument("--backend", choices=BACKENDS, help="make's BACKEND")
    parser.add_argument("--engine", choices=ORIGINS, help="make's ENGINE")
    parser.add_argument("--index", default=wheels.INDEX, help="make's WHEEL_INDEX; empty for none")
    args = parser.parse_args()
    cmake_args = os.environ.get("CMAKE_ARGS", "").strip()
    if cmake_args and args.engine == "wheel":
        parser.error("CMAKE_ARGS is set, and cannot change a ready wheel")
    if not (args.backend or args.engine or cmake_args):
        return None, args.index
    return InstallRequest(args.backend or "auto", args.engine or "auto", cmake_args), args.index


def _installed_backend(version: str) -> str | None:
    if not any(found.version == version for found in metadata.distributions(name=wheels.PACKAGE)):
        return None
    return gpu_backend(engine_libraries()) or "cpu"


def _install(option: Candidate, version: str, index: str, machine: Machine) -> None:
    if option.lacks:
        raise wheels.Unavailable(f"it needs {option.lacks}")
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(option, Wheel):
            path = wheels.download(option, version, index, machine, Path(folder))
        else:
            path = wheels.compile_source(option, version, machine, Path(folder))
        if subprocess.run([*wheels.PIP, "install", "--quiet", "--no-deps", "--force-reinstall", path]).returncode:
            sys.exit(f"pip could not install {path.name}")


if __name__ == "__main__":
    main()
