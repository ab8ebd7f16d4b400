"""The GGUF models in the Hugging Face cache, under the names that llama-server gives them."""

import os
import re
from typing import NamedTuple

from runtime.models.header import without_accessories
from runtime.models.hub_cache import CachedRepo, hub_cache_folder
from runtime.models.selection import models_among, parts, stem

_TAG = re.compile(r"\w+$")


class HubFile(NamedTuple):
    """`file` is the model's first part."""

    repo: str
    file: str


def cached_models() -> dict[str, HubFile]:
    """By owner/name:QUANT. Of a model that several revisions hold, the current one's."""
    found: dict[str, HubFile] = {}
    for folder in sorted(hub_cache_folder(os.environ).glob("models--*--*")):
        repo = folder.name.removeprefix("models--").replace("--", "/")
        for snapshot in CachedRepo(repo).snapshots():
            for file in without_accessories(snapshot.folder, models_among(snapshot.files)):
                if snapshot.files.issuperset(parts(file)) and (tag := _TAG.search(stem(file))):
                    found.setdefault(f"{repo}:{tag[0].upper()}", HubFile(repo, file))
    return found
