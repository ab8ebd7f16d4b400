"""SmolVLM-256M as GGUF, converted once by llama.cpp's own script. That needs PyTorch, which is then thrown away."""

import io
import subprocess
import sys
import tempfile
from pathlib import Path

from filelock import FileLock
from PIL import Image
from platformdirs import user_cache_path

from tests.support.upstream import llama_cpp_source

NAME = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTION = "What colour is this picture? Answer in one word."
_TOOLS = ("torch==2.13.0", "transformers==5.27.1", "sentencepiece", "protobuf", "requests")


def smolvlm() -> tuple[Path, Path]:
    """The model in Q8_0, and its projector in F16."""
    folder = user_cache_path("slotwise-dev", ensure_exists=True) / "SmolVLM-256M-Instruct"
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                _convert(Path(scratch)).rename(folder)
    return folder / "SmolVLM-256M-Instruct-Q8_0.gguf", folder / "mmproj-F16.gguf"


def banner(colour: str) -> bytes:
    """SmolVLM scales every picture up to 2,048 pixels. This shape makes five chunks, where a square makes seventeen."""
    file = io.BytesIO()
    Image.new("RGB", (1024, 256), colour).save(file, "PNG")
    return file.getvalue()


def _convert(scratch: Path) -> Path:
    python, source, made = scratch / "venv/bin/python", scratch / "source", scratch / "made"
    convert = [python, "-B", llama_cpp_source() / "convert_hf_to_gguf.py", source]
    made.mkdir()
    for command in (
        [sys.executable, "-m", "venv", scratch / "venv"],
        [python, "-m", "pip", "install", "--no-compile", *_TOOLS],
        [python.with_name("hf"), "download", NAME, "--local-dir", source, "--exclude", "onnx/*"],
        [*convert, "--outtype", "q8_0", "--outfile", made / "SmolVLM-256M-Instruct-Q8_0.gguf"],
        [*convert, "--outtype", "f16", "--outfile", made / "mmproj-F16.gguf", "--mmproj"],
    ):
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        if done.returncode:
            raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stdout[-2000:]}")
    return made
