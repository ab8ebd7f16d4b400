"""Settings for a server of several models: where they come from, and when each is loaded."""

from typing import Annotated

from msgspec import Struct

from runtime.settings.flag import Flag
from runtime.settings.values import MEBIBYTES, NAME, PATH, listed, seconds, whole


class RouterSettings(Struct, frozen=True, kw_only=True):
    models_dir: Annotated[str | None, Flag("Offer every model in this folder.", PATH, env="MODELS_DIR")] = None
    models_preset: Annotated[
        str | None, Flag("Offer the models in this INI file of llama-server's.", PATH, env="MODELS_PRESET")
    ] = None
    models_cache: Annotated[
        bool,
        Flag(
            "Offer every GGUF in the Hugging Face cache. "
            "Unset, it is on if a flag of this section is given and nothing names a model."
        ),
    ] = False
    models_max: Annotated[int, Flag("Most models loaded at once. 0 is no limit.", whole(0), env="MODELS_MAX")] = 4
    models_memory_margin: Annotated[
        int | None,
        Flag(
            "Unload other models until the wanted one fits with this much left free, on each device and in RAM. "
            "0 unloads none for memory. Unset, as for --fit-target.",
            whole(0, units=MEBIBYTES, placeholder="MIB"),
            env="MODELS_MEMORY_MARGIN",
        ),
    ] = None
    models_autoload: Annotated[
        bool, Flag("Load a model when a request names it. Off, an admin must load it.", env="MODELS_AUTOLOAD")
    ] = True
    models_download: Annotated[
        tuple[str, ...],
        Flag(
            "The repositories that admins may download, such as ggml-org/*. "
            "Unset, any on a server that has API keys and is not --offline, and otherwise none.",
            listed(NAME),
            repeats=True,
        ),
    ] = ()


class LoadingSettings(Struct, frozen=True, kw_only=True):
    """When a model is loaded and unloaded. Each model has its own."""

    sleep_idle_seconds: Annotated[float, Flag("Unload a model that is idle this long. -1 is never.", seconds(-1))] = -1
    load_on_startup: Annotated[bool, Flag("Among several models, load this one at the start.")] = False
    pinned: Annotated[bool, Flag("Never unload this model for being idle, or to make way for another.")] = False
    dedup_cache_models: Annotated[bool, Flag("Do not list this model again under its name in the cache.")] = False
