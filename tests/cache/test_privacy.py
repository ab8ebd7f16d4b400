"""What must stay off the disk: requests with `store: false`, deleted replies, and other servers' prompts."""

import pytest

from tests.support import echo
from tests.support.recital import evaluated, latest, letters, recite, together
from tests.support.server import serving, wait_for
from tests.support.variants import quick_only

SYSTEM = letters("system", 700)
# A segment is 128 tokens, so at least one of two neighbouring pieces of this length lies within one.
PIECE = 16


def on_disk(folder, text):
    """Whether any file of the cache has a piece of the text, as the echo model's packed tokens."""
    pieces = [text[start : start + PIECE].encode("utf-32-le") for start in range(0, len(text) - PIECE + 1, PIECE)]
    for path in (folder / "cache/prompts").rglob("*.*"):
        try:
            data = path.read_bytes()
        except FileNotFoundError:
            continue
        if any(piece in data for piece in pieces):
            return True
    return False


def ask(server, *messages, **fields):
    """Every message is answered with its own last 40 letters."""
    history = [{"role": "system", "content": SYSTEM}]
    for message in messages:
        history.append({"role": "user", "content": message + echo.cue(message[-40:])})
        history.append({"role": "assistant", "content": message[-40:]})
    reply = server.post("/v1/responses", input=history[:-1], temperature=0, **fields)
    assert reply["output"][-1]["content"][0]["text"] == messages[-1][-40:]
    return reply


def cached(reply):
    return reply["usage"]["input_tokens_details"]["cached_tokens"]


def delete(server, reply):
    assert server.http.delete(f"/v1/responses/{reply['id']}").status_code == 200


def texts(name, count):
    return [letters(f"{name} {number}", 300) for number in range(count)]


@pytest.mark.parametrize(
    ("arch", "flags"),
    [
        ("llama", ("-np", 2, "-c", 4096, "--cache-ram", 1)),
        pytest.param("gemma3", ("-np", 2, "-c", 8192), marks=pytest.mark.slow),
        ("lfm2", ("-np", 2, "-c", 8192)),
        pytest.param("llama", ("-np", 2, "-c", 8192, "--no-kv-unified"), marks=pytest.mark.slow),
    ],
)
def test_an_unstored_conversation_is_cached_in_memory_alone(tmp_path, echo_models, arch, flags):
    secrets, public = texts("secret", 6), texts("public", 2)
    with serving(tmp_path, "-m", echo_models[arch], *flags) as server:
        ask(server, secrets[0], store=False)
        assert cached(ask(server, *secrets[:2], store=False)) > 2000
        together(lambda secret: ask(server, secret, store=False), secrets[2:])
        # This one leaves a secret in the middle of a segment.
        ask(server, secrets[5][:100] + public[0])
        ask(server, public[1])
    assert not any(on_disk(tmp_path, secret) for secret in [*secrets[:5], secrets[5][100:]])
    with serving(tmp_path, "-m", echo_models[arch], *flags) as server:
        assert cached(ask(server, public[1], store=False)) > 2000
        assert latest(server)["cache"]["disk"]


@pytest.mark.parametrize("arch", quick_only(["llama", "lfm2"], "lfm2"))
def test_a_deleted_reply_leaves_the_disk_and_others_keep_what_they_share(tmp_path, echo_models, arch):
    written, unwritten, [other] = texts("written", 2), texts("unwritten", 2), texts("other", 1)
    flags = "-m", echo_models[arch], "-np", 2, "-c", 8192
    with serving(tmp_path, *flags) as server:
        turns = [ask(server, written[0]), ask(server, *written)]
        wait_for(lambda: on_disk(tmp_path, written[1]))
        ask(server, other)
        # By the end one of these is in RAM, and the other in the pool.
        turns += [ask(server, text, id_slot=slot) for slot, text in enumerate(unwritten)]
        ask(server, letters("last", 300), id_slot=0)
        for turn in turns:
            delete(server, turn)
        assert not any(on_disk(tmp_path, text) for text in written)
    assert not any(on_disk(tmp_path, text) for text in written + unwritten)
    with serving(tmp_path, *flags) as server:
        assert cached(ask(server, other)) > 2000


def test_a_reply_is_deleted_after_a_restart_and_on_another_server(serve, tmp_path, echo_model):
    before, elsewhere, kept = texts("text", 3)
    with serving(tmp_path, "-m", echo_model) as server:
        ask(server, kept)
        first = ask(server, before)
    assert on_disk(tmp_path, before)
    unloaded = serve("--models-dir", echo_model.parent)
    with serving(tmp_path, "-m", echo_model) as server:
        delete(unloaded, first)
        delete(unloaded, ask(server, elsewhere))
        unloaded.process.kill()
        assert not on_disk(tmp_path, before)
    assert [on_disk(tmp_path, text) for text in (before, elsewhere, kept)] == [False, False, True]


def test_servers_with_folders_of_their_own_share_no_prompts(tmp_path, echo_model):
    prompt, counts = letters("prompt", 2000), []
    for name in ("first", "second", "first"):
        with serving(tmp_path, "-m", echo_model, "--data-dir", tmp_path / name) as server:
            counts.append(evaluated(recite(server, prompt)))
    assert counts == [2000, 2000, 1]


def test_the_files_of_earlier_versions_are_deleted_at_the_start(serve, tmp_path, echo_model):
    (folder := tmp_path / "cache/prompts/0123456789abcdef").mkdir(parents=True)
    for path in (folder / "segment.kv", folder / "model.txt", folder.parent / "older.trial"):
        path.touch()
    serve("--models-dir", echo_model.parent)
    wait_for(lambda: not list(folder.parent.iterdir()), "an empty cache folder")
