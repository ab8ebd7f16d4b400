"""Naming the model and the settings that a saved state belongs to."""

import re
from pathlib import Path

import msgspec
import xxhash

from runtime.cache.files import Provenance
from runtime.llama import native
from runtime.llama.context import Context
from runtime.llama.gguf_file import parts
from runtime.settings.engine import EngineSettings

_SAMPLES = 512
_SAMPLE_BYTES = 4096
_SHAPING = re.compile(r"rope_.*|yarn_.*|cache_type_.|flash_attn|kv_unified|swa_full")


def provenance_of(model: Path, settings: EngineSettings, context: Context, control_vector: str = "") -> Provenance:
    shaping = {name: value for name, value in msgspec.structs.asdict(settings).items() if _SHAPING.fullmatch(name)}
    if control_vector:
        shaping["control_vector"] = control_vector
    if settings.override_kv:
        shaping["override_kv"] = settings.override_kv
    streams = context.n_cells // context.n_cells_per_sequence
    # LongRoPE models turn their keys differently once the context is longer than the one they were first trained on.
    original = context.model.vocabulary.metadata(f"{context.model.architecture}.rope.scaling.original_context_length")
    stretched = context.n_cells_per_sequence > int(original or 0)
    layout = msgspec.json.encode([native.version(), streams, stretched, shaping], order="sorted")
    return Provenance(fingerprint(model), xxhash.xxh3_64_hexdigest(layout))


def fingerprint(model: Path) -> str:
    """A hash of pieces spread evenly over the weights: reading them all would take minutes on a large model.

    Saved slots carry this value, so it must not change between releases.
    """
    digest = xxhash.xxh3_128()
    for part in parts(model):
        size = part.stat().st_size
        digest.update(str(size).encode())
        with part.open("rb", buffering=0) as file:
            for offset in range(0, size, max(size // _SAMPLES, _SAMPLE_BYTES)):
                file.seek(offset)
                digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()
