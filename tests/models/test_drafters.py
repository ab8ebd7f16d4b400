"""Which drafter a model from the hub gets."""

import pytest
from structlog.testing import capture_logs

from runtime.llama.planning import place
from runtime.models.resolve import resolve_model, with_draft
from runtime.models.selection import choose_drafter
from runtime.placement.plan import TargetMachine
from tests.settings.support import loaded
from tests.support import echo_drafters


@pytest.fixture
def drafter(hub, tmp_path):
    """The name of the drafter that the flags lead to."""

    def drafter(flags):
        file = with_draft(loaded(flags).settings.model, tmp_path / "cache").engine.model_draft
        return file and file.rpartition("/")[2]

    return drafter


@pytest.mark.parametrize(
    ("files", "spec_type", "chosen"),
    [
        ("mtp-m-F16.gguf mtp-m-Q8_0.gguf dflash-m.gguf", "auto", "mtp-m-Q8_0.gguf"),
        ("mtp-m.gguf dflash-m.gguf eagle3-m.gguf", "draft-dflash", "dflash-m.gguf"),
        ("eagle3-m.gguf m-dspark-Q8_0.gguf", "auto", "m-dspark-Q8_0.gguf"),
        ("dflash-m.gguf", "draft-mtp", None),
        ("other-Q4_0.gguf mtp-other.gguf", "auto", None),
        ("other-Q4_0.gguf mtp-other.gguf dflash-m-F16.gguf", "auto", "dflash-m-F16.gguf"),
        ("mmproj-m.gguf elsewhere/mtp-m.gguf", "auto", None),
    ],
)
def test_the_nearest_drafter_of_the_kind_is_chosen(files, spec_type, chosen):
    assert choose_drafter(["m-Q4_K_M.gguf", *files.split()], "m-Q4_K_M.gguf", spec_type) == chosen


def test_a_repositorys_drafter_is_fetched_once_unless_it_is_not_wanted(hub, drafter):
    hub.files |= dict.fromkeys(("mtp-tiny.gguf", "dflash-tiny.gguf"), b"GGUF")
    for unwanted in ("--spec-type ngram", "--spec-type none", "--embeddings"):
        assert drafter(f"-hf acme/tiny {unwanted}") is None
    assert drafter("-hf acme/tiny -md own.gguf") == "own.gguf"
    assert drafter("-hf acme/tiny") == "mtp-tiny.gguf"
    assert hub.downloads == ["tiny-Q4_K_M.gguf", "mtp-tiny.gguf"]
    hub.requests = 0
    assert drafter("-hf acme/tiny") == "mtp-tiny.gguf"
    with capture_logs() as logs:
        assert drafter("-hf acme/tiny --spec-type draft-dflash --offline") is None
    assert "dflash-tiny.gguf of acme/tiny is not in the cache" in logs[0]["cause"]
    assert hub.requests == 0
    assert drafter("-hf acme/tiny --spec-type draft-dflash2") == "dflash-tiny.gguf"


def test_a_repository_that_is_named_for_drafting_gives_its_model_or_its_drafter(hub, drafter):
    hub.files["dflash-tiny-Q8_0.gguf"] = b"GGUF"
    assert drafter("-m m.gguf -hfd acme/tiny") == "tiny-Q4_K_M.gguf"
    assert drafter("-m m.gguf -hfd acme/tiny --spec-type draft-dflash") == "dflash-tiny-Q8_0.gguf"
    hub.files = dict.fromkeys(("eagle3-tiny-F16.gguf", "eagle3-tiny-Q8_0.gguf"), b"GGUF")
    assert drafter("-m m.gguf -hfd acme/tiny:F16") == "eagle3-tiny-F16.gguf"


@pytest.mark.parametrize(
    ("name", "spec_type", "logged"), [("dflash", "draft-dflash", ""), ("assistant", "ngram", "head of another model")]
)
def test_a_drafter_that_was_only_found_is_used_if_it_fits(hub, tmp_path, name, spec_type, logged):
    pairs = echo_drafters.write_pairs(tmp_path)
    hub.files = {"tiny.gguf": pairs["dflash"][1].read_bytes(), "dflash-tiny.gguf": pairs[name][3].read_bytes()}
    model = with_draft(loaded("-hf acme/tiny -c 4096").settings.model, tmp_path / "cache")
    with capture_logs() as logs:
        settings = place(resolve_model(model.source, tmp_path / "cache"), model, TargetMachine(1 << 32)).settings
    assert (settings.spec_type, bool(settings.model_draft)) == (spec_type, not logged)
    assert logged in "".join(line.get("cause", "") for line in logs)
