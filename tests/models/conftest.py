import threading

import pytest

from runtime.models.resolve import resolve_model
from runtime.settings.schema import SourceSettings
from tests.models.hub import SPLIT, Hub

CACHE_VARIABLES = ("LLAMA_CACHE", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with Hub() as hub:
        names = ["README.md", "mmproj-Q4_K_M.gguf", "tiny-Q4_K_M.gguf", "tiny-Q8_0.gguf", *SPLIT]
        hub.files = {name: b"GGUF" + name.encode() for name in names}
        for name in ("HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_OFFLINE", "MODEL_ENDPOINT", *CACHE_VARIABLES):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
        threading.Thread(target=hub.serve_forever, args=[0.01]).start()
        yield hub
        hub.shutdown()


@pytest.fixture
def resolve(hub, tmp_path):
    def resolve(repo="acme/tiny", *, refresh=False, **source):
        return resolve_model(SourceSettings(hf_repo=repo, **source), tmp_path / "cache", refresh=refresh)

    return resolve
