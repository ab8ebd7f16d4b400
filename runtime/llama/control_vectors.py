"""Reading control vectors. Each file has a direction for some layers, which is added to those layers' output."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from runtime.errors import StartupError
from runtime.llama.model import Model
from runtime.llama.native import lib
from runtime.settings.adapters import AdapterSettings

_DIRECTION = re.compile(r"direction\.([1-9]\d*)")
# libllama takes a vector for these, and leaves it out of their graphs.
_UNSTEERED = ("plamo2", "hy_v4", "metis16")


class ControlVector(NamedTuple):
    """`rows[0]` is for layer 1, since layer 0 is never steered. Outside layers `first` to `last` the rows are zero."""

    rows: NDArray[np.float32]
    first: int
    last: int


def read_control_vectors(model: Model, settings: AdapterSettings) -> ControlVector:
    """The sum of the files, each times its scale."""
    if model.architecture in _UNSTEERED:
        raise StartupError(f"--control-vector: libllama cannot steer a {model.architecture} model")
    layers, width = lib.llama_model_n_layer(model.pointer), lib.llama_model_n_embd(model.pointer)
    first, last = settings.control_vector_layer_range or (0, 0)
    first, last = max(first, 1), min(last if last > 0 else layers, layers - 1)
    rows = np.zeros((layers - 1, width), np.float32)
    for file in settings.control_vector:
        steering = [entry for entry in _directions(file.path, layers, width) if first <= entry[0] <= last]
        if not steering:
            raise StartupError(f"--control-vector {file.path} has no direction for layers {first} to {last}")
        for layer, direction in steering:
            rows[layer - 1] += file.scale * direction
    return ControlVector(rows, first, last)


def _directions(path: str, layers: int, width: int) -> Iterator[tuple[int, NDArray[np.float32]]]:
    import gguf

    try:
        tensors = gguf.GGUFReader(path).tensors
    except OSError as error:
        raise StartupError(f"--control-vector: cannot read {path}: {error.strerror}") from None
    except (ValueError, IndexError, KeyError):
        raise StartupError(f"--control-vector {path} is not a whole GGUF file") from None
    for tensor in tensors:
        named, direction = _DIRECTION.fullmatch(tensor.name), tensor.data
        if not named or direction.dtype.kind != "f" or direction.ndim != 1 or not np.isfinite(direction).all():
            problem = f"is not a control vector: its tensor {tensor.name} is not a direction for layer 1 or above"
        elif direction.size != width:
            problem = f"was made for another model: it is {direction.size} wide, and this model {width}"
        elif int(named[1]) > layers:
            problem = f"was made for another model: it steers layer {named[1]}, and this model has {layers} layers"
        else:
            yield int(named[1]), direction.astype(np.float32)
            continue
        raise StartupError(f"--control-vector {path} {problem}")
