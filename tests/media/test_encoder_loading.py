"""What a projector is found to be, and the ones that are refused."""

import subprocess
import threading

import pytest

from actors.encoder.loading import load_projector
from runtime.errors import StartupError
from runtime.llama.mtmd import ProjectorError
from runtime.request.encoding import ChunkShape, MediaShape
from runtime.settings.engine import EngineSettings
from runtime.settings.media import MediaSettings
from runtime.settings.schema import ModelSettings
from tests.support import projector
from tests.support.recital import letters, recite
from tests.support.server import ROOT, SLOTWISE
from tests.support.showing import write_pair


def load(model, path, **media):
    settings = ModelSettings(media=MediaSettings(mmproj=str(path), **media), engine=EngineSettings(threads=1))
    return load_projector(model, settings)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "mmproj.gguf"


@pytest.mark.parametrize(("sees", "hears", "takes"), [(True, False, {"image"}), (False, True, {"audio"})])
def test_a_projector_says_what_it_takes(echo_model, path, sees, hears, takes):
    projector.write(str(path), sees=sees, hears=hears)
    _, info = load(echo_model, path)
    assert (info.modalities, info.numbered) == (takes, False)


def test_a_projector_for_another_model_is_refused_with_both_widths(echo_model, path):
    projector.write(str(path), width=32)
    with pytest.raises(StartupError, match=r"mmproj.gguf for echo-llama.gguf.*n_embd = 64.*n_embd = 32"):
        load(echo_model, path)


def test_a_projector_whose_tokens_the_model_lacks_is_refused(echo_model, path):
    projector.write(str(path), "idefics3")
    with pytest.raises(StartupError, match="lacks the tokens"):
        load(echo_model, path)


def test_a_model_is_no_projector(echo_model):
    with pytest.raises(StartupError, match="cannot load the projector"):
        load(echo_model, echo_model)


def test_an_unknown_device_is_named(echo_model, path):
    with pytest.raises(StartupError, match="--mmproj-device: there is no device CUDA7"):
        load(echo_model, path, mmproj_device="CUDA7")


def test_the_identity_follows_the_content_and_the_settings_that_change_the_output(echo_model, tmp_path):
    for name, kind in (("a", "qwen2vl"), ("copy", "qwen2vl"), ("other", "phi4")):
        projector.write(str(tmp_path / name), kind)
    a, copy, other = (load(echo_model, tmp_path / name)[1].identity for name in ("a", "copy", "other"))
    smaller, info = load(echo_model, tmp_path / "a", image_max_tokens=16)
    assert a == copy
    assert len({a, other, info.identity}) == 3
    assert ChunkShape(16, 16, True) in smaller.tokenize(MediaShape("image", 800, 800)).parts


def test_earlier_pictures_are_left_out_of_a_numbered_one(echo_model, path):
    projector.write(str(path), "qwen2vl")
    loaded, _ = load(echo_model, path)
    shape, pixels = MediaShape("image", 16, 8), bytes(range(128)) * 3
    first, third = (loaded.tokenize(shape, pixels, number=number) for number in (0, 2))
    assert first.parts == third.parts
    assert loaded.encode(first, 0, threading.Event()) == loaded.encode(third, 0, threading.Event())


def test_a_single_sample_is_refused_before_libmtmd_aborts(echo_model, path):
    projector.write(str(path))
    with pytest.raises(ProjectorError, match="too short"):
        load(echo_model, path)[0].tokenize(MediaShape("audio", 1), bytes(4))


@pytest.mark.slow
def test_a_wrong_projector_ends_the_start_unless_it_was_only_found(tmp_path, serve):
    (folder := tmp_path / "model").mkdir()
    flags = map(str, write_pair(folder, "llama", width=32))
    command = [*SLOTWISE, "serve", "--port", "0", "--cache-dir", str(tmp_path), "--data-dir", str(tmp_path), *flags]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1
    assert "cannot load the projector" in done.stderr.splitlines()[-1]

    server = serve("-m", folder)
    assert "takes only text" in server.log()
    recite(server, letters("text", 1100))
