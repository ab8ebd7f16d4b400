"""Which kind of drafter a file is, whether it fits a model, and the context that it needs."""

from enum import Enum
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from runtime.errors import StartupError
from runtime.llama.context_params import ContextShape
from runtime.llama.gguf_file import architecture_of, has_tensor, tensor_names
from runtime.llama.heads import why_no_head
from runtime.llama.model import Model
from runtime.llama.native import lib
from runtime.llama.sizing import most_guesses
from runtime.settings.engine import EngineSettings, SpecType

# Tokens that a drafter takes in one call. It bounds the pause in which a draft model catches up with a prompt.
_BATCH = 256
# Cells for each slot's guesses, beside those that mirror the model's. No drafter's block may be longer.
GUESS_CELLS = 64
# So many rows of logits cost a drafter less than a second call for those of its new cells that need none.
CHEAP_ROWS = 8
_POSITION_SETTINGS = ("rope_", "yarn_")

# libllama aborts when it is asked for the input of a layer of any other architecture.
WITH_LAYER_INPUTS = {
    "bailingmoe3", "clover_moe", "deepseek4", "deepseek41", "flint", "gemma4", "gpt-oss", "granite", "granite_swa",
    "granitehybrid", "granitemoe", "graniteswitch", "hunyuan-dense", "hunyuan_vl", "k2-horizon", "lfm2", "lfm2moe",
    "lfm3", "llama", "maion-coder", "mimo2", "minicpm", "minimax-01", "minimax-m2", "minimax-m3", "mistral-large4",
    "muse-glimmer", "muse-spark", "nanbeige", "nemotron_h", "nemotron_h_moe", "qwen3", "qwen35", "qwen35moe",
    "qwen3moe", "qwen3next", "qwen3vl", "qwen4exp", "ricursive", "sensenova_u1", "zaya1",
}  # fmt: skip
# These also give the output of their last layer, as the input of one more.
_WITH_LAST_OUTPUT = {"deepseek4", "mimo2", "minimax-m3", "mistral-large4", "nemotron_h", "nemotron_h_moe"}


class DrafterKind(Enum):
    MODEL = "a draft model"
    HEAD = "a prediction head"
    ASSISTANT = "Gemma 4's prediction head"
    EAGLE = "an EAGLE-3 drafter"
    BLOCK = "a drafter of the DFlash family"


_BY_ARCHITECTURE = {"gemma4-assistant": DrafterKind.ASSISTANT, "eagle3": DrafterKind.EAGLE, "dflash": DrafterKind.BLOCK}
# The values of --spec-type that name each kind. The first is the one that is settled on.
_SPEC_TYPES: dict[DrafterKind, tuple[SpecType, ...]] = {
    DrafterKind.MODEL: ("ngram",),
    DrafterKind.HEAD: ("draft-mtp",),
    DrafterKind.ASSISTANT: ("draft-mtp",),
    DrafterKind.EAGLE: ("draft-eagle3",),
    DrafterKind.BLOCK: ("draft-dflash", "draft-dspark"),
}


class Drafter(NamedTuple):
    """Without a `path` it is the head in the model's own file."""

    kind: DrafterKind
    path: Path | None

    @property
    def spec_type(self) -> SpecType:
        return _SPEC_TYPES[self.kind][0]

    @property
    def mirrors(self) -> bool:
        """Whether it has a cell for each of the model's, made from the model's hidden states."""
        return self.kind in (DrafterKind.HEAD, DrafterKind.EAGLE, DrafterKind.BLOCK)

    def settings(self, target: EngineSettings) -> EngineSettings:
        """The settings of its weights and its context."""
        if not (own := target.for_draft()):
            return replace(target, cache_type_k=target.cache_type_k_draft, cache_type_v=target.cache_type_v_draft)
        if self.kind is DrafterKind.MODEL:
            return own
        inherited = ["kv_unified", *(name for name in target.__struct_fields__ if name.startswith(_POSITION_SETTINGS))]
        if self.kind is DrafterKind.ASSISTANT:
            inherited += ["swa_full", "cache_type_k", "cache_type_v"]
        return replace(own, spec_type=self.spec_type, **{name: getattr(target, name) for name in inherited})

    def shape(self, target: ContextShape, settings: EngineSettings) -> ContextShape:
        slots = target.sequences
        own = ContextShape(target.cells, slots, _BATCH, _BATCH, slots + target.spare, target.threads)
        if self.kind is DrafterKind.ASSISTANT:
            # It reads the model's own pool, whose window is sized by the physical batch.
            return own._replace(batch=target.ubatch, ubatch=target.ubatch, spare=target.spare, head=True)
        if self.mirrors:
            own = own._replace(
                cells=target.cells + slots * GUESS_CELLS, spare=target.spare, head=self.kind is DrafterKind.HEAD
            )
        if self.kind in (DrafterKind.HEAD, DrafterKind.EAGLE):
            own = own._replace(outputs=max(own.outputs, CHEAP_ROWS))
        if self.kind is DrafterKind.BLOCK:
            rows = max(most_guesses(settings), 2) + 1
            own = own._replace(outputs=slots * rows + target.spare, sampled_rows=rows)
        return own


