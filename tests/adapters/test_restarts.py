"""What is kept from one start to the next stays with the adapters and vectors that made it."""

import shutil

import pytest

from tests.adapters.files import CASE, LOWEST, write_flip, write_lower_case
from tests.adapters.test_requests import recite
from tests.dialects.routes import refusal
from tests.support.recital import evaluated, letters, recital
from tests.support.server import serving

PROMPT = letters("kept", 1100)


def restore(server, name):
    return server.http.post("/slots/0?action=restore", json={"filename": name})


def test_a_saved_slot_is_evaluated_again_under_its_own_adapter(server, echo_model, adapter_files, tmp_path):
    for name, chosen in {"swap": ({0: 1}, [CASE]), "lowest": ({1: 1}, [LOWEST])}.items():
        recite(server, PROMPT, *chosen, id_slot=0)
        server.post("/slots/0?action=save", filename=name)
    # The adapter has another path and id here, and another type of key makes the saved cells useless.
    other, moved = write_flip(tmp_path / "other.gguf", bit=2), shutil.copy(adapter_files[0], tmp_path / "moved.gguf")
    flags = "--lora", f"{other}:0,{moved}:0", "-ctk", "f32", "--slot-save-path", server.log_path.parent
    with serving(tmp_path, "-m", echo_model, "-c", 4096, *flags) as later:
        assert restore(later, "swap").status_code == 200
        assert "saved under an adapter that is not loaded" in refusal(restore(later, "lowest"))
        assert evaluated(recite(later, PROMPT, {1: 1}, [CASE], id_slot=0)) == 1
        assert evaluated(recite(later, PROMPT, {}, [])) == len(PROMPT)


@pytest.mark.slow
def test_the_disk_cache_goes_by_an_adapter_s_contents(echo_model, tmp_path):
    first, second = write_flip(tmp_path / "first.gguf"), tmp_path / "second.gguf"
    with serving(tmp_path, "-m", echo_model, "-c", 4096, "--lora", first) as server:
        recite(server, PROMPT, {}, [CASE])
    first.rename(second)
    write_flip(first, bit=LOWEST)
    with serving(tmp_path, "-m", echo_model, "-c", 4096, "--lora", f"{first},{second}:0") as server:
        assert evaluated(recite(server, PROMPT, {}, [LOWEST])) == len(PROMPT)
        assert evaluated(recite(server, PROMPT, {1: 1}, [CASE])) == 1


@pytest.mark.slow
def test_the_disk_cache_goes_by_the_control_vectors(echo_models, tmp_path):
    vector = write_lower_case(tmp_path / "lower.gguf")
    for scale, case, cached in [(1, str.lower, False), (-1, str.upper, False), (1, str.lower, True)]:
        flags = "-m", echo_models["gemma3"], "-c", 4096, "--control-vector-scaled", f"{vector}:{scale}"
        with serving(tmp_path, *flags) as server:
            reply = server.post("/completion", prompt=PROMPT, n_predict=8, temperature=0)
            assert reply["content"] == case(recital(PROMPT, 8))
            assert (evaluated(reply) < len(PROMPT)) == cached
