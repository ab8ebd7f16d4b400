"""What an Ollama model has beside its weights, as settings. Whatever the operator has set comes first."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from runtime.errors import RequestError, StartupError
from runtime.models.header import read_header
from runtime.models.ollama.manifests import Layers
from runtime.models.ollama.options import LOADING, as_parameters
from runtime.request.params import SamplingParams
from runtime.request.reading import read_params
from runtime.request.spellings import ALIASES
from runtime.settings.adapters import ScaledFile
from runtime.settings.schema import ModelSettings

ONLY_PROMPT = re.compile(r"\s*\{\{-?\s*\.Prompt\s*-?\}\}\s*")
_KNOWN_LAYERS = {"model", "projector", "adapter", "params", "system", "template", "license", "manifest"}
# For a GGUF with no template: the first of libllama's whose marker the Go template has.
_TEMPLATES = {
    "<|im_start|>": "chatml",
    "<|start_header_id|>": "llama3",
    "<start_of_turn>": "gemma",
    "<|START_OF_TURN_TOKEN|>": "command-r",
    "<|start_of_role|>": "granite",
    "<｜Assistant｜>": "deepseek3",
    "<<SYS>>": "llama2-sys",
    "[INST]": "mistral-v3",
    "<|end|>": "phi3",
    "<|assistant|>": "zephyr",
    "GPT4 Correct": "openchat",
    "ASSISTANT:": "vicuna",
}
_PLAIN_TEXT = "{% for message in messages %}{{ message.content }}{% endfor %}"
_RANK_POOLING = 4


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
        self._parameters = dict(self._read_parameters(_text(layers, "params") or "{}"))
        self._template: str | None = None
        if (source := _text(layers, "template")) and not self._pooling:
            self._choose_template(source, has_own="tokenizer.chat_template" in header.metadata)

    def complete(self, model: ModelSettings) -> ModelSettings:
        chat, media, engine = model.chat, model.media, model.engine
        if chat.system_prompt is None:
            chat = replace(chat, system_prompt=self._system)
        if not (chat.chat_template or chat.chat_template_file):
            chat = replace(chat, chat_template=self._template)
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

    def _read_parameters(self, text: str) -> Iterator[tuple[str, Any]]:
        try:
            options = msgspec.json.decode(text, type=dict[str, Any] | None) or {}
        except (msgspec.DecodeError, RecursionError) as error:
            raise StartupError(f"its parameters are damaged: {error}") from None
        for name, value in options.items():
            if name in LOADING:
                self.unused.append(f"its {name}, which {LOADING[name]} sets here")
            try:
                parameters = as_parameters({name: value})
                read_params(parameters, SamplingParams())
            except RequestError as error:
                self.unused.append(f"its {name} ({error.message})")
            else:
                yield from ((ALIASES.get(key, key), each) for key, each in parameters.items())

    def _choose_template(self, source: str, *, has_own: bool) -> None:
        if has_own:
            instead = "the GGUF's own"
        elif ONLY_PROMPT.fullmatch(source):
            self._template = _PLAIN_TEXT
            return
        else:
            self._template = next((name for marker, name in _TEMPLATES.items() if marker in source), None)
            instead = f"the built-in {self._template}" if self._template else "ChatML, or --chat-template-file"
        self.unused.append(f"its Go template, in place of which chats use {instead}")


def _text(layers: Layers, kind: str) -> str:
    return layers[kind][-1].read_text(encoding="utf-8-sig", errors="replace") if kind in layers else ""
