"""What it takes to put each setting in force while the server runs, and what a reload has changed."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import asdict, replace

from runtime.settings.adapters import ScaledFile
from runtime.settings.schema import Limits, ModelSettings, Settings, SourceSettings
from runtime.settings.table import BY_NAME

S = TypeVar("S", bound=Struct)

# Of the server's settings, a reload replaces these. Any other keeps the value that the server started with.
_RELOADED = ("keys", "key_defaults", "model", "models", "router", "supervision")
_RELOADED_HTTP = (
    "api_key",
    "allowed_hosts",
    "cors_origins",
    "cors_methods",
    "cors_headers",
    "cors_credentials",
    "sse_ping_interval",
    "slots",
    "ui",
)
# A model's processes are given these limits when they start.
_WORKER_LIMITS = ("max_grammar_size", "max_template_output", "max_work_memory", "template_timeout", "grammar_timeout")
# Only the front reads these, for each request, so they belong to a name although their sections do not.
_ENGINE_OF_A_NAME = ("embd_normalize", "slot_save_path", "models_at_once")
_MEDIA_OF_A_NAME = (
    "max_media",
    "max_pdf_pages",
    "media_path",
    "media_urls",
    "media_allow_private_urls",
    "max_fetched_size",
    "fetch_timeout",
)
# No flag sets these, and they follow from other settings.
_DERIVED = ("server_dir", "sampling_given", "models_at_once")
_LONGEST_SHOWN = 60


class Change(NamedTuple):
    setting: str
    before: Any
    after: Any

    @property
    def flag(self) -> str:
        return self.setting.replace("_", "-")

    def __str__(self) -> str:
        """Fit for the log: a secret or a long value is left out."""
        before, after = _shown(self.before), _shown(self.after)
        is_secret = self.setting in BY_NAME and BY_NAME[self.setting].flag.secret
        if is_secret or max(len(before), len(after)) > _LONGEST_SHOWN:
            return self.flag
        return f"{self.flag} {before} -> {after}"


def after_reload(running: Settings, fresh: Settings) -> Settings:
    """Return the settings that a server runs with once it has read `fresh`."""
    return replace(
        _copied(running, fresh, _RELOADED),
        http=_copied(running.http, fresh.http, _RELOADED_HTTP),
        responses=replace(running.responses, cache_unstored=fresh.responses.cache_unstored),
        # It is an option of the listening socket.
        limits=replace(fresh.limits, reader_timeout=running.limits.reader_timeout),
    )


def engine_part(model: ModelSettings) -> ModelSettings:
    """Return the settings that a model's processes depend on, apart from its file. All others belong to a name."""
    usual = ModelSettings()
    files = tuple(ScaledFile(adapter.path) for adapter in model.adapters.lora)
    return ModelSettings(
        source=SourceSettings(hf_repo_draft=model.source.hf_repo_draft),
        engine=_copied(model.engine, usual.engine, _ENGINE_OF_A_NAME),
        media=_copied(model.media, usual.media, _MEDIA_OF_A_NAME),
        adapters=replace(model.adapters, lora=files, lora_init_without_apply=False),
    )


def worker_limits(limits: Limits) -> Limits:
    """Return the limits that a model's processes depend on."""
    return _copied(Limits(), limits, _WORKER_LIMITS)


def changes(before: S, after: S) -> Iterator[Change]:
    new = asdict(after)
    for setting, old in asdict(before).items():
        if setting in _DERIVED:
            continue
        if isinstance(old, Struct) and type(new[setting]) is type(old):
            yield from changes(old, new[setting])
        elif old != new[setting]:
            yield Change(setting, old, new[setting])


def server_changes(before: Settings, after: Settings) -> list[Change]:
    """Leaves out the named keys and the models."""
    return list(changes(before, _copied(after, before, ("keys", "model", "models"))))


def key_changes(before: Settings, after: Settings) -> dict[str, list[str]]:
    """Return the names of the keys that were added, removed and changed."""
    old = {key.name: key for key in before.keys}
    new = {key.name: key for key in after.keys}
    found = {
        "added": [name for name in new if name not in old],
        "removed": [name for name in old if name not in new],
        "changed": [name for name in new if name in old and new[name] != old[name]],
    }
    return {what: names for what, names in found.items() if names}


def _copied(target: S, source: S, fields: tuple[str, ...]) -> S:
    return replace(target, **{field: getattr(source, field) for field in fields})


def _shown(value: object) -> str:
    if value is None or value == ():
        return "unset"
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)
