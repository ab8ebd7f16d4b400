"""A picture is cached like text: on each kind of memory, with M-RoPE, and with a projector that is not causal."""

import contextlib
import importlib.util
import random
import signal
from types import SimpleNamespace

import pytest

from tests.reliability.saboteur import Saboteur, strike
from tests.support import echo, projector
from tests.support.echo import DISTANCE
from tests.support.recital import evaluated, latest, letters, metric, recital, together
from tests.support.server import serving
from tests.support.showing import PROJECTORS, Shown, cells, clip, in_view, native, picture, show, spelt, write_pair
from tests.support.variants import quick_only

pytestmark = pytest.mark.device

# The batch is smaller than a picture: one that is causal is split, and for the other the batch is raised.
FLAGS = ("-np", 3, "-c", 4096, "-ub", 48, "--metrics", "--spec-type", "none")


@pytest.fixture(scope="module", params=quick_only(PROJECTORS, "gemma3", "qwen2vl"))
def setup(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    flags = [*write_pair(folder, request.param), *FLAGS, "--slot-save-path", folder]
    with serving(folder, *flags, env=Saboteur(folder).env) as server:
        yield SimpleNamespace(server=server, arch=request.param, saboteur=Saboteur(folder))


@pytest.fixture
def server(setup):
    return setup.server


@pytest.fixture
def drawn(setup, request):
    return lambda seed=0: picture(setup.arch, f"{request.node.name} {seed}")


@contextlib.contextmanager
def encoding(server, chunks, hits=None):
    names = ("slotwise_encoder_chunks_total", "slotwise_encoder_hits_total")
    before = [metric(server, name) for name in names]
    yield
    encoded, reused = (metric(server, name) - count for name, count in zip(names, before, strict=True))
    assert encoded == chunks
    assert hits in (None, reused)


def test_pictures_and_audio_stand_in_their_places(server, drawn):
    pytest.importorskip("av", reason="the GPU bundle has no room for it")
    with encoding(server, 3):
        show(server, in_view(drawn(1), drawn(2), " and ", clip("places"), drawn(1), "."), 400)


def test_a_picture_whose_cells_are_cached_is_not_even_asked_for(server, drawn):
    prompt = ["Look: ", *in_view(drawn())]
    show(server, prompt)
    with encoding(server, 0, hits=0):
        assert evaluated(show(server, prompt)) == 1


def test_a_picture_is_encoded_once_when_the_text_before_it_changes(server, drawn):
    with encoding(server, 1, hits=2):
        for lead in ("One system prompt. ", "Another. ", "A third one, which is longer. "):
            show(server, [lead, *in_view(drawn())])


def test_two_pictures_of_one_size_never_pass_for_each_other(server, drawn):
    lead = letters("alike", 300)
    for seed in (1, 2, 1, 2):
        show(server, [lead, *in_view(drawn(seed))], id_slot=0)


def test_requests_that_arrive_together_share_a_picture(server, drawn):
    common = [letters("together", 400), drawn()]
    prompts = [[*common, letters(i, DISTANCE - len(drawn().spelt))] for i in range(3)]
    with encoding(server, 1):
        replies = together(lambda prompt: show(server, prompt), prompts)
    # The token or marker that closes a picture is too little to wait for.
    shared = cells(common) - len("<|vision_end|>")
    assert sum(map(evaluated, replies)) <= sum(map(cells, prompts)) - 2 * shared


def test_a_picture_comes_back_from_ram(server, drawn):
    prompt = [letters("ram", 200), *in_view(drawn())]
    show(server, prompt, id_slot=0)
    show(server, [letters("displace", 1100)], 8, id_slot=0)
    with encoding(server, 0, hits=0):
        assert evaluated(show(server, prompt, id_slot=0)) == 1
    assert latest(server)["cache"]["ram"] > DISTANCE


def test_a_saved_slot_brings_its_picture_back(server, drawn):
    prompt = [letters("saved", 200), *in_view(drawn())]
    show(server, prompt, 1, id_slot=1)
    assert server.post("/slots/1?action=save", filename="picture")["n_saved"] == cells(prompt)
    server.post("/slots/1?action=erase")
    server.post("/slots/2?action=restore", filename="picture")
    with encoding(server, 0, hits=0):
        assert evaluated(show(server, prompt, id_slot=2)) == 1


def test_replies_that_read_pictures_are_parked_and_finish(server, drawn):
    prompts = [[letters(i, 30), *in_view(letters(i, 500), drawn(i))] for i in range(3)]
    before = metric(server, "slotwise_parkings_total")
    with encoding(server, 3):
        replies = server.post("/completion", prompt=list(map(native, prompts)), n_predict=620)
    assert [reply["content"] for reply in replies] == [recital(spelt(prompt), 620) for prompt in prompts]
    assert metric(server, "slotwise_parkings_total") > before


def test_salts_share_neither_cells_nor_embeddings(server, drawn):
    prompt = in_view(drawn())
    with encoding(server, 2, hits=0):
        counts = [evaluated(show(server, prompt, cache_salt=salt)) for salt in "aba"]
    assert counts == [cells(prompt), cells(prompt), 1]


@pytest.mark.restarts(1)
def test_a_reply_goes_on_across_a_crash_without_encoding_again(setup, server, drawn):
    prompt = in_view("first words, ", drawn())
    with encoding(server, 1, hits=1):
        reply, engine = setup.saboteur.freeze(server, b"first wo", lambda: show(server, prompt))
        strike(engine, signal.SIGKILL)
        reply.result()


@pytest.mark.slow
def test_each_tile_of_a_picture_is_a_chunk_of_its_own(serve, tmp_path):
    echo.write(str(tmp_path / "echo.gguf"), words=projector.TILING_WORDS)
    projector.write(str(tmp_path / "mmproj.gguf"), "idefics3")
    server = serve("-m", tmp_path / "echo.gguf", "--mmproj", tmp_path / "mmproj.gguf", *FLAGS)
    tiles = [letters(side, 64) for side in ("left", "right")]
    file = projector.picture(*(tiles[0][at : at + 8] + tiles[1][at : at + 8] for at in range(0, 64, 8)))
    tiled = "".join(f"<fake_token_around_image><row_1_col_{n}>{tile}" for n, tile in enumerate(tiles, 1))
    # The overview and the four tokens around it follow, and are a blur that the reply stops short of.
    shown = Shown(file, tiled + "?" * 68, len(tiled) + 68)
    with encoding(server, 3, hits=3):
        for lead in ("One. ", "Another. "):
            show(server, [lead, *in_view(shown)], len(tiled))


def next_prompt(rng, earlier, files):
    """An earlier prompt, repeated or cut between two pieces or inside a text, with new pieces to fill the view."""
    kept = rng.choice(earlier)[: rng.randint(0, 8)] if earlier else []
    if kept and isinstance(kept[-1], str) and rng.random() < 0.5:
        kept[-1] = kept[-1][: rng.randint(1, len(kept[-1]))]
    while len(spelt(kept)) < DISTANCE or not isinstance(kept[-1], str):
        kept = [*kept, rng.choice(files) if rng.random() < 0.5 else letters(rng.random(), rng.randint(1, 400))]
    return kept


@pytest.mark.slow
@pytest.mark.parametrize("arch", PROJECTORS)
def test_random_traffic_is_exact_through_every_tier_and_a_restart(tmp_path, arch):
    rng, earlier, tiers = random.Random(arch), [], set()
    files = [picture(arch, seed) for seed in range(5)]
    # The GPU bundle has no room for PyAV, and the pictures must still be tested there.
    if importlib.util.find_spec("av"):
        files.append(clip(0))
    flags = [*write_pair(tmp_path, arch), "-np", 4, "-c", 4096, "--cache-disk", 64, "--mmproj-cache", 0]
    for ram in (3, 0):
        with serving(tmp_path, *flags, "--cache-ram", ram) as server:
            for _ in range(8):
                prompts = [next_prompt(rng, earlier, files) for _ in range(rng.randint(2, 6))]
                prompts += rng.sample(earlier, min(len(earlier), 1))
                together(lambda prompt: show(server, prompt, DISTANCE), prompts)
                earlier += prompts
            for request in server.get("/requests")["recent"]:
                tiers |= {tier for tier in ("own", "shared", "ram", "disk") if request["cache"][tier]}
    assert "disk" in tiers
