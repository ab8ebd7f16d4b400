"""Which GPUs are found, and which engine each machine is offered."""

import ctypes
import subprocess
from dataclasses import replace

import pytest

from runtime import accelerators
from runtime.install.choice import InstallRequest, Source, Wheel, candidates
from runtime.install.machine import Machine, survey

DESKTOP = Machine(instructions=frozenset({"avx2"}), compiler=True)
SERVER = replace(DESKTOP, instructions=frozenset({"avx2", "avx512f"}))
DRIVER_ONLY = replace(DESKTOP, gpus=("NVIDIA",), cuda_driver=(12, 8), cuda_cards=((8, 6),), vulkan_loader=True)
TOOLKIT = replace(DRIVER_ONLY, cuda_libraries=(12,), nvcc="/usr/local/cuda/bin/nvcc")
CUDA_13 = replace(TOOLKIT, cuda_driver=(13, 0), cuda_libraries=(13,))
MAXWELL, PASCAL, TURING, HOPPER, BLACKWELL = (5, 2), (6, 1), (7, 5), (9, 0), (12, 0)


def possible(machine, **request):
    return [option for option in candidates(InstallRequest(**request), machine) if not option.lacks]


@pytest.mark.parametrize(
    ("machine", "best"),
    [
        (DESKTOP, Wheel("cpu", "cpu")),
        (SERVER, Source("cpu")),
        (replace(SERVER, compiler=False), Wheel("cpu", "cpu")),
        (Machine("aarch64", frozenset({"asimddp"}), compiler=True), Source("cpu")),
        (Machine("arm64", gpus=("Apple",)), Wheel("metal", "metal")),
        (DRIVER_ONLY, Wheel("vulkan", "vulkan")),
        (TOOLKIT, Wheel("cuda", "cu125")),
        (replace(TOOLKIT, cuda_driver=(12, 2)), Wheel("cuda", "cu122")),
        (replace(TOOLKIT, cuda_driver=(13, 0)), Wheel("cuda", "cu125")),
        (replace(TOOLKIT, cuda_driver=(13, 1), cuda_libraries=(13,)), Wheel("cuda", "cu130")),
        (replace(TOOLKIT, cuda_libraries=(12, 13)), Wheel("cuda", "cu125")),
        (replace(TOOLKIT, cuda_cards=(PASCAL, BLACKWELL)), Wheel("cuda", "cu125")),
        (replace(TOOLKIT, cuda_cards=(MAXWELL,)), Source("cuda")),
        (replace(TOOLKIT, cuda_libraries=(11,)), Wheel("cuda", "cu118")),
        (replace(TOOLKIT, cuda_libraries=(11,), cuda_cards=(HOPPER,)), Source("cuda")),
        (replace(CUDA_13, cuda_cards=(TURING,)), Wheel("cuda", "cu130")),
        (replace(CUDA_13, cuda_cards=(TURING, PASCAL), cuda_libraries=(12, 13)), Wheel("cuda", "cu125")),
        (replace(CUDA_13, cuda_cards=(PASCAL,), nvcc=None), Wheel("vulkan", "vulkan")),
        (replace(TOOLKIT, cuda_driver=(12, 0)), Source("cuda")),
        (replace(TOOLKIT, gpus=("NVIDIA", "AMD")), Wheel("cuda", "cu125")),
        (replace(TOOLKIT, gpus=()), Wheel("cpu", "cpu")),
        (replace(DESKTOP, gpus=("AMD",), vulkan_loader=True), Wheel("vulkan", "vulkan")),
        (replace(DESKTOP, gpus=("AMD",)), Wheel("cpu", "cpu")),
    ],
)
def test_a_machine_is_offered_its_best_engine_first(machine, best):
    assert possible(machine)[0] == best


def test_a_wheel_that_is_passed_over_for_a_card_names_it():
    wheel = candidates(InstallRequest(), replace(CUDA_13, cuda_cards=(HOPPER, PASCAL)))[0]
    assert wheel == Wheel("cuda", "cu130", lacks="kernels for a card of compute capability 6.1")


LIBCUDA = """
int cuDriverGetVersion(int *version) { *version = 12080; return 0; }
int cuInit(unsigned flags) { return %d; }
int cuDeviceGetCount(int *count) { *count = 2; return 0; }
int cuDeviceGet(int *card, int index) { *card = index ? 61 : 120; return 0; }
int cuDeviceGetAttribute(int *value, int name, int card) {
    *value = name == 75 ? card / 10 : name == 76 ? card %% 10 : -1;
    return 0;
}
"""


