"""Write the files in this folder with the code of a release. A later format gets files of its own beside them.

cd CHECKOUT_OF_THE_RELEASE && PYTHONPATH=. python PATH/TO/tests/released/record.py
"""

import json
import lzma
import tempfile
from pathlib import Path

import msgspec

from tests.settings.support import settings
from tests.support import echo
from tests.support.server import serving

HERE = Path(__file__).parent
ARCHITECTURES = ("llama", "lfm2")
FLAGS = ("--cache-disk", 0, "-np", 2, "-c", 8192)
PROMPT = "".join(f"{number}," for number in range(1000, 1220))
GENERATED = 8


def config_values(path):
    """The settings of the server and of each model, by name alone: how Python groups them is not public."""
    whole = msgspec.to_builtins(settings(f"--config '{path}'"), order="sorted")
    whole = json.loads(json.dumps(whole).replace(str(path.parent), "FOLDER"))
    models = whole.pop("models")
    return {"": _flat(whole)} | {name: _flat(model) for name, model in models.items()}


def _flat(group):
    values = {}
    for name, value in group.items():
        nested = isinstance(value, dict) and name not in ("chat_template_kwargs", "json_schema")
        values |= _flat(value) if nested else {name: value}
    values.pop("sampling_given", None)
    return values


def record_config():
    """Only what the file decides: a default may change, and a model is listed where it differs from the top."""
    values = config_values(HERE / "config-1.toml")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "bare.toml").write_text('models-dir = "."')
        defaults = config_values(Path(folder, "bare.toml"))[""]
    decided = {
        scope: {name: value for name, value in own.items() if value != (values[""] if scope else defaults)[name]}
        for scope, own in values.items()
    }
    (HERE / "config-1.json").write_text(json.dumps(decided, indent=1) + "\n")


def record_slot(arch):
    """The model is kept too, since a slot opens only with the weights that made it."""
    with tempfile.TemporaryDirectory() as scratch:
        model, slot = Path(scratch, f"echo-{arch}.gguf"), Path(scratch, f"slot-1-{arch}")
        echo.write(str(model), arch)
        with serving(scratch, "-m", model, "--slot-save-path", scratch, *FLAGS) as server:
            server.post("/completion", prompt=PROMPT, n_predict=GENERATED, id_slot=1)
            server.post("/slots/1?action=save", filename=slot.name)
        for file in model, slot:
            (HERE / f"{file.name}.xz").write_bytes(lzma.compress(file.read_bytes()))


if __name__ == "__main__":
    record_config()
    for arch in ARCHITECTURES:
        record_slot(arch)
