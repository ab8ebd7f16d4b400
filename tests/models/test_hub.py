import gguf
import pytest

from runtime.errors import StartupError
from tests.models.checkpoints import checkpoint
from tests.models.hub import SPLIT


def test_only_the_chosen_file_is_downloaded_and_a_second_start_asks_nobody(hub, resolve):
    path = resolve()
    assert path.read_bytes() == hub.files["tiny-Q4_K_M.gguf"]
    assert hub.downloads == ["tiny-Q4_K_M.gguf"]
    hub.requests = 0
    assert resolve() == path
    assert hub.requests == 0


def test_a_split_model_arrives_whole_and_a_lost_part_is_fetched_again(hub, resolve):
    first = resolve("acme/tiny:f16")
    assert hub.downloads == SPLIT
    second = first.parents[1] / SPLIT[1]
    second.unlink()
    assert resolve("acme/tiny:f16") == first
    assert second.read_bytes() == hub.files[SPLIT[1]]


def test_a_refresh_finds_a_new_revision_or_else_keeps_the_cached_one(hub, resolve):
    resolve()
    hub.files["tiny-Q4_K_M.gguf"] = b"GGUF, improved"
    assert resolve(refresh=True).read_bytes() == b"GGUF, improved"
    hub.down = True
    assert resolve(refresh=True).read_bytes() == b"GGUF, improved"


def test_offline_uses_the_hub_cache_and_sends_no_request(hub, resolve):
    path = resolve(hf_file="tiny-Q8_0.gguf")
    hub.requests = 0
    assert resolve("acme/tiny:Q8_0", offline=True).samefile(path)
    with pytest.raises(StartupError, match="acme/other is not in the cache, and offline"):
        resolve("acme/other", offline=True)
    assert hub.requests == 0


def test_a_gated_repository_opens_with_a_token(hub, resolve):
    hub.token = "sesame"
    with pytest.raises(StartupError, match=r"gated.*HF_TOKEN"):
        resolve()
    assert resolve(hf_token="sesame").name == "tiny-Q4_K_M.gguf"


@pytest.mark.parametrize(
    ("repo", "cause"),
    [
        ("acme/tiny:Q2_K", f"no GGUF for Q2_K; it has {SPLIT[0]}, tiny-Q4_K_M.gguf, tiny-Q8_0.gguf$"),
        ("acme/typo", "cannot find acme/typo on the hub"),
    ],
)
def test_a_wrong_name_is_refused_with_its_cause(resolve, repo, cause):
    with pytest.raises(StartupError, match=cause):
        resolve(repo)


def test_a_safetensors_repository_is_converted_to_the_named_quant(hub, resolve):
    hub.files = checkpoint(shards=2) | {"consolidated.safetensors": b"the same weights again"}
    fields = gguf.GGUFReader(resolve("acme/tiny:Q4_0")).fields
    assert fields["general.file_type"].contents() == gguf.LlamaFileType.MOSTLY_Q4_0
    assert set(hub.files) - set(hub.downloads) == {"consolidated.safetensors"}


def test_another_architecture_is_refused_before_its_weights_are_downloaded(hub, resolve):
    hub.files = checkpoint(model_type="gemma3")
    with pytest.raises(StartupError, match="not gemma3; use a GGUF"):
        resolve()
    assert "model.safetensors" not in hub.downloads


def test_llama_servers_endpoint_comes_first_and_gets_no_stored_login(hub, resolve, tmp_path, monkeypatch):
    (tmp_path / "hf").mkdir()
    (tmp_path / "hf/token").write_text("stored")
    monkeypatch.setenv("HF_ENDPOINT", f"{hub.url}/elsewhere")
    monkeypatch.setenv("MODEL_ENDPOINT", f"{hub.url}/")
    assert resolve().name == "tiny-Q4_K_M.gguf"
    assert hub.authorizations == {None}
