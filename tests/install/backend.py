"""The build backend of a stand-in for llama-cpp-python, whose wheel says how it was made."""

import json
import os
import zipfile
from pathlib import Path


def write_wheel(folder, version, backend, made, libllama=b""):
    name = f"llama_cpp_python-{version}"
    files = {
        "llama_cpp/__init__.py": "",
        "llama_cpp/made.json": json.dumps(made),
        **dict.fromkeys(["llama_cpp/lib/libllama.so", "llama_cpp/lib/libllama.dylib"], libllama),
        f"llama_cpp/lib/libggml-{backend}.so": "",
        f"{name}.dist-info/METADATA": f"Metadata-Version: 2.1\nName: llama_cpp_python\nVersion: {version}\n",
        f"{name}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{name}.dist-info/RECORD"] = "".join(f"{file},,\n" for file in files)
    with zipfile.ZipFile(Path(folder, f"{name}-py3-none-any.whl"), "w") as wheel:
        for file, content in files.items():
            wheel.writestr(file, content)
    return f"{name}-py3-none-any.whl"


def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    made = {name.removeprefix("cmake.define."): value for name, value in config_settings.items()}
    made["CMAKE_ARGS"] = os.environ["CMAKE_ARGS"]
    if "broken" in made.get("CMAKE_CUDA_COMPILER", ""):
        raise SystemExit("nvcc failed")
    version = Path("version").read_text()
    return write_wheel(wheel_directory, version, "cuda" if "GGML_CUDA" in made else "cpu", made)
