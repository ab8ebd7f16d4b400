"""Which engines would suit a machine, best first."""

import re
from dataclasses import dataclass

from runtime.accelerators import BACKENDS_BY_VENDOR, GPU_BACKENDS
from runtime.install.machine import Machine, Version

BACKENDS = ("auto", "cpu", "cuda", "metal", "vulkan")
ORIGINS = ("auto", "wheel", "source")

# The versions of CUDA that llama-cpp-python's makers publish wheels for.
CUDA_WHEELS = ((11, 8), (12, 1), (12, 2), (12, 3), (12, 4), (12, 5), (13, 0), (13, 2))
# By CUDA's major version, the oldest and the newest compute capability that its wheels have kernels for. On any other
# card the engine loads, and then aborts at the first batch. With no newest, the driver compiles for later cards.
CUDA_CARDS: dict[int, tuple[Version, Version | None]] = {11: ((6, 0), (8, 9)), 12: ((6, 0), None), 13: ((7, 5), None)}
# Their CPU wheel stops at AVX2, so a processor with one of these is faster on an engine compiled for it.
BEYOND_AVX2 = frozenset({"avx512f", "avx_vnni", "amx_int8"})

_BACKEND_OPTION = re.compile(rf"-D\s*GGML_({'|'.join(GPU_BACKENDS)})(?::BOOL)?=(on|1|true|yes|y)?", re.IGNORECASE)


@dataclass(frozen=True)
class InstallRequest:
    """What the user asked for: make's BACKEND, ENGINE and CMAKE_ARGS."""

    backend: str = "auto"
    origin: str = "auto"
    cmake_args: str = ""

    def fixed_backend(self) -> str | None:
        """The backend that was named, or None if the machine decides."""
        if self.backend != "auto":
            return self.backend
        options = _BACKEND_OPTION.findall(self.cmake_args)
        return next((name.lower() for name, on in options if on), "cpu") if options else None


@dataclass(frozen=True)
class Wheel:
    backend: str
    channel: str  # its folder in the makers' index
    lacks: str | None = None  # what the machine needs for it, and does not have

    def __str__(self) -> str:
        return f"the ready {self.channel} wheel"


@dataclass(frozen=True)
class Source:
    backend: str
    cmake_args: str = ""
    lacks: str | None = None

    def __str__(self) -> str:
        return f"a {self.backend} build from source" + (f" with {self.cmake_args}" if self.cmake_args else "")


Candidate = Wheel | Source


def candidates(request: InstallRequest, machine: Machine) -> list[Candidate]:
    fixed = request.fixed_backend()
    backends = [fixed] if fixed else [*(name for vendor in machine.gpus for name in BACKENDS_BY_VENDOR[vendor]), "cpu"]
    found: list[Candidate] = []
    for backend in dict.fromkeys(backends):
        source = Source(backend, request.cmake_args, _lacks_to_compile(backend, machine))
        if request.cmake_args or request.origin == "source":
            found += [source]
        elif request.origin == "wheel":
            found += [_wheel(backend, machine)]
        elif backend == "cpu" and ("avx2" not in machine.instructions or machine.instructions & BEYOND_AVX2):
            found += [source, _wheel(backend, machine)]
        else:
            found += [_wheel(backend, machine), source]
    return found


def _wheel(backend: str, machine: Machine) -> Wheel:
    if backend == "vulkan" and not machine.vulkan_loader:
        return Wheel(backend, backend, lacks="the Vulkan loader (libvulkan)")
    if backend != "cuda":
        return Wheel(backend, backend)
    if not machine.cuda_driver:
        return Wheel(backend, backend, lacks="NVIDIA's driver")
    # A wheel brings no CUDA libraries, and a driver cannot translate a newer CUDA's code for a newer card.
    usable = [
        version for version in CUDA_WHEELS if version[0] in machine.cuda_libraries and version <= machine.cuda_driver
    ]
    if not usable:
        return Wheel(backend, backend, lacks="the CUDA toolkit's libraries, in a version that the driver runs")
    suitable = [version for version in usable if all(_has_kernels(version, card) for card in machine.cuda_cards)]
    if not suitable:
        major, minor = next(card for card in machine.cuda_cards if not _has_kernels(max(usable), card))
        return Wheel(backend, _channel(max(usable)), lacks=f"kernels for a card of compute capability {major}.{minor}")
    return Wheel(backend, _channel(max(suitable)))


def _channel(cuda: Version) -> str:
    return "cu{}{}".format(*cuda)


def _has_kernels(cuda: Version, card: Version) -> bool:
    oldest, newest = CUDA_CARDS[cuda[0]]
    return oldest <= card <= (newest or card)


def _lacks_to_compile(backend: str, machine: Machine) -> str | None:
    if not machine.compiler:
        return "a C++ compiler"
    if backend == "cuda" and not machine.nvcc:
        return "the CUDA toolkit (nvcc)"
    if backend == "vulkan" and not machine.glslc:
        return "the Vulkan SDK (glslc)"
    return None
