"""A tiny model with random weights for each architecture that libllama can save."""

from pathlib import Path

from tests.support.native import built, compile_cpp, run

WRITER = Path(__file__).with_name("write_models.cpp")


def _build(folder):
    unused_code_dropped = ("-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections")
    libraries = ("-lllama", "-lggml", "-lggml-base")
    compile_cpp(folder / "write-models", *unused_code_dropped, WRITER, *libraries)
    run(folder / "write-models", folder)


def tiny_models():
    """The files, by names such as `qwen3-dense` and `qwen3moe-moe`."""
    return {path.stem: path for path in sorted(built("architectures", _build, WRITER).glob("*.gguf"))}
