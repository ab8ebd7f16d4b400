"""Files that a release wrote or read open in every later one. The recorders here made them, with its code."""

import json
import lzma

import pytest

from tests.released.record import ARCHITECTURES, FLAGS, GENERATED, HERE, PROMPT, config_values
from tests.released.record_pictures import ALL_USAGE
from tests.support.recital import evaluated, letters

DISTANCE = 1024  # of the stored models, whatever the echo model has since become


def unpack(name, folder):
    (folder / name).write_bytes(lzma.decompress((HERE / f"{name}.xz").read_bytes()))
    return folder / name


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_a_slot_of_format_1_is_restored_whole(serve, tmp_path, arch):
    model, slot = unpack(f"echo-{arch}.gguf", tmp_path), unpack(f"slot-1-{arch}", tmp_path)
    server = serve("-m", model, "--slot-save-path", tmp_path, *FLAGS)
    turn = PROMPT + PROMPT[-DISTANCE:][:GENERATED]
    # The same prompt needs a hybrid's checkpoint, and the next turn its last state.
    for prompt in PROMPT, turn:
        server.post("/slots/0?action=erase")
        restored = server.post("/slots/0?action=restore", filename=slot.name)
        assert (restored["n_restored"], restored["n_read"]) == (len(turn) - 1, slot.stat().st_size)
        reply = server.post("/completion", prompt=prompt, n_predict=DISTANCE, id_slot=0)
        assert reply["content"] == prompt[-DISTANCE:]
        assert evaluated(reply) == 1


def test_a_slot_of_format_2_and_usage_counts_of_format_1_open(serve, tmp_path):
    names = "echo-qwen2vl.gguf", "mmproj-qwen2vl.gguf", "slot-2-qwen2vl", "usage-1.sqlite"
    model, projector, slot, counts = (unpack(name, tmp_path) for name in names)
    counts.rename(tmp_path / "usage.sqlite")
    recorded = json.loads((HERE / "slot-2.json").read_text())
    server = serve("-m", model, "--mmproj", projector, "--slot-save-path", tmp_path, "--data-dir", tmp_path, *FLAGS)
    assert server.get(ALL_USAGE) == recorded["usage"]
    assert recorded["usage"]["total"]["generated_tokens"] == GENERATED
    server.post("/slots/0?action=restore", filename=slot.name)
    reply = server.post("/completion", prompt=recorded["prompt"], n_predict=100, id_slot=0)
    assert evaluated(reply) == 1
    assert reply["content"].startswith(recorded["content"])
    assert letters("released", 64) in reply["content"], "what the picture says"


def test_a_config_file_of_format_1_gives_the_same_settings():
    recorded, today = json.loads((HERE / "config-1.json").read_text()), config_values(HERE / "config-1.toml")
    assert today.keys() == recorded.keys()
    for scope, own in recorded.items():
        inherited = {name: value for name, value in recorded[""].items() if name in today[scope]}
        expected = inherited | own
        assert {name: today[scope][name] for name in expected} == expected