def drafter_of(settings: EngineSettings) -> Drafter | None:
    """The drafter that the settings ask for. A file says what it is, and --spec-type must not say otherwise."""
    wanted = settings.spec_type
    if wanted == "none":
        return None
    if not settings.model_draft:
        return Drafter(DrafterKind.HEAD, None) if wanted == "draft-mtp" else None
    path = Path(settings.model_draft)
    # A damaged file is reported when it is loaded.
    if not (architecture := architecture_of(path)):
        return Drafter(DrafterKind.MODEL, path)
    kind = _BY_ARCHITECTURE.get(architecture) or (DrafterKind.HEAD if _is_head(path, wanted) else DrafterKind.MODEL)
    if wanted not in ("auto", "draft-simple", "ngram", *_SPEC_TYPES[kind]):
        raise StartupError(f"--spec-type {wanted}: {path.name} is {kind.value}")
    return Drafter(kind, path)


def refuse_as_model(path: Path, model: Model) -> None:
    kind = DrafterKind.HEAD if _is_head(path, "auto") else _BY_ARCHITECTURE.get(model.architecture)
    if kind:
        raise StartupError(f"{path.name} is {kind.value}, and cannot be served alone; give it to --model-draft")


def with_drafter(settings: EngineSettings, drafter: Drafter | None) -> EngineSettings:
    """Settings that ask for exactly this drafter."""
    if drafter:
        return replace(
            settings, spec_type=drafter.spec_type, model_draft=settings.model_draft if drafter.path else None
        )
    return replace(settings, spec_type="none" if settings.spec_type == "none" else "ngram", model_draft=None)


def _is_head(path: Path, wanted: SpecType) -> bool:
    """A whole model that has a head is a draft model, unless its head is asked for."""
    names = tensor_names(path)
    whole = any(name.startswith("blk.0.") for name in names)
    return any(name.endswith(".nextn.eh_proj.weight") for name in names) and (wanted == "draft-mtp" or not whole)


def target_layers(drafter: Model) -> list[int]:
    """The layers of the model whose inputs a drafter reads, in the order that it takes them."""
    layers = lib.llama_model_target_layer_ids(drafter.pointer)
    return [layers[i] for i in range(lib.llama_model_target_layer_ids_n(drafter.pointer))]


def why_unfit(drafter: Drafter, own: Model, target: Model) -> str | None:
    """Why a drafter's file cannot draft for a model. libllama would abort on most of these."""
    assert drafter.path
    kind, name = drafter.kind, drafter.path.name
    if kind is DrafterKind.MODEL:
        return None
    if own.vocabulary.size != target.vocabulary.size:
        return f"{name} has a vocabulary of {own.vocabulary.size} tokens, and the model one of {target.vocabulary.size}"
    if kind in (DrafterKind.HEAD, DrafterKind.ASSISTANT):
        made_for = "gemma4" if kind is DrafterKind.ASSISTANT else own.architecture
        if (made_for, own.n_embd) != (target.architecture, target.n_embd):
            return f"{name} is the head of another model: a {made_for} with hidden states of {own.n_embd} numbers"
        return why_no_head(drafter.path, own, asked=True) if kind is DrafterKind.HEAD else None
    if target.architecture not in WITH_LAYER_INPUTS:
        return f"{name} reads the inputs of layers, which libllama does not give for a {target.architecture} model"
    width, own_width = (lib.llama_model_n_embd(model.pointer) for model in (target, own))
    reads = int(own.setting("target_hidden_size") or 0) if kind is DrafterKind.EAGLE else own_width
    borrows = not all(has_tensor(drafter.path, tensor) for tensor in ("token_embd.weight", "output.weight"))
    if reads != width or (borrows and own_width != width):
        return f"{name} was made for another model, with hidden states of {reads} numbers instead of {width}"
    n_layers, layers = lib.llama_model_n_layer(target.pointer), target_layers(own)
    readable = range(n_layers + (kind is DrafterKind.EAGLE or target.architecture in _WITH_LAST_OUTPUT))
    if not layers or any(layer not in readable for layer in layers):
        return f"{name} was made for another model: it reads the layers {layers}, and this one has {n_layers}"
    return None


def state_bytes(drafter: Drafter, own: Model, target: Model, shape: ContextShape) -> int:
    """The memory in which the model leaves a batch's hidden states for a drafter. A dry run does not count it."""
    if not drafter.mirrors:
        return 0
    width = target.n_embd if drafter.kind is DrafterKind.HEAD else len(target_layers(own)) * target.n_embd
    return 4 * width * (shape.batch + shape.ubatch)
