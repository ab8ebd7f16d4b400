"""BERT encoders: sentence-transformers embedding models and cross-encoders."""

from dataclasses import replace

import gguf
import numpy as np
from gguf import GGUFWriter, PoolingType
from msgspec import Struct, field

from runtime.models.convert.checkpoint import SafetensorsModel, Tensor
from runtime.models.convert.tokenizer import Tokenizer
from runtime.models.convert.transformer import Config, Count, with_gguf_names, write_dimensions
from runtime.models.segments import OFFSET_KEY

_POOLING = {
    "mean": PoolingType.MEAN,
    "mean_tokens": PoolingType.MEAN,
    "cls": PoolingType.CLS,
    "cls_token": PoolingType.CLS,
    "lasttoken": PoolingType.LAST,
}
# The spellings that the gguf package's name map knows.
_RESPELLINGS = {
    ".gamma": ".weight",
    ".beta": ".bias",
    "classifier.": "classifier.out_proj.",
    "pooler.dense.": "classifier.dense.",
}
_WORDS, _POSITIONS, _SEGMENTS = "token_embd.weight", "position_embd.weight", "token_types.weight"


class BertConfig(Config, kw_only=True):
    architectures: tuple[str, ...] = ()
    hidden_act: str = "gelu"
    layer_norm_eps: float = 1e-12
    position_embedding_type: str = "absolute"
    type_vocab_size: Count = 2
    id2label: dict[int, str] = field(default_factory=dict)


class Module(Struct):
    type: str
    path: str


class Bert:
    arch = "bert"

    def __init__(self, checkpoint: SafetensorsModel) -> None:
        self._checkpoint = checkpoint
        self._config = config = checkpoint.read("config.json", BertConfig)
        self._ranks = "BertForSequenceClassification" in config.architectures
        self._two_segments = self._ranks and config.type_vocab_size > 1
        if not config.hidden_act.startswith("gelu"):
            raise checkpoint.unsupported(f"the activation {config.hidden_act}")
        if config.position_embedding_type != "absolute":
            raise checkpoint.unsupported(f"{config.position_embedding_type} position embedding")
        if self._ranks and len(config.id2label) != 1:
            raise checkpoint.unsupported("a classifier with several labels")

    def describe(self, writer: GGUFWriter) -> None:
        write_dimensions(writer, self._config)
        writer.add_layer_norm_eps(self._config.layer_norm_eps)
        writer.add_causal_attention(False)
        writer.add_token_type_count(self._config.type_vocab_size)
        writer.add_pooling_type(PoolingType.RANK if self._ranks else self._pooling())
        if self._ranks:
            writer.add_classifier_output_labels(list(self._config.id2label.values()))
        tokenizer = Tokenizer(self._checkpoint, self._config.vocab_size)
        if self._two_segments:
            writer.add_uint32(OFFSET_KEY, self._config.vocab_size)
            tokenizer.pad_to(2 * self._config.vocab_size)
        tokenizer.write(writer)

    def tensors(self) -> list[Tensor]:
        # A classifier reads the pooler's output; an embedding is taken before it.
        unused = ("position_ids", "cls.predictions", "cls.seq_relationship", *([] if self._ranks else ["pooler."]))
        stored = [replace(tensor, name=_respelled(tensor.name)) for tensor in self._checkpoint.tensors(skip=unused)]
        named = with_gguf_names(self._checkpoint, stored, gguf.MODEL_ARCH.BERT, self._config.num_hidden_layers)
        tensors = {tensor.name: tensor for tensor in named}
        if missing := {_WORDS, _POSITIONS, _SEGMENTS} - tensors.keys():
            raise self._checkpoint.refusal(f"it has no tensor for {min(missing)}")
        # libllama adds these to activations as they are.
        tensors |= {name: tensors[name].widened() for name in (_POSITIONS, _SEGMENTS)}
        if self._two_segments:
            words, segments = tensors[_WORDS].floats(), tensors[_SEGMENTS].floats()
            tensors[_WORDS] = Tensor.of(_WORDS, np.concatenate([words, words + (segments[1] - segments[0])]))
        return list(tensors.values())

    def _pooling(self) -> PoolingType:
        """What sentence-transformers would do with this folder: without a pooling module, it takes the mean."""
        checkpoint, pooling = self._checkpoint, PoolingType.MEAN
        for module in checkpoint.read("modules.json", list[Module]) if checkpoint.has("modules.json") else []:
            kind = module.type.rpartition(".")[2]
            if kind == "Pooling":
                pooling = self._pooling_in(f"{module.path}/config.json")
            elif kind not in ("Transformer", "Normalize"):
                raise checkpoint.unsupported(f"the sentence-transformers module {kind}")
        return pooling

    def _pooling_in(self, file: str) -> PoolingType:
        settings = self._checkpoint.read(file, dict[str, object])
        flags = [key.removeprefix("pooling_mode_") for key in settings if "pooling_mode_" in key and settings[key]]
        mode = str(settings.get("pooling_mode") or " and ".join(flags))
        if mode not in _POOLING:
            raise self._checkpoint.unsupported(f"pooling by {mode}")
        return _POOLING[mode]


def _respelled(name: str) -> str:
    for old, new in _RESPELLINGS.items():
        name = name.replace(old, new)
    return name.removeprefix("bert.")
