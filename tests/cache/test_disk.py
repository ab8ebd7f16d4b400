import stat

import pytest

from tests.support import echo
from tests.support.recital import evaluated, latest, letters, recite
from tests.support.server import serving, wait_for

PROMPT = letters("disk", 2000)


def entries(folder):
    return sorted((folder / "cache/prompts").glob("*.kv"))


@pytest.mark.parametrize("arch", echo.ARCHITECTURES)
@pytest.mark.device
def test_a_restart_forgets_nothing(tmp_path, echo_models, arch):
    for expected in (2000, 1):
        with serving(tmp_path, "-m", echo_models[arch], "-c", 8192) as server:
            assert evaluated(recite(server, PROMPT, 1030)) == expected
            assert latest(server)["cache"]["disk"] == 2000 - expected
    [entry] = entries(tmp_path)
    assert stat.S_IMODE(entry.stat().st_mode) == 0o600
    assert stat.S_IMODE(entry.parent.stat().st_mode) == 0o700


def test_a_damaged_file_is_a_miss_and_one_log_line(tmp_path, echo_model):
    damages = [lambda data: data[:-100], lambda data: data[:-9] + b"\xff" * 9, lambda _: b"foreign", lambda _: b""]
    prompts = [letters(i, 1200) for i in range(len(damages))]
    with serving(tmp_path, "-m", echo_model) as server:
        for prompt in prompts:
            recite(server, prompt)
    for entry, damage in zip(entries(tmp_path), damages, strict=True):
        entry.write_bytes(damage(entry.read_bytes()))
    with serving(tmp_path, "-m", echo_model) as server:
        assert [evaluated(recite(server, prompt)) for prompt in prompts] == [1200] * len(prompts)
        assert server.log().count("ignoring a disk cache entry") == len(prompts)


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


def test_two_servers_share_one_folder_and_one_budget(serve, tmp_path, echo_model):
    first, second = (serve("-m", echo_model, "-np", 1, "--cache-ram", 0, "--cache-disk", 2) for _ in range(2))
    for i in range(6):
        recite((first, second)[i % 2], letters(f"filler {i}", 2000))
    recite(first, PROMPT)
    recite(first, letters("evicts", 1100))
    wait_for(lambda: any(PROMPT[:50].encode("utf-32-le") in entry.read_bytes() for entry in entries(tmp_path)))
    # The second server looks at the folder whenever it writes to it.
    for i in range(2):
        recite(second, letters(f"looks {i}", 1030))
    assert evaluated(recite(second, PROMPT)) == 1
    for server in (first, second):
        server.process.terminate()
        server.process.wait()
    assert sum(entry.stat().st_size for entry in entries(tmp_path)) <= 2 << 20


def test_an_entry_too_long_for_a_slot_is_a_plain_miss(tmp_path, echo_model):
    split = ("-m", echo_model, "-np", 2, "--no-kv-unified")
    with serving(tmp_path, *split, "-c", 8192) as server:
        recite(server, PROMPT)
    with serving(tmp_path, *split, "-c", 3072) as server:
        recite(server, letters("bystander", 1100))
        assert evaluated(recite(server, PROMPT[:1200])) == 1200
        assert evaluated(recite(server, letters("bystander", 1100))) == 1
        assert latest(server)["cache"]["own"]
