"""What a machine has that decides which engine it gets."""

import contextlib
import ctypes
import os
import platform
import shutil
from dataclasses import dataclass
from pathlib import Path

from runtime.accelerators import Vendor, gpu_vendors


@dataclass(frozen=True)
class Machine:
    processor: str = "x86_64"
    instructions: frozenset[str] = frozenset()
    gpus: tuple[Vendor, ...] = ()
    cuda_driver: tuple[int, int] | None = None  # the newest version of CUDA that the driver runs
    cuda_libraries: int | None = None  # the major version of cuBLAS
    vulkan_loader: bool = False
    compiler: bool = False
    nvcc: str | None = None
    glslc: bool = False


def survey() -> Machine:
    driver = _load("libcuda.so.1")
    return Machine(
        processor=platform.machine(),
        instructions=_instructions(),
        gpus=tuple(gpu_vendors()),
        cuda_driver=_cuda_version(driver) if driver else None,
        cuda_libraries=next((major for major in (13, 12, 11) if _load(f"libcublas.so.{major}")), None),
        vulkan_loader=bool(_load("libvulkan.so.1")),
        compiler=bool(os.environ.get("CXX") or any(map(shutil.which, ("c++", "g++", "clang++")))),
        # NVIDIA's installers leave the toolkit off the PATH.
        nvcc=shutil.which(os.environ.get("CUDACXX", "nvcc")) or shutil.which("/usr/local/cuda/bin/nvcc"),
        glslc=bool(shutil.which("glslc")),
    )


def _instructions() -> frozenset[str]:
    with contextlib.suppress(FileNotFoundError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith(("flags", "Features")):
                return frozenset(line.partition(":")[2].split())
    return frozenset()


def _load(name: str) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(name)
    except OSError:
        return None


def _cuda_version(driver: ctypes.CDLL) -> tuple[int, int]:
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000, version.value % 1000 // 10
