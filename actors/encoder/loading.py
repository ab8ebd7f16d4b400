"""Loads a projector, and learns what the front must know of it by giving it pictures without pixels."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from runtime.errors import StartupError
from runtime.llama.devices import declare_holdings, projector_device
from runtime.llama.mtmd import Projector, ProjectorError
from runtime.machine import default_threads
from runtime.request.encoding import MediaShape, ProjectorInfo
from runtime.settings.media import MediaSettings
from runtime.settings.schema import ModelSettings

_SAMPLE = MediaShape("image", 640, 480)


def load_projector(model: Path, settings: ModelSettings) -> tuple[Projector, ProjectorInfo]:
    media, engine = settings.media, settings.engine
    device = projector_device(settings)
    threads = media.mmproj_threads or engine.threads_batch or engine.threads or default_threads()
    with ThreadPoolExecutor(1) as beside:
        identity = beside.submit(_identity, media)
        projector = Projector(model, media, device=device, threads=threads, flash_attention=engine.flash_attn)
    if device:
        declare_holdings()
    sees = "image" in projector.modalities
    try:
        if sees and projector.tokenize(_SAMPLE, lead=".").parts != projector.tokenize(_SAMPLE).parts:
            raise ProjectorError("it pads a picture by its place in the prompt, which is not supported")
        return projector, ProjectorInfo(
            identity=identity.result(),
            modalities=projector.modalities,
            sample_rate=projector.sample_rate,
            device=device.name if device else None,
            threads=threads,
            numbered=sees and _is_numbered(projector),
        )
    except ProjectorError as error:
        raise StartupError(f"cannot use the projector {media.mmproj} for {model.name}: {error}") from None


def _identity(media: MediaSettings) -> bytes:
    """By content, so that a saved slot's pictures are found again after the file has been copied or moved."""
    with open(media.mmproj or "", "rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(msgspec.json.encode([media.image_min_tokens, media.image_max_tokens]))
    return digest.digest()


def _is_numbered(projector: Projector) -> bool:
    first, second = (projector.tokenize(_SAMPLE, number=number) for number in (0, 1))
    places = [[projector.coordinates(chunk) for chunk in file.chunks] for file in (first, second)]
    return first.parts != second.parts or places[0] != places[1]