@pytest.mark.parametrize(("status", "cards"), [(0, (BLACKWELL, PASCAL)), (100, ())])
def test_the_driver_is_asked_for_each_card(status, cards, tmp_path, monkeypatch):
    library = tmp_path / "libcuda.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=LIBCUDA % status, text=True, check=True)
    monkeypatch.setattr("runtime.install.machine._load", {library.name: ctypes.CDLL(library)}.get)
    machine = survey()
    assert (machine.cuda_driver, machine.cuda_cards) == ((12, 8), cards)


def test_a_named_backend_or_origin_rules_the_others_out():
    assert possible(TOOLKIT, backend="cuda") == [Wheel("cuda", "cu125"), Source("cuda")]
    assert possible(DRIVER_ONLY, backend="cuda") == []
    assert possible(TOOLKIT, origin="source") == [Source("cuda"), Source("cpu")]
    assert possible(SERVER, origin="wheel") == [Wheel("cpu", "cpu")]


@pytest.mark.parametrize(
    ("cmake_args", "backends"),
    [
        ("-DGGML_CUDA=on", ["cuda"]),
        ("-DGGML_CUDA=off -D GGML_HIP:BOOL=1", ["hip"]),
        ("-DGGML_CUDA=OFF", ["cpu"]),
        ("-DGGML_CUDA_FA_ALL_QUANTS=on", ["cuda", "cpu"]),
        ("-DGGML_NATIVE=off", ["cuda", "cpu"]),
    ],
)
def test_cmake_args_are_always_compiled_and_may_name_the_backend(cmake_args, backends):
    assert possible(TOOLKIT, cmake_args=cmake_args) == [Source(backend, cmake_args) for backend in backends]


@pytest.mark.parametrize(
    ("files", "cards", "vendors"),
    [
        ([], {}, []),
        (["dev/nvidiactl"], {}, []),
        (["dev/nvidia3"], {}, ["NVIDIA"]),
        (["usr/lib/wsl/lib/libcuda.so.1"], {}, ["NVIDIA"]),
        (["dev/dri/renderD128"], {"0000:00:02.0": "0x8086"}, []),
        (["dev/dri/renderD128"], {"0000:03:00.0": "0x8086"}, ["Intel"]),
        (["dev/dri/renderD128"], {"0000:00:01.0": "0x1af4"}, []),
        (["dev/dri/renderD128"], {}, []),
        ([], {"0000:03:00.0": "0x1002"}, []),
        (["dev/dri/renderD128", "dev/nvidia0"], {"0000:03:00.0": "0x1002"}, ["NVIDIA", "AMD"]),
    ],
)
def test_gpus_are_found_by_their_device_files(files, cards, vendors, tmp_path, monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Linux")
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    for address, vendor in cards.items():
        card, node = tmp_path / "sys/devices" / address, tmp_path / "sys/class/drm/renderD128"
        card.mkdir(parents=True)
        node.mkdir(parents=True)
        (card / "vendor").write_text(f"{vendor}\n")
        (node / "device").symlink_to(card)
    assert accelerators.gpu_vendors(tmp_path) == vendors


@pytest.mark.parametrize(
    ("vendor", "library", "advice"),
    [
        ("NVIDIA", "libggml-cpu.so", "built for the CPU; run `make engine BACKEND=cuda`"),
        ("AMD", "libggml-cuda.so.1", "built for cuda; run `make engine BACKEND=vulkan`"),
        ("NVIDIA", "libggml-cuda.so", "cuda backend finds no device; check the driver"),
        ("AMD", "libggml-hip.so", "hip backend finds no device; check the driver"),
    ],
)
def test_the_warning_about_an_unused_gpu_says_what_to_change(vendor, library, advice, tmp_path, monkeypatch):
    (tmp_path / library).touch()
    monkeypatch.setattr(accelerators, "engine_libraries", lambda: tmp_path)
    monkeypatch.setattr(accelerators, "gpu_vendors", lambda: [vendor])
    assert advice in accelerators.unused_gpu_warning()
    monkeypatch.setattr(accelerators, "gpu_vendors", list)
    assert accelerators.unused_gpu_warning() is None
