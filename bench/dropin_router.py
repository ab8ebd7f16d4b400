"""A cache of downloads and a hub on loopback, in place of those that llama-server's router tests count on."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path

from tests.models.hub import Hub

# The test files whose server is a router.
MODULES = ("router", "stream")
OWNER = "ggml-org-dev"
# By repository: each file's name, and its stand-in.
CACHED = {
    "tinygemma3-GGUF": {"tinygemma3-Q8_0.gguf": "tinygemma3-GGUF:Q8_0"},
    "test-model-stories260K": {"stories260K-f32.gguf": "stories260K"},
    "test-model-stories260K-infill": {"stories260K-infill-f32.gguf": "stories260K-infill"},
}


@contextlib.contextmanager
def hub_and_cache(folder: Path, stand_ins: dict[str, str]) -> Iterator[dict[str, str]]:
    """Yields the server's variables. Without the last two it would neither offer the cache nor download."""
    for repo, files in CACHED.items():
        with Hub(f"{OWNER}/{repo}") as hub:
            hub.files = {name: Path(stand_ins[stand_in]).read_bytes() for name, stand_in in files.items()}
            hub.download_as_llama_server(folder / "hub", *files)
    with Hub(f"{OWNER}/test-model-router-download") as hub:
        hub.files = {"model-F16.gguf": Path(stand_ins["stories260K"]).read_bytes()}
        threading.Thread(target=hub.serve_forever, args=[0.01]).start()
        try:
            yield {
                "MODEL_ENDPOINT": hub.url,
                "LLAMA_CACHE": str(folder / "hub"),
                "SLOTWISE_CACHE_DIR": str(folder / "cache"),
                "SLOTWISE_DATA_DIR": str(folder / "data"),
                "SLOTWISE_MODELS_CACHE": "true",
                "SLOTWISE_MODELS_DOWNLOAD": f"{OWNER}/*",
            }
        finally:
            hub.shutdown()
