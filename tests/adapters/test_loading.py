"""What the engine makes of the files, without a server."""

import numpy as np
import pytest

from runtime.errors import StartupError
from runtime.llama.adapters import Adapters
from runtime.llama.batch import TokenRun
from runtime.llama.context import Context
from runtime.llama.context_params import ContextShape
from runtime.llama.model import Model
from tests.adapters.files import LOWEST, flipped, write_flip, write_gguf, write_lora, write_lower_case
from tests.settings.support import loaded


def load(model, flags):
    settings = loaded(flags).settings.model
    weights = Model(model, settings.engine)
    adapters = Adapters(weights, settings.adapters)
    context = Context(weights, settings.engine, ContextShape(2048, 1, 2048, 512, 8, 1))
    adapters.attach(context)
    return adapters, context


def said(context, script="MiXed"):
    prompt = (script + "_" * 1023).encode()
    context.decode([TokenRun(0, 0, list(prompt), outputs=len(script))])
    context.wait()
    text = bytes(context.logits(len(script)).argmax(axis=1).tolist()).decode()
    context.remove(0)
    return text


def pair(width):
    return np.ones((1, width)), np.ones((width, 1))


def written(path, data):
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("arch", ["llama", "gemma3", "lfm2"])
def test_adapters_switch_on_every_kind_of_memory(echo_models, tmp_path, arch):
    files = write_flip(tmp_path / "a", arch), write_flip(tmp_path / "b", arch, LOWEST)
    adapters, context = load(echo_models[arch], f"--lora {files[0]},{files[1]}")
    expected = {(): "MiXed", ((0, 1.0),): "mIxED", ((1, 1.0),): flipped("MiXed", LOWEST), ((0, 0.2),): "MiXed"}
    for chosen, text in expected.items():
        adapters.apply(chosen)
        assert said(context) == text


def test_control_vectors_add_up_by_their_scales(echo_models, tmp_path):
    vector = write_lower_case(tmp_path / "lower")
    expected = {
        "": "MiXed",
        f"--control-vector {vector} --control-vector-layer-range 1 1": "mixed",
        f"--control-vector {vector} --control-vector-scaled {vector}:-2": "MIXED",
    }
    engines = [load(echo_models["gemma3"], flags) for flags in expected]
    assert [said(context) for _, context in engines] == list(expected.values())
    fingerprints = [adapters.vector_fingerprint for adapters, _ in engines]
    assert (fingerprints[0], len(set(fingerprints))) == ("", 3)


WRONG_ADAPTERS = {
    "another model: model arch": lambda path: write_flip(path, "gemma3"),
    "another model: .* incorrect shape": lambda path: write_lora(path, "llama", {"blk.0.attn_v": pair(32)}),
    "another model: .* does not exist": lambda path: write_lora(path, "llama", {"blk.7.attn_v": pair(64)}),
    "an activated LoRA": lambda path: write_flip(path, adapter__alora__invocation_tokens=[1, 2]),
    "cannot be loaded: .* expect general.type": write_lower_case,
    "cannot be loaded: .* incomplete": lambda path: written(path, write_flip(path).read_bytes()[:-99]),
    "not a GGUF file; .*convert_lora_to_gguf": lambda path: written(path, b""),
    "not a GGUF file; .*PEFT": lambda path: path.parent,
    "cannot read .*No such file": lambda path: path,
}
WRONG_VECTORS = {
    "another model: it is 32 wide, and this model 64": lambda path: write_lower_case(path, width=32),
    "another model: it steers layer 9, and this model has 2": lambda path: write_lower_case(path, layer=9),
    "no direction for layers 1 to 1": lambda path: write_lower_case(path, layer=2),
    "not a control vector: its tensor blk.0": write_flip,
    "its tensor direction.1": lambda path: write_gguf(path, "controlvector", {"direction.1": np.full(64, np.nan)}),
    "not a whole GGUF": lambda path: written(path, write_lower_case(path).read_bytes()[:-99]),
    "is not a whole GGUF": lambda path: written(path, b""),
}


@pytest.mark.parametrize("cause", WRONG_ADAPTERS)
def test_a_wrong_adapter_is_refused_with_the_cause(echo_model, tmp_path, cause):
    with pytest.raises(StartupError, match=f"--lora.*{cause}"):
        load(echo_model, f"--lora {WRONG_ADAPTERS[cause](tmp_path / 'file')}")


@pytest.mark.parametrize("cause", WRONG_VECTORS)
def test_a_wrong_vector_is_refused_with_the_cause(echo_models, tmp_path, cause):
    with pytest.raises(StartupError, match=f"--control-vector.*{cause}"):
        load(echo_models["gemma3"], f"--control-vector {WRONG_VECTORS[cause](tmp_path / 'file')}")
