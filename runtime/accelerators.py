"""The GPUs that this machine has, and the backends that the installed engine has for them.

Only the standard library is used, because `make` asks before anything is installed.
"""

import importlib.util
import platform
from pathlib import Path
from typing import Literal

Vendor = Literal["NVIDIA", "AMD", "Intel", "Apple"]

GPU_BACKENDS = ("cuda", "metal", "vulkan", "hip", "sycl", "musa", "cann", "opencl")
# What `make` can build for each, best first.
BACKENDS_BY_VENDOR: dict[Vendor, tuple[str, ...]] = {
    "NVIDIA": ("cuda", "vulkan"),
    "AMD": ("vulkan",),
    "Intel": ("vulkan",),
    "Apple": ("metal",),
}

_PCI_VENDORS: dict[str, Vendor] = {"0x10de": "NVIDIA", "0x1002": "AMD", "0x8086": "Intel"}
# Intel's integrated graphics, which are seldom faster than the processor that they are part of.
_INTEL_INTEGRATED = "0000:00:02.0"


def gpu_vendors(root: Path = Path("/")) -> list[Vendor]:
    """Who made the GPUs. Device files decide, since /sys also shows a container the GPUs that it was not given."""
    if platform.system() == "Darwin":
        return ["Apple"] if platform.machine() == "arm64" else []
    found: set[Vendor | None] = set()
    # WSL has no device file for a card, and mounts the driver instead.
    if any(root.glob("dev/nvidia[0-9]*")) or (root / "usr/lib/wsl/lib/libcuda.so.1").exists():
        found.add("NVIDIA")
    for node in root.glob("dev/dri/renderD*"):
        device = root / "sys/class/drm" / node.name / "device"
        if (device / "vendor").exists():
            vendor = _PCI_VENDORS.get((device / "vendor").read_text().strip())
            if (vendor, device.resolve().name) != ("Intel", _INTEL_INTEGRATED):
                found.add(vendor)
    return [vendor for vendor in BACKENDS_BY_VENDOR if vendor in found]


def engine_libraries() -> Path | None:
    """The installed engine's folder of libraries, found without loading any."""
    package = importlib.util.find_spec("llama_cpp")
    return Path(package.origin).with_name("lib") if package and package.origin else None


def gpu_backend(libraries: Path | None) -> str | None:
    """The GPU backend in an engine's folder of libraries."""
    return next((name for name in GPU_BACKENDS if libraries and any(libraries.glob(f"libggml-{name}.*"))), None)


def unused_gpu_warning() -> str | None:
    """What to say when libllama has found no GPU. None if the machine has none."""
    vendors = gpu_vendors()
    return explain_unused(vendors[0], gpu_backend(engine_libraries())) if vendors else None


def explain_unused(vendor: Vendor, backend: str | None) -> str:
    start = f"this machine's {vendor} GPU is not used"
    if backend in BACKENDS_BY_VENDOR[vendor] or (vendor, backend) in (("AMD", "hip"), ("Intel", "sycl")):
        return (
            f"{start}, because the engine's {backend} backend finds no device; "
            "check the driver, the permissions of its files in /dev, and variables such as CUDA_VISIBLE_DEVICES"
        )
    return (
        f"{start}, because the engine was built for {backend or 'the CPU'}; "
        f"run `make engine BACKEND={BACKENDS_BY_VENDOR[vendor][0]}` in slotwise's source folder"
    )
