import os
import stat
import subprocess
import time

import pytest

from runtime.cache.folders import folder_name
from tests.support import echo
from tests.support.recital import evaluated, latest, letters, metric, recital, recite
from tests.support.server import ROOT, SLOTWISE, serving, wait_for
from tests.support.variants import quick_only

PROMPT = letters("disk", 2000)
CELL_BYTES = 268  # a cell of the echo model, with its position and its sequence


def entries(folder):
    return sorted((folder / "cache/prompts").glob("*/*.kv"))


def holding(folder, text):
    return [entry for entry in entries(folder) if text.encode("utf-32-le") in entry.read_bytes()[:700]]


@pytest.mark.parametrize("arch", echo.ARCHITECTURES)
@pytest.mark.device
def test_a_restart_forgets_nothing(tmp_path, echo_models, arch):
    for expected in (2000, 1):
        with serving(tmp_path, "-m", echo_models[arch], "-c", 8192) as server:
            assert evaluated(recite(server, PROMPT, 1030)) == expected
            assert latest(server)["cache"]["disk"] == 2000 - expected
    assert {stat.S_IMODE(entry.stat().st_mode) for entry in entries(tmp_path)} == {0o600}
    assert {stat.S_IMODE(folder.stat().st_mode) for folder in entries(tmp_path)[0].parents[:2]} == {0o700}


@pytest.mark.parametrize("arch", quick_only(echo.ARCHITECTURES, "lfm2"))
def test_a_kill_costs_a_conversation_that_has_come_back_nothing(serve, tmp_path, echo_models, arch):
    first = serve("-m", echo_models[arch], "-c", 8192)
    recite(first, letters("passer-by", 1100))
    recite(first, PROMPT)
    recite(first, second_turn := PROMPT + recital(PROMPT, 8) + letters("more", 1000))
    wait_for(lambda: holding(tmp_path, second_turn[-30:]) and len(entries(tmp_path)) >= 24 + 2 * (arch != "llama"))
    first.process.kill()
    assert not holding(tmp_path, letters("passer-by", 50))
    second = serve("-m", echo_models[arch], "-c", 8192)
    assert evaluated(recite(second, second_turn + letters("again", 1000), 40)) <= 1001


def test_a_damaged_or_missing_segment_is_a_miss_from_there_on(tmp_path, echo_model):
    damages = [
        lambda data: data[:-100],
        lambda data: data[:-9] + b"\xff" * 9,
        lambda _: b"foreign",
        lambda _: b"",
        None,
    ]
    prompts = [letters(i, 1200) for i in range(len(damages))]
    with serving(tmp_path, "-m", echo_model) as server:
        for prompt in prompts:
            recite(server, prompt)
    for prompt, damage in zip(prompts, damages, strict=True):
        [entry] = holding(tmp_path, prompt[640:700])
        entry.write_bytes(damage(entry.read_bytes())) if damage else entry.unlink()
    with serving(tmp_path, "-m", echo_model) as server:
        assert [evaluated(recite(server, prompt, 1030)) for prompt in prompts] == [1200 - 640] * len(prompts)
        assert server.log().count("ignoring a disk cache entry") == 4


def test_twenty_chats_store_their_system_prompt_once_and_the_command_lists_and_clears_it(tmp_path, echo_model):
    system = letters("system", 8000)
    with serving(tmp_path, "-m", echo_model, "-np", 2, "-c", 16384, "--metrics") as server:
        for chat in range(20):
            recite(server, system + letters(chat, 1100))
        assert metric(server, "slotwise_cache_shared_bytes") == 17 * 7936 * CELL_BYTES
    assert sum(entry.stat().st_size for entry in entries(tmp_path)) <= 1.3 * (8000 + 20 * 1107) * CELL_BYTES

    def cache(*words):
        command = [*SLOTWISE, "cache", *words, "--cache-dir", tmp_path / "cache"]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout

    assert cache().splitlines()[1].split()[:2] == ["echo-llama.gguf", str(len(entries(tmp_path)))]
    assert "holds no prompts of other" in cache("clear", "-m", "other")
    assert "cleared" in cache("clear", "-m", "echo-llama")
    assert not entries(tmp_path)


def test_the_hours_writes_are_bounded(tmp_path, echo_model):
    with serving(
        tmp_path, "-m", echo_model, "-np", 1, "--cache-ram", 0, "--cache-disk-writes", 2, "--metrics"
    ) as server:
        for seed in range(5):
            recite(server, letters(seed, 2000))
        assert 0 < metric(server, "slotwise_disk_written_bytes_total") <= 1 << 20
        assert metric(server, "slotwise_disk_refused_bytes_total") > 0


def test_other_settings_do_not_get_the_entry(tmp_path, echo_model):
    for kind in ("f16", "f32"):
        with serving(tmp_path, "-m", echo_model, "-c", 4096, "-ctk", kind, "-ctv", kind) as server:
            assert evaluated(recite(server, PROMPT)) == 2000


def test_a_folder_that_cannot_be_written_costs_a_log_line(tmp_path, echo_model):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/prompts").write_text("in the way")
    with serving(tmp_path, "-m", echo_model, "-np", 1, "--cache-ram", 0) as server:
        for prompt in (PROMPT, letters("other", 1200), PROMPT):
            assert evaluated(recite(server, prompt)) == len(prompt)
    assert server.process.returncode == 0
    assert "cannot write to the disk cache" in server.log()


def test_0_turns_the_disk_off(tmp_path, echo_model):
    with serving(tmp_path, "-m", echo_model, "--cache-disk", 0) as server:
        recite(server, PROMPT)
    assert not (tmp_path / "cache/prompts").exists()


def test_servers_on_one_folder_find_each_others_segments_and_delete_only_what_nobody_uses(serve, tmp_path, echo_models):
    flags = ("-np", 1, "--cache-ram", 0, "--metrics")
    large, other = (serve("-m", echo_models[arch], *flags) for arch in ("llama", "lfm2"))
    prompts = [letters(seed, 2000) for seed in range(5)]
    for server in (large, other):
        for prompt in prompts:
            recite(server, prompt)
    wait_for(lambda: len(holding(tmp_path, prompts[3][-60:])) >= 2)
    before = entries(tmp_path)
    (stale := tmp_path / "cache/prompts" / folder_name(b"another model") / "unused.kv").parent.mkdir()
    stale.touch()
    os.utime(stale, (time.time() - 8 * 24 * 3600,) * 2)

    small = serve("-m", echo_models["llama"], *flags, "--cache-disk", 1)
    assert evaluated(recite(small, prompts[0])) == 1
    assert set(before) <= set(entries(tmp_path))
    assert not stale.exists()
    recite(small, PROMPT)
    recite(small, letters("evicts", 1100))
    wait_for(lambda: holding(tmp_path, PROMPT[-60:]))
    time.sleep(1)  # a server looks at the folder at most this often
    recite(large, PROMPT)
    assert latest(large)["cache"]["disk"] >= 1999


def test_an_entry_too_long_for_a_slot_is_a_plain_miss(tmp_path, echo_model):
    split = ("-m", echo_model, "-np", 2, "--no-kv-unified")
    with serving(tmp_path, *split, "-c", 8192) as server:
        recite(server, PROMPT)
    with serving(tmp_path, *split, "-c", 3072) as server:
        recite(server, letters("bystander", 1100))
        assert evaluated(recite(server, PROMPT[:1200])) == 1200
        assert evaluated(recite(server, letters("bystander", 1100))) == 1
        assert latest(server)["cache"]["own"]
