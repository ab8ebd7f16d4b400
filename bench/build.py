"""Build llama-server from the source that slotwise's own libllama came from, and print its path."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

from runtime.machine import usable_cpus
from tests.support.upstream import llama_cpp_source

OPTIONS = (
    *("-DCMAKE_BUILD_TYPE=Release", "-DLLAMA_BUILD_UI=OFF", "-DLLAMA_USE_PREBUILT_UI=OFF"),
    *("-DLLAMA_OPENSSL=OFF", "-DLLAMA_BUILD_TESTS=OFF", "-DLLAMA_BUILD_EXAMPLES=OFF", "-DLLAMA_BUILD_APP=OFF"),
)


def llama_server() -> Path:
    """The build lies beside the cached source, and is made once."""
    source = llama_cpp_source()
    build = source.with_name(f"{source.name}-build")
    with FileLock(f"{build}.lock"):
        if not (build / "finished").exists():
            print(f"Building llama-server in {build}. This takes some minutes, once.", file=sys.stderr)
            configure(source, build)
            compile_targets(build, "llama-server")
            (build / "finished").touch()
    return build / "bin" / "llama-server"


def configure(source: Path, build: Path, *options: str) -> None:
    """CMAKE_ARGS selects a GPU backend, as it does for llama-cpp-python."""
    _run(_cmake(), "-S", source, "-B", build, *OPTIONS, *options, *os.environ.get("CMAKE_ARGS", "").split())


def compile_targets(build: Path, *targets: str) -> None:
    _run(_cmake(), "--build", build, "--target", *targets, "--parallel", usable_cpus())


def _cmake() -> str:
    if found := shutil.which("cmake"):
        return found
    folder = llama_cpp_source().with_name("cmake")
    cmake = folder / "cmake" / "data" / "bin" / "cmake"
    if not cmake.exists():
        _run(sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", "--target", folder, "cmake")
    return str(cmake)


def _run(*command: object) -> None:
    words = list(map(str, command))
    if subprocess.run(words, stdout=sys.stderr).returncode:
        sys.exit(f"cannot build llama.cpp: {' '.join(words)} failed")


if __name__ == "__main__":
    print(llama_server())
