"""The files that a model is loaded from, and whether a reply that began on some can go on with others."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from runtime.errors import ModelChanged, StartupError
from runtime.models.offers import weights_of
from runtime.models.projectors import resolve_projector
from runtime.models.resolve import resolve_model, with_draft
from runtime.models.stamp import Stamp, check_stamp, stamp_of
from runtime.request.job import Job
from runtime.settings.schema import ModelSettings, Settings
from runtime.status import EngineInfo


@dataclass(frozen=True)
class ModelFiles:
    """`settings` name the drafter and the projector that were found. `stamp` is of the weights and the adapters.

    `weights` is what the model's offer says once the files are on disk.
    """

    path: Path
    settings: ModelSettings
    weights: str
    stamp: Stamp
    projector_stamp: Stamp
    drafter_stamp: Stamp

    @property
    def projector(self) -> str | None:
        return self.settings.media.mmproj

    @property
    def projector_bytes(self) -> int:
        return sum(size for _, _, size, _ in self.projector_stamp)

    def without_projector(self) -> ModelSettings:
        return replace(self.settings, media=replace(self.settings.media, mmproj=None))

    def have_changed(self) -> bool:
        """Whether a file was replaced. One that was only removed stays in use. This blocks."""
        with contextlib.suppress(StartupError):
            try:
                check_stamp(self.stamp + self.projector_stamp + self.drafter_stamp)
            except ModelChanged:
                return True
        return False


def find_files(model: ModelSettings, server: Settings) -> ModelFiles:
    """Download or convert what is missing. This blocks, and raises StartupError."""
    cache_dir = Path(server.cache_dir)
    path = resolve_model(model.source, cache_dir)
    projector = resolve_projector(model, path, server)
    stamp = stamp_of(str(path))
    for file in model.adapters.files:
        stamp += stamp_of(file)
    media = replace(model.media, mmproj=str(projector) if projector else None)
    settings = replace(with_draft(model, cache_dir), media=media)
    return ModelFiles(
        path=path,
        settings=settings,
        weights=weights_of(model.source, cache_dir),
        stamp=stamp,
        projector_stamp=stamp_of(str(projector)) if projector else (),
        drafter_stamp=_drafter_stamp(settings.engine.model_draft),
    )


def _drafter_stamp(path: str | None) -> Stamp:
    """Return the stamp of the drafter's file. A file that cannot be read is left for the engine to report."""
    with contextlib.suppress(StartupError):
        return stamp_of(path) if path else ()
    return ()


def same_weights(before: ModelFiles, after: ModelFiles) -> bool:
    """Whether both have the same weights and adapters, so that a reply can move from one to the other."""

    def meaning(files: ModelFiles) -> object:
        engine, adapters = files.settings.engine, files.settings.adapters
        return (
            [facts for _name, *facts in files.stamp],
            [vector.scale for vector in adapters.control_vector],
            adapters.control_vector_layer_range,
            engine.override_kv,
            (engine.embeddings, engine.reranking, engine.pooling),
        )

    return meaning(before) == meaning(after)


def fits_engine(job: Job, generated: int, engine: EngineInfo, *, context_shift: bool) -> bool:
    """Whether a job that was prepared for another engine, and has generated so many tokens, can go on in this one."""
    if job.embed:
        return len(job.tokens) <= min(engine.n_ctx, engine.n_ubatch)
    if any(chunk.cells > engine.n_ubatch for chunk in job.media if not chunk.causal):
        return False
    return len(job.tokens) + (0 if context_shift else len(job.replay) + generated) < engine.n_ctx
