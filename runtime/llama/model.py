"""A model's weights, loaded."""

import ctypes
import os
from pathlib import Path

from runtime.errors import StartupError
from runtime.llama.devices import select_devices
from runtime.llama.native import initialise, lib, take_error
from runtime.llama.vocabulary import Vocabulary
from runtime.settings.engine import EngineSettings

_SPLIT_MODES = ("none", "layer", "row", "tensor")
# By (mmap, mlock). With both at their defaults libllama chooses by device.
_LOAD_MODES = {(True, False): -1, (False, False): 0, (False, True): 2, (True, True): 3}


class Model:
    """Lives as long as the engine process, which is the only way a model is unloaded."""

    def __init__(self, path: Path, settings: EngineSettings) -> None:
        initialise()
        devices = select_devices(settings.device)
        params = lib.llama_model_default_params()
        params.n_gpu_layers = settings.n_gpu_layers
        params.split_mode = _SPLIT_MODES.index(settings.split_mode)
        params.main_gpu = settings.main_gpu
        params.load_mode = _LOAD_MODES[settings.mmap, settings.mlock]
        if len(settings.tensor_split) > lib.llama_max_devices():
            raise StartupError(f"--tensor-split takes at most {lib.llama_max_devices()} shares")
        # libllama keeps these two pointers.
        self._shares = (ctypes.c_float * lib.llama_max_devices())(*settings.tensor_split)
        self._device_list = (ctypes.c_void_p * (len(devices) + 1))(*(device.pointer for device in devices))
        params.tensor_split = self._shares
        if settings.device is not None:
            params.devices = ctypes.addressof(self._device_list)
        self.pointer = lib.llama_model_load_from_file(os.fsencode(path), params)
        if not self.pointer:
            raise StartupError(f"cannot load {path}: {take_error()}")

        if settings.split_mode == "none":
            devices = devices[settings.main_gpu : settings.main_gpu + 1]
        self.devices = devices if settings.n_gpu_layers else []
        self.vocabulary = Vocabulary(self.pointer)
        self.architecture = self.vocabulary.metadata("general.architecture") or ""
        self.n_ctx_train: int = lib.llama_model_n_ctx_train(self.pointer)
        self.n_embd: int = lib.llama_model_n_embd_out(self.pointer)
        self.n_classes: int = lib.llama_model_n_cls_out(self.pointer)
        self.n_params: int = lib.llama_model_n_params(self.pointer)
        self.size: int = lib.llama_model_size(self.pointer)
        self.window: int = lib.llama_model_n_swa(self.pointer)
        self.recurrent: bool = lib.llama_model_is_recurrent(self.pointer)
        self.hybrid: bool = lib.llama_model_is_hybrid(self.pointer)
        if lib.llama_model_is_diffusion(self.pointer) or (
            lib.llama_model_has_encoder(self.pointer) and lib.llama_model_has_decoder(self.pointer)
        ):
            raise StartupError(f"cannot serve {path}: diffusion and encoder-decoder models are not supported")

    def description(self) -> str:
        buffer = ctypes.create_string_buffer(256)
        lib.llama_model_desc(self.pointer, buffer, len(buffer))
        return buffer.value.decode(errors="replace")
