"""The adapters of a server's models: the names that clients ask for them by, and the scales that apply otherwise."""

import dataclasses
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from actors.front.models.loaded import LoadedModel
from runtime.errors import Fault, RequestError, StartupError
from runtime.request.job import AdapterSet
from runtime.request.params import AdapterScale
from runtime.settings.schema import ModelSettings


class NamedAdapter(NamedTuple):
    model: str
    id: int


class AdapterCatalog:
    """It outlives the engines, so the `defaults` that an operator sets last through a crash or an unloading."""

    def __init__(self, models: Mapping[str, ModelSettings]) -> None:
        self.files = {name: model.adapters.lora for name, model in models.items()}
        self.names = _names(models)
        self.defaults: dict[str, AdapterSet] = {
            name: tuple((id, file.scale) for id, file in enumerate(self.files[name]) if file.scale)
            for name, model in models.items()
            if not model.adapters.lora_init_without_apply
        }
        self._models = models

    def keep_defaults(self, earlier: "AdapterCatalog") -> None:
        """Take over the scales that an admin has set, for the models whose adapters are configured as before."""
        for name, scales in earlier.defaults.items():
            if name in self._models and self._models[name].adapters == earlier._models[name].adapters:
                self.defaults[name] = scales

    def model_of(self, asked: str | None) -> str | None:
        """An adapter's model, or else `asked` itself.

        A server of one model takes any name. Once its operator has named an adapter, that would pass off the base
        model as an adapter whose name was misspelt.
        """
        if asked in self.names:
            return self.names[asked].model
        if len(self._models) != 1:
            return asked
        [(name, model)] = self._models.items()
        strict = any(file.name for file in model.adapters.lora)
        if strict and asked and asked not in (name, *model.source.alias):
            message = f"model '{asked}' not found; this server has: {', '.join([name, *self.names])}"
            raise RequestError(message, param="model", fault=Fault.NOT_FOUND)
        return asked

    def as_asked(self, loaded: LoadedModel, asked: str | None) -> LoadedModel:
        """The model under the name that a request gave it, with the adapters that this stands for as its defaults."""
        if not (files := self.files.get(loaded.name)):
            return loaded
        chosen = self.defaults.get(loaded.name, ())
        if asked in self.names:
            id = self.names[asked].id
            chosen = ((id, files[id].scale or 1.0),)
            loaded = dataclasses.replace(loaded, name=asked, adapter=id, adapter_of=loaded.name)
        scales = tuple(AdapterScale(*entry) for entry in chosen)
        return dataclasses.replace(loaded, defaults=replace(loaded.defaults, lora=scales))


def _names(models: Mapping[str, ModelSettings]) -> dict[str, NamedAdapter]:
    """Each adapter takes the first of NAME, MODEL:NAME and MODEL:ID that could mean nothing else."""
    options = {
        NamedAdapter(model, id): (name := file.name or Path(file.path).stem, f"{model}:{name}", f"{model}:{id}")
        for model, settings in models.items()
        for id, file in enumerate(settings.adapters.lora)
    }
    uses = Counter(name for names in options.values() for name in set(names))
    uses.update(name for model, settings in models.items() for name in {model, *settings.source.alias})
    found = {}
    for adapter, names in options.items():
        free = [name for name in names if uses[name] == 1]
        given = models[adapter.model].adapters.lora[adapter.id].name
        if not free or (given and free[0] not in names[:2]):
            raise StartupError(f"--lora: the name {names[0]} is used twice; give another, as in NAME=FILE")
        found[free[0]] = adapter
    return found
