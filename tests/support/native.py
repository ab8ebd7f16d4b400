"""Compile parts of llama.cpp that llama-cpp-python leaves out, against the libraries that it installed."""

import hashlib
import importlib.util
import os
import subprocess
from pathlib import Path

from filelock import FileLock

from tests.support.upstream import llama_cpp_source

LIBRARIES = Path(importlib.util.find_spec("llama_cpp").origin).resolve().with_name("lib")


def built(name, build, *inputs):
    """The folder that `build(folder)` has filled. It lies beside the cached source until an input changes."""
    source = llama_cpp_source()
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in inputs)).hexdigest()[:8]
    folder = source.with_name(f"{source.name}-{name}-{digest}")
    with FileLock(f"{folder}.lock"):
        if not (folder / "finished").exists():
            folder.mkdir(exist_ok=True)
            build(folder)
            (folder / "finished").touch()
    return folder


def compile_cpp(output, *arguments):
    """Relative paths are those of llama.cpp's source."""
    includes = (f"-I{folder}" for folder in (".", "include", "common", "vendor", "ggml/include", "ggml/src"))
    run(os.environ.get("CXX", "c++"), "-std=c++17", "-pthread", *includes, "-o", output, *arguments, f"-L{LIBRARIES}")


def linked(**variables):
    """The environment in which a compiled program finds the installed libraries."""
    return os.environ | {"LD_LIBRARY_PATH": str(LIBRARIES)} | variables


def run(*command):
    subprocess.run(list(map(str, command)), cwd=llama_cpp_source(), env=linked(), check=True)
