"""What an Ollama model has beside its weights, as settings. Whatever the operator has set comes first."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from runtime.errors import RequestError, StartupError
from runtime.models.header import read_header
from runtime.models.ollama.formats import PromptFormat, choose_format
from runtime.models.ollama.manifests import Layers
from runtime.models.ollama.options import read_options
from runtime.models.ollama.repairs import repairs
from runtime.request.reading import read_params
from runtime.request.spellings import ALIASES
from runtime.settings.adapters import ScaledFile
from runtime.settings.modelfile import ExampleMessage, ModelfileSettings
from runtime.settings.schema import ModelSettings
from runtime.settings.values import read_text

_T = TypeVar("_T")
_KNOWN_LAYERS = {
    "model",
    "projector",
    "adapter",
    "params",
    "system",
    "template",
    "messages",
    "license",
    "manifest",
    "config",
}
_RANK_POOLING = 4


class _Config(Struct):
    renderer: str = ""


class Modelfile:
    """`unused` says what cannot be used. Raises StartupError or OSError if the model cannot be offered at all."""

    def __init__(self, name: str, layers: Layers) -> None:
        weights = layers.get("model", [])
        if len(weights) != 1:
            raise StartupError(
                "it is split over several blobs" if weights else "it is a cloud or MLX model, not a GGUF"
            )
        self.path = weights[0]
        self.unused = [f"its {kind} layer" for kind in sorted(layers.keys() - _KNOWN_LAYERS)]
        header = read_header(self.path)
        self._pooling = header.setting("pooling_type")
        self._projector = self._loadable(layers.get("projector", []))
        adapters = enumerate(layers.get("adapter", []), 1)
        self._adapters = tuple(ScaledFile(str(path), name=f"{name}+adapter{number}") for number, path in adapters)
        self._system = _text(layers, "system") or None
        self._parameters = dict(self._read_parameters(_json(layers, "params", dict[str, Any]) or {}))
        self._messages = _json(layers, "messages", tuple[ExampleMessage, ...]) or ()
        self._repairs = repairs(header)
        self._format = PromptFormat()
        if not self._pooling:
            config = _json(layers, "config", _Config) or _Config()
            own_template = str(header.metadata.get("tokenizer.chat_template", ""))
            self._format = choose_format(_text(layers, "template"), config.renderer, own_template)
        if self._format.remark:
            self.unused.append(self._format.remark)

    def complete(self, model: ModelSettings) -> ModelSettings:
        chat, media = model.chat, model.media
        engine = replace(model.engine, override_kv=self._repairs | model.engine.override_kv)
        modelfile = ModelfileSettings(messages=self._messages)
        if chat.system_prompt is None:
            chat = replace(chat, system_prompt=self._system)
        if not (chat.chat_template or chat.chat_template_file):
            tool_syntax = chat.tool_syntax or self._format.tool_syntax
            chat = replace(chat, chat_template=self._format.chat_template, tool_syntax=tool_syntax)
            modelfile = replace(modelfile, generate_template=self._format.generate_template)
        if media.mmproj_auto and not (media.mmproj or media.mmproj_url):
            media = replace(media, mmproj=self._projector)
        if self._pooling and not engine.embeds:
            ranks = self._pooling == _RANK_POOLING
            engine = replace(engine, embeddings=not ranks, reranking=ranks)
        parameters = {name: value for name, value in self._parameters.items() if name not in model.sampling_given}
        return replace(
            model,
            chat=chat,
            media=media,
            engine=engine,
            modelfile=modelfile,
            adapters=replace(model.adapters, lora=(*model.adapters.lora, *self._adapters)),
            sampling=read_params(parameters, model.sampling),
            sampling_given=model.sampling_given.union(parameters),
        )

    def _loadable(self, projectors: list[Path]) -> str | None:
        for path in projectors:
            if any(re.fullmatch(r"clip\.(\w+\.)?projector_type", key) for key in read_header(path).metadata):
                return str(path)
            self.unused.append("its projector, which only Ollama can load, so it takes only text")
        return None

    def _read_parameters(self, given: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        for name, value in given.items():
            try:
                options = read_options({name: value})
            except RequestError as error:
                self.unused.append(f"its {name} ({error.message})")
                continue
            if options.ignored:
                self.unused.append(f"its {name}, which {options.ignored[name]}")
            if options.limited:
                self.unused.append(f"its {name} of {value}, in place of which it gets the nearest valid value")
            yield from ((ALIASES.get(key, key), each) for key, each in options.parameters.items())


def _json(layers: Layers, kind: str, shape: type[_T]) -> _T | None:
    try:
        value = msgspec.json.decode(_text(layers, kind) or "null")
        return None if value is None else msgspec.convert(value, shape)
    except (msgspec.DecodeError, RecursionError) as error:
        raise StartupError(f"its {kind} layer is damaged: {error}") from None


def _text(layers: Layers, kind: str) -> str:
    return read_text(str(layers[kind][-1])) if kind in layers else ""
