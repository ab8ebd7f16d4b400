"""CMake's options for CUDA, on a machine whose toolkit may have been put together from Python packages."""

import ctypes
import re
import sysconfig
from pathlib import Path

from runtime.install.machine import Machine


def options(machine: Machine, packages: list[Path], folder: Path) -> list[str]:
    """NVIDIA's files in these site-packages are linked into `folder`, which is searched after the toolkit."""
    headers, libraries = folder / "include", folder / "lib"
    for site in (*packages, Path(sysconfig.get_path("purelib"))):
        for header in (*site.glob("nvidia/*/include/cublas*.h"), *site.glob("nvidia/*/include/nvml.h")):
            _link(headers / header.name, header)
        for library in site.glob("nvidia/*/lib/libcublas*.so.*"):
            _link(libraries / library.name, library)
            _link(libraries / library.stem, library)
    if machine.cuda_driver:
        _link(libraries / "libcuda.so", _driver())
    return [
        *("-DGGML_CUDA=ON", f"-DCMAKE_CUDA_COMPILER={machine.nvcc}", f"-DCMAKE_SYSTEM_LIBRARY_PATH={libraries}"),
        f"-DCMAKE_CUDA_FLAGS=-Xcompiler=-idirafter,{headers}",
        # The linker does not look for the driver everywhere that the loader does.
        "-DCMAKE_EXE_LINKER_FLAGS=-Wl,--allow-shlib-undefined",
    ]


def _driver() -> Path:
    ctypes.CDLL("libcuda.so.1")
    return Path(re.findall(r"/\S*/libcuda\.so\S*", Path("/proc/self/maps").read_text())[0])


def _link(link: Path, target: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    if not link.is_symlink():
        link.symlink_to(target)
