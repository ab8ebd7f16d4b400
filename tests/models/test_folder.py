"""Which files count as models, and what a folder's models are called."""

import os

import pytest
from structlog.testing import capture_logs

from runtime.models.cached import cached_models
from runtime.models.folder import scan
from runtime.models.projectors import resolve_projector
from runtime.models.resolve import resolve_model
from runtime.settings.schema import SourceSettings
from tests.adapters.files import write_flip, write_gguf, write_lower_case
from tests.settings.support import loaded

MODEL = "x-Q5_K_M.gguf"
# Each would be chosen before the model, for its quant or for its place in the alphabet.
COMPANIONS = """
    imatrix.gguf imatrix_unsloth.gguf imatrix-x-Q8_0.gguf X-imatrix.gguf X-Q8_0.imatrix.gguf X-BF16-Imatrix.gguf
    mtp-x.gguf MTP-x-Q8_0.gguf x-mtp-Q8_0.gguf eagle3-x.gguf dflash-x.gguf dspark-x.gguf
    mmproj-Q8_0.gguf X-MMPROJ-Q8_0.gguf ._x-Q5_K_M.gguf
"""


def fill(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"GGUF")


def offered(folder):
    return {found.name: str(found.path.relative_to(folder)) for found in scan(folder)}


def test_a_folder_the_hub_and_its_cache_pass_over_the_same_files(hub, resolve, tmp_path):
    names = [MODEL, *COMPANIONS.split()]
    fill(chat := tmp_path / "models/chat", names)
    assert offered(chat.parent) == {"chat": f"chat/{MODEL}"}
    assert offered(chat) == {"x-Q5_K_M": MODEL}
    assert resolve_model(SourceSettings(model=str(chat)), tmp_path) == chat / MODEL

    hub.files = {name: b"GGUF" + name.encode() for name in names}
    hub.download_as_llama_server(tmp_path / "hf/hub", *names)
    assert cached_models() == {"acme/tiny:Q5_K_M": ("acme/tiny", MODEL)}
    assert resolve().name == MODEL


def test_a_file_that_says_it_is_no_model_is_passed_over_whatever_its_name(hub, echo_model, tmp_path):
    fill(chat := tmp_path / "models/chat", ["mmproj-F16.gguf"])
    (chat / MODEL).symlink_to(echo_model)
    write_flip(chat / "pirate-Q8_0.gguf")
    write_flip(chat.parent / "pirate.gguf")
    write_lower_case(chat / "happy.gguf")
    write_gguf(chat / "calibration.gguf", "llama", {}, general__type="imatrix")
    write_gguf(chat / "speculator.gguf", "eagle3", {})
    assert offered(chat.parent) == {"chat": f"chat/{MODEL}"}
    assert resolve_model(SourceSettings(model=str(chat)), tmp_path) == chat / MODEL
    settings = loaded(f"-m {chat}").settings
    assert resolve_projector(settings.model, chat / MODEL, settings) == chat / "mmproj-F16.gguf"

    hub.files = {file.name: file.read_bytes() for file in chat.iterdir()}
    hub.download_as_llama_server(tmp_path / "hf/hub", *hub.files)
    assert list(cached_models()) == ["acme/tiny:Q5_K_M"]


@pytest.mark.parametrize(
    "name", ["m-IQ4_XS-imatrix.gguf", "m-imatrix-Q4_K_M.gguf", "m-mtp-q4_0.gguf", "smtp-helper.gguf", "M.GGUF"]
)
def test_a_model_whose_name_only_resembles_a_companions_is_a_model(hub, tmp_path, name):
    fill(models := tmp_path / "models", [name, MODEL])
    assert set(offered(models).values()) == {name, MODEL}
    hub.files = {name: b"GGUF"}
    hub.download_as_llama_server(tmp_path / "hf/hub", name)
    assert [cached.file for cached in cached_models().values()] == [name]


def test_models_in_deeper_folders_are_named_by_their_paths(tmp_path):
    expected = {
        "acme/one-GGUF": "acme/one-GGUF/one-Q4_K_M.gguf",
        "acme/two/two-Q4_0": "acme/two/two-Q4_0.gguf",
        "acme/two/two-Q8_0": "acme/two/two-Q8_0.gguf",
        "acme/big/F16": "acme/big/F16/big-00001-of-00002.gguf",
        "chat": "chat/new.gguf",
        "chat/old": "chat/old/old.gguf",
    }
    others = """
        acme/big/F16/big-00002-of-00002.gguf acme/.trash/a.gguf a/b/c/d/too-deep.gguf half/h-00002-of-00002.gguf
        acme/tuned/config.json acme/tuned/model.safetensors acme/tuned/step-5/config.json
        acme/tuned/step-5/model.safetensors lora/adapter_model.safetensors
    """
    fill(tmp_path, [*expected.values(), *others.split()])
    (tmp_path / "acme/up").symlink_to(tmp_path)
    (tmp_path / "acme/loop").symlink_to("loop")
    (tmp_path / "latest").symlink_to("acme/one-GGUF")
    assert offered(tmp_path) == expected | {"acme/tuned": "acme/tuned", "latest": "latest/one-Q4_K_M.gguf"}


def test_a_subfolder_that_may_not_be_read_hides_no_other_and_is_warned_of_once(tmp_path, monkeypatch):
    fill(tmp_path, ["acme/private/a.gguf", "acme/public/b.gguf"])
    scandir = os.scandir

    def forbidding(path):
        # A folder's mode would not stop root, who runs the tests in a container.
        if str(path).endswith("private"):
            raise PermissionError
        return scandir(path)

    monkeypatch.setattr(os, "scandir", forbidding)
    with capture_logs() as logs:
        assert offered(tmp_path) == offered(tmp_path) == {"acme/public": "acme/public/b.gguf"}
    assert [line["folder"] for line in logs] == [str(tmp_path / "acme/private")]
