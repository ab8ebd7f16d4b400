"""A dry run's figures against those of a real load, and the sizes that follow from settings."""

import contextlib
from ctypes import c_char_p, c_void_p
from types import SimpleNamespace

import pytest

from runtime.errors import StartupError
from runtime.llama.attention import reads_own_cells
from runtime.llama.breakdown import usages_of
from runtime.llama.context import Context
from runtime.llama.context_params import pays_for_idle_cells
from runtime.llama.devices import Device
from runtime.llama.dry_run import DryRun
from runtime.llama.memory import suited_to
from runtime.llama.model import Model
from runtime.llama.native import ggml, initialise
from runtime.llama.planning import place
from runtime.llama.sizing import longest_request, shape_of
from runtime.placement.plan import HOST, TargetMachine
from tests.architectures.models import tiny_models
from tests.settings.support import loaded
from tests.support import projector

MIB = 1 << 20


def settings_of(flags=""):
    return loaded(f"-t 1 {flags}").settings.model


def planned_and_real(path, flags, ram):
    plan, settings = place(path, settings_of(f"--no-mmap {flags}"), TargetMachine(ram))
    with contextlib.closing(Model(path, settings)) as model:
        assert suited_to(model, settings) == settings
        with contextlib.closing(Context(model, settings, shape_of(settings, plan.size))) as context:
            return plan, usages_of(context.pointer)[HOST]


@pytest.mark.parametrize(
    ("arch", "flags"), [("llama", "-fa off"), ("gemma3", ""), ("gemma3", "--swa-full"), ("lfm2", "--no-kv-unified")]
)
def test_a_context_stays_within_its_budget(echo_models, arch, flags):
    plan, real = planned_and_real(echo_models[arch], flags, ram=128 * MIB)
    assert real == plan.usage(HOST)
    assert 60 * MIB < real.pool + real.compute <= 64 * MIB


@pytest.mark.slow
def test_a_dry_run_is_exact_for_every_architecture():
    wrong = {}
    for name, path in tiny_models().items():
        try:
            plan, real = planned_and_real(path, "-c 4096 -np 2", ram=1 << 40)
        except StartupError as error:
            if "diffusion and encoder-decoder models" not in str(error):
                wrong[name] = error
            continue
        # libllama's dry run leaves out the graph that is the largest for this one.
        slack = 0.1 if name.startswith("minimax-01") else 0
        planned = plan.usage(HOST)
        if real != (planned.weights, planned.pool, pytest.approx(planned.compute, rel=slack)):
            wrong[name] = real, planned
    assert wrong == {}


def test_a_dry_run_builds_no_tokenizer(moe):
    with contextlib.closing(DryRun(moe)) as run:
        model = run.model(settings_of().engine)
        assert (model.vocabulary.size, model.vocabulary.eos) == (259, None)
        assert (model.n_layers, model.has_experts) == (7, True)


def test_a_picture_that_is_not_causal_gets_a_batch_that_holds_it(echo_model, tmp_path):
    def batches(kind):
        projector.write(str(tmp_path / "mmproj.gguf"), kind)
        wanted = settings_of(f"--mmproj {tmp_path}/mmproj.gguf -b 32 -ub 16")
        settings = place(echo_model, wanted, TargetMachine(1 << 30)).settings
        return settings.batch_size, settings.ubatch_size

    assert (batches("gemma3"), batches("phi4")) == ((256, 256), (32, 16))


YARN = {"rope.scaling.type": "yarn", "rope.scaling.original_context_length": "32768"}


@pytest.mark.parametrize(
    ("trained", "own_stretch", "metadata", "flags", "longest"),
    [
        (131072, 4, YARN, "", 131072),
        (131072, 4, YARN, "--rope-scaling yarn --rope-scale 4", 131072),
        (131072, 4, YARN, "--rope-scale 8", 262144),
        (131072, 1, {}, "--rope-scaling yarn --rope-scale 4 --yarn-orig-ctx 32768", 131072),
        (40960, 1, {}, "--rope-scaling yarn --rope-scale 4 --yarn-orig-ctx 32768", 131072),
        (32768, 1, {}, "--rope-scaling yarn --rope-freq-scale 0.25", 131072),
        (16384, 4, {}, "--rope-scale 8", 32768),
        (4096, 1, {}, "--rope-scaling none --rope-scale 4", 4096),
    ],
)
def test_rope_scaling_is_applied_once(trained, own_stretch, metadata, flags, longest):
    model = SimpleNamespace(n_ctx_train=trained, rope_freq_scale=1 / own_stretch, setting=metadata.get)
    assert longest_request(model, settings_of(flags).engine) == longest


@pytest.mark.parametrize(
    ("backend", "flags", "pays"),
    [
        ("CUDA", "", False),
        ("CUDA", "-ctk q8_0", True),
        ("CUDA", "-fa off", True),
        ("CUDA", "-ctv q8_0 --no-kv-unified", False),
        ("CUDA", "-ctk q8_0 -nkvo", False),
        ("CUDA before Turing", "", True),
        ("Vulkan", "", True),
        ("MTL", "-ctk q8_0", False),
        ("MTL", "-fa off", True),
    ],
)
def test_idle_cells_leave_the_pool_where_they_cost_time(backend, flags, pays, monkeypatch):
    monkeypatch.setattr("runtime.llama.context_params.reads_own_cells", lambda _: backend in ("CUDA", "MTL"))
    model = SimpleNamespace(devices=[SimpleNamespace(backend=backend)])
    assert pays_for_idle_cells(model, settings_of(flags).engine) is pays


def test_a_device_that_has_the_kernel_for_a_sequences_own_cells_says_so():
    """The CPU has it. tests/devices/test_vulkan.py tries a device that does not."""
    initialise()
    cpu = ggml("ggml_backend_dev_by_name", c_void_p, c_char_p)(b"CPU")
    assert reads_own_cells(Device(cpu, "CPU", "", "CPU", False))
