"""Which of a repository's or a folder's files make up the model. The rules are llama-server's."""

import re
from collections.abc import Collection
from pathlib import PurePosixPath

from runtime.errors import StartupError

PREFERRED_QUANTS = ("Q4_K_M", "Q8_0")
# Every file but the weights that a conversion may read.
DESCRIPTIONS = (
    *("config.json", "generation_config.json", "model.safetensors.index.json", "tokenizer.json"),
    *("tokenizer_config.json", "chat_template.json", "chat_template.jinja", "additional_chat_templates/*.jinja"),
    *("modules.json", "*_Pooling/config.json"),
)

_PART = re.compile(r"(?P<stem>.+)-\d{5}-of-(?P<count>\d{5})\.gguf")
# Projectors, importance matrices and draft heads are GGUF files too, but cannot be served alone.
_COMPANIONS = ("mmproj", "imatrix", "mtp-", "eagle3-", "dflash-", "dspark-")
_QUANT = re.compile(r"(?<![a-z0-9])(?:ud-)?(?:[it]?q|b?f|(?:mx)?fp)(?P<bits>\d+)(?:_[a-z0-9]+)*(?=\.gguf|-\d{5}-of-)")


def parts(name: str) -> list[str]:
    """Every part of the GGUF that `name` is one of, first to last."""
    if not (split := _PART.fullmatch(name)) or not (count := int(split["count"])):
        return [name]
    return [f"{split['stem']}-{index:05}-of-{count:05}.gguf" for index in range(1, count + 1)]


def models_among(files: Collection[str]) -> list[str]:
    """The first part of each GGUF model."""
    ggufs = (name for name in files if name.endswith(".gguf"))
    return sorted({parts(name)[0] for name in ggufs if not any(w in name.rpartition("/")[2] for w in _COMPANIONS)})


def choose_gguf(files: Collection[str], quant: str | None) -> str | None:
    models = models_among(files)
    for wanted in [quant] if quant else PREFERRED_QUANTS:
        # Only a whole word counts, or F16 would find BF16.
        pattern = re.compile(rf"(^|[-./]){re.escape(wanted)}[-.]", re.IGNORECASE)
        if found := next(filter(pattern.search, models), None):
            return found
    return models[0] if models and not quant else None


def choose_projector(files: Collection[str], model: str, *, named_alike: bool = False) -> str | None:
    """The projector in the model's folder or the nearest above it, with the number of bits closest to the model's.

    One that is named like the model comes first, and with `named_alike` no other is taken.
    """
    folders = PurePosixPath(model).parents

    def distance(name: str) -> tuple[int, bool, int, str]:
        depth = folders.index(PurePosixPath(name).parent)
        return depth, base_name(name) != base_name(model), abs(_bits(name) - _bits(model)), name

    projectors = (name for name in files if name.endswith(".gguf") and "mmproj" in PurePosixPath(name).name.lower())
    near = (name for name in projectors if PurePosixPath(name).parent in folders)
    return min((n for n in near if not named_alike or base_name(n) == base_name(model)), key=distance, default=None)


def base_name(file: str) -> str:
    """What the names of a model's quants, parts and projectors have in common."""
    return re.sub(r"mmproj|\d{5}-of-\d{5}|\.gguf|[\W_]", "", _QUANT.sub("", PurePosixPath(file).name.lower()))


def _bits(file: str) -> int:
    return int(quant["bits"]) if (quant := _QUANT.search(file.lower())) else 0


def is_checkpoint(files: Collection[str]) -> bool:
    """Whether the files are a safetensors model as transformers saves it."""
    return "config.json" in files and ("model.safetensors" in files or "model.safetensors.index.json" in files)


def nothing_to_load(place: str, files: Collection[str], wanted: str | None) -> StartupError:
    if models := models_among(files):
        return StartupError(f"{place} has no GGUF for {wanted}; it has {', '.join(models)}")
    return StartupError(f"{place} has neither a GGUF file nor safetensors weights with a config.json")
