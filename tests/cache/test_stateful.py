"""Random traffic on a pool, a RAM budget and a disk budget that are all far too small. A wrong cell is a wrong byte."""

import random

import pytest

from tests.support.echo import ARCHITECTURES, DISTANCE
from tests.support.recital import engine, letters, recital, recite, together
from tests.support.server import serving, wait_for

pytestmark = pytest.mark.device

SLOTS, LONGEST, MIB = 4, 3072, 1 << 20


def next_prompt(rng, said):
    """A new text, or an earlier one repeated, continued or edited; and a reply that reads across the join."""
    base = rng.choice(said) if said and rng.random() < 0.85 else letters(rng.random(), rng.randint(DISTANCE, 1500))
    kept = base[: min(rng.choice([len(base), len(base), rng.randint(40, len(base))]), 1500)]
    tail = rng.choice([0, 3, 200, DISTANCE - 10]) if len(kept) >= DISTANCE else DISTANCE - 10
    prompt = kept + letters(rng.random(), tail)
    return prompt, min(DISTANCE - tail + 10, LONGEST - len(prompt) - 1)


def visit(server, prompt, count, leaves_after, fields):
    if leaves_after is None:
        recite(server, prompt, count, **fields)
        return
    text = ""
    with server.stream("/completion", prompt=prompt, n_predict=count, **fields) as events:
        for event in events:
            text += event["content"]
            if len(text) >= leaves_after:
                break
    assert text == recital(prompt, len(text))


@pytest.mark.parametrize(
    ("arch", "unified"),
    [
        ("llama", True),
        ("lfm2", True),
        pytest.param("gemma3", True, marks=pytest.mark.slow),
        *(pytest.param(arch, False, marks=pytest.mark.slow) for arch in ARCHITECTURES),
    ],
    ids={True: "unified", False: "split"}.get,
)
def test_every_reply_is_exact_and_the_counts_come_back(tmp_path, echo_models, arch, unified):
    rng, said = random.Random(f"{arch} {unified}"), []
    pool = ["-c", 4096] if unified else ["-c", LONGEST * SLOTS, "--no-kv-unified"]
    flags = ["-m", echo_models[arch], "-np", SLOTS, *pool, "--cache-disk", 4, "--slot-save-path", tmp_path]
    tiers = set()
    for ram in (3, 0):
        with serving(tmp_path, *flags, "--cache-ram", ram) as server:
            for _ in range(5):
                visits = []
                for _ in range(rng.randint(2, 7)):
                    prompt, count = next_prompt(rng, said)
                    fields = {"id_slot": rng.choice([-1, -1, -1, rng.randrange(SLOTS)])}
                    visits.append((prompt, count, rng.choice([None, None, None, rng.randint(1, count)]), fields))
                    said += [prompt, prompt + recital(prompt, count)]
                together(lambda arguments: visit(server, *arguments), visits)
                now = engine(server)
                assert not unified or now["cells_used"] <= now["cells"]
                assert now["ram"]["bytes"] <= ram * MIB
                assert now["disk"]["bytes"] <= 4 * MIB

            wait_for(lambda: not any(slot["is_processing"] for slot in server.get("/slots")), "idle slots")
            for request in server.get("/requests")["recent"]:
                tiers |= {tier for tier in ("own", "shared", "ram", "disk") if request["cache"][tier]}
            for slot in range(SLOTS):
                server.post(f"/slots/{slot}?action=erase")
            now = engine(server)
            assert (now["cells_used"], now["restarts"]) == (0, 0), server.log()
            assert bool(now["ram"]["bytes"]) == bool(now["ram"]["entries"])
        assert server.process.returncode == 0
        assert sum(file.stat().st_size for file in tmp_path.glob("cache/prompts/*/*.kv")) <= 4 * MIB
    assert tiers & {"ram", "disk"}, "the traffic never reached the lower tiers"
