"""llama.cpp's Vulkan backend, on Mesa's lavapipe: a Vulkan device that computes on the CPU.

    pytest -m device --device vulkan

It needs cmake, glslc, the SPIR-V headers, lavapipe, and newer Vulkan headers than Debian 12's: VULKAN_SDK can name a
folder that has conda-forge's libvulkan-headers. No test has passed here yet. With Mesa 22.3 on a busy machine the
model is placed on the device, and lavapipe is still compiling the first batch's shaders when the test gives up.
"""

import contextlib
import os

from tests.support.native import built, run

# Optimising some thousand shaders is slow, and lavapipe optimises those that it runs.
GLSLC = """#!/bin/sh
for word; do shift; [ "$word" = -O ] || set -- "$@" "$word"; done
exec glslc "$@"
"""


def _build(folder):
    glslc = folder / "glslc"
    glslc.write_text(GLSLC)
    glslc.chmod(0o755)
    options = ("GGML_VULKAN=on", "GGML_BACKEND_DL=on", "GGML_CPU=off", f"Vulkan_GLSLC_EXECUTABLE={glslc}")
    unoptimised = ("CMAKE_BUILD_TYPE=Release", "CMAKE_CXX_FLAGS_RELEASE=-O0", "CMAKE_SKIP_RPATH=on")
    only_libraries = (f"LLAMA_BUILD_{part}=off" for part in ("COMMON", "TESTS", "TOOLS", "EXAMPLES", "SERVER", "APP"))
    run("cmake", "-S", ".", "-B", folder, *(f"-D{option}" for option in (*options, *unoptimised, *only_libraries)))
    run("cmake", "--build", folder, "--target", "ggml-vulkan", "--parallel", max(os.cpu_count() // 2, 1))


def lavapipe(_folder):
    """The backend passes over a device that is a CPU, unless that is named."""
    backend = built("vulkan", _build) / "bin" / "libggml-vulkan.so"
    environment = {"GGML_BACKEND_PATH": str(backend), "GGML_VK_VISIBLE_DEVICES": "0", "GGML_VK_DISABLE_F16": "1"}
    return contextlib.nullcontext(environment | {"LLAMA_ARG_DEVICE": "Vulkan0", "LLAMA_ARG_N_GPU_LAYERS": "all"})
