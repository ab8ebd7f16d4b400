"""Get the engine as a wheel file, from its makers or from the compiler."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

from runtime.accelerators import gpu_backend
from runtime.install.choice import Source, Wheel
from runtime.install.machine import Machine

PACKAGE = "llama-cpp-python"
INDEX = "https://abetlen.github.io/llama-cpp-python/whl"
INDEX_TIMEOUT = 5
TRIM = Path(__file__).with_name("trim.cmake")
PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check")

# libllama's names for the instructions that it was compiled with, and Linux's.
_INSTRUCTIONS = {
    "AVX2": "avx2",
    "AVX_VNNI": "avx_vnni",
    "AVX512": "avx512f",
    "AVX512_VBMI": "avx512vbmi",
    "AVX512_VNNI": "avx512_vnni",
    "AVX512_BF16": "avx512_bf16",
    "AMX_INT8": "amx_int8",
}
_DESCRIBE = """
import ctypes, sys
llama = ctypes.CDLL(sys.argv[1])
llama.llama_backend_init()
llama.llama_print_system_info.restype = ctypes.c_char_p
print(llama.llama_print_system_info().decode())
"""


class Unavailable(Exception):
    """It cannot be had now, and it costs little to ask again."""


class Broken(Exception):
    """It was downloaded or compiled at length, and does not work on this machine."""


def pinned_version() -> str:
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    return next(str(line).partition("==")[2] for line in project["dependencies"] if line.startswith(PACKAGE))


def download(wheel: Wheel, version: str, index: str, machine: Machine, folder: Path) -> Path:
    if not index:
        raise Unavailable("WHEEL_INDEX is empty")
    address = f"{index.rstrip('/')}/{wheel.channel}"
    options = ["--index-url", address, "--only-binary", ":all:", "--retries", "0", "--timeout", str(INDEX_TIMEOUT)]
    command = [*PIP, "download", "--no-deps", *options, "--dest", str(folder), f"{PACKAGE}=={version}"]
    if subprocess.run(command, stderr=subprocess.DEVNULL).returncode:
        raise Unavailable("the index cannot be reached, or has none for this platform")
    path = next(folder.glob("*.whl"))
    _check(path, wheel.backend, machine, folder / "unpacked")
    return path


def _check(path: Path, backend: str, machine: Machine, folder: Path) -> None:
    """Load the wheel's libraries before it replaces an engine that works."""
    with zipfile.ZipFile(path) as archive:
        archive.extractall(folder, [name for name in archive.namelist() if name.startswith("llama_cpp")])
    libraries = folder / "llama_cpp/lib"
    # pip also looks in the indexes of its own configuration, whose wheel may be for other hardware.
    if backend not in ("cpu", gpu_backend(libraries)):
        raise Broken(f"{path.name} has no {backend} backend")
    library = libraries / ("libllama.dylib" if sys.platform == "darwin" else "libllama.so")
    done = subprocess.run([sys.executable, "-c", _DESCRIBE, library], capture_output=True, text=True)
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise Broken(f"it does not load here ({reason})")
    for name in re.findall(r"(\w+) = 1", done.stdout):
        if machine.instructions and name in _INSTRUCTIONS and _INSTRUCTIONS[name] not in machine.instructions:
            raise Broken(f"it needs {name}, which this processor does not have")


def compile_source(source: Source, version: str, machine: Machine, folder: Path) -> Path:
    kept = _cache_folder(source, version, machine)
    if kept and (earlier := next(kept.glob("*.whl"), None)):
        print(f"Reusing the engine that was compiled into {kept}.")
        return earlier
    print(f"Compiling the engine for {source.backend}. This takes some minutes.", flush=True)
    # pip's own cache does not tell one build from another.
    options = ["--no-cache-dir", "--no-deps", "--no-binary", PACKAGE, "--wheel-dir", str(folder)]
    options += [f"--config-settings=cmake.define.{name}={value}" for name, value in _defines(source, machine).items()]
    env = os.environ | {"CMAKE_ARGS": source.cmake_args}
    if subprocess.run([*PIP, "wheel", *options, f"{PACKAGE}=={version}"], env=env).returncode:
        raise Broken("pip could not build it, and says why above")
    path = next(folder.glob("*.whl"))
    if kept:
        kept.mkdir(parents=True, exist_ok=True)
        Path(shutil.copy(path, kept / f"{os.getpid()}.part")).replace(kept / path.name)
    return path


def _defines(source: Source, machine: Machine) -> dict[str, str]:
    """CMake's variables. The user's CMAKE_ARGS come after these, and win."""
    chosen = {"CMAKE_PROJECT_INCLUDE": str(TRIM), "GGML_RPC": "ON"}
    if source.backend != "cpu":
        chosen[f"GGML_{source.backend.upper()}"] = "ON"
    if source.backend == "cuda" and machine.nvcc:
        chosen["CMAKE_CUDA_COMPILER"] = machine.nvcc
    return chosen


def _cache_folder(source: Source, version: str, machine: Machine) -> Path | None:
    """Only the plain CPU build is kept for other clones: any other depends on toolkits and cards that may change."""
    if source != Source("cpu"):
        return None
    key = repr((version, TRIM.read_text(), machine.processor, sorted(machine.instructions)))
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "slotwise-engine" / hashlib.sha256(key.encode()).hexdigest()[:16]
