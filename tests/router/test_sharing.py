"""Which names share a model, what a model becomes at a reload, and what the reload is said to have changed."""

import shlex

import pytest

from runtime.errors import StartupError
from runtime.models.offers import find_offers
from runtime.models.sharing import check_places, group_names, successors
from runtime.settings.changes import after_reload, changes, server_changes
from tests.settings.support import settings


@pytest.fixture
def models(tmp_path):
    def models(**tables):
        text = "".join(f"[{name}]\n" + lines.replace(", ", "\n") + "\n" for name, lines in tables.items())
        (tmp_path / "models.ini").write_text(text)
        flags = f"--models-preset {tmp_path}/models.ini --data-dir {tmp_path} --cache-dir {tmp_path}"
        return group_names(find_offers(settings(flags)))

    return models


def names(groups):
    return ["".join(group.offers) for group in groups]


@pytest.mark.parametrize(
    "own",
    [
        "temp = 0.1",
        "system-prompt = Hi",
        "reasoning = off",
        "reasoning-budget = 0",
        'chat-template-kwargs = {"a": 1}',
        "chat-template = chatml",
        "alias = other",
        "sleep-idle-seconds = 5",
        "pinned = true",
        "media-urls = true",
        "m = ./sub/../x.gguf",
    ],
)
def test_what_only_fills_in_a_request_needs_no_engine_of_its_own(models, own):
    [model] = models(a="m = x.gguf", b=f"m = x.gguf, {own}")
    assert model.offer.settings.engine.models_at_once == 1


@pytest.mark.parametrize(
    "own", ["m = y.gguf", "c = 512", "ngl = 1", "embeddings = true", "mmproj = p.gguf", "lora = l.gguf", "md = d.gguf"]
)
def test_another_file_placement_pool_or_projector_does(models, own):
    assert names(models(a="m = x.gguf", b=f"m = x.gguf, {own}")) == ["a", "b"]


def test_a_repository_is_shared_before_it_is_downloaded(models):
    assert names(models(a="hf = o/r:Q8_0", b="hf = o/r:q8_0", c="hf = o/r:Q4_0")) == ["ab", "c"]


def test_a_shared_model_stays_as_long_as_any_name_asks(models):
    [model] = models(a="m = x, sleep-idle-seconds = 5", b="m = x, sleep-idle-seconds = 60")
    assert (model.idle_limit, model.pinned) == (60, False)


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        ({"a": "m = x", "b": "m = x", "c": "m = y"}, {"ab": "ab", "c": "c"}),
        ({"a": "m = x, c = 512", "b": "m = x"}, {"ab": "b"}),
        ({"a": "m = z", "b": "m = x, c = 512"}, {"ab": "b"}),
        ({"a": "m = y", "c": "m = x"}, {"ab": "c", "c": "a"}),
        ({"a": "m = y", "b": "m = y", "c": "m = y"}, {"c": "abc"}),
        ({"a": "m = z", "d": "m = y, c = 512"}, {"ab": "a", "c": "d"}),
        ({"idle": "m = y, c = 512"}, {}),
    ],
)
def test_a_loaded_model_goes_on_as_what_needs_least_change(models, after, expected):
    before = models(a="m = x", b="m = x", c="m = y")
    pairs = successors(dict(zip(names(before), before, strict=True)), models(**after), {"a", "b", "c", "idle"})
    assert {old: "".join(new.offers) for old, new in pairs.items()} == expected


def test_names_of_one_model_take_one_place_and_pins_must_leave_one(models):
    check_places(models(a="m = x, load-on-startup = 1, pinned = 1", b="m = x, load-on-startup = 1"), 1)
    with pytest.raises(StartupError, match="pinned models would leave no place"):
        check_places(models(a="m = x, pinned = 1", b="m = y"), 1)
    with pytest.raises(StartupError, match="2 models have load-on-startup"):
        check_places(models(a="m = x, load-on-startup = 1", b="m = y, load-on-startup = 1"), 1)


def test_a_reload_keeps_what_needs_a_restart():
    running = settings("--port 1 --data-dir /data")
    fresh = settings("--port 2 --data-dir /data --max-queue 5 --drain-timeout 1 --no-slots --store-size 7")
    now = after_reload(running, fresh)
    assert {change.flag for change in server_changes(running, now)} == {"max-queue", "drain-timeout", "slots"}
    assert {change.flag for change in server_changes(now, fresh)} == {"port", "store-size"}


def test_a_change_is_worded_without_secrets_or_long_texts():
    fresh = settings(f"--api-key secret --hf-token secret --system-prompt {shlex.quote('long ' * 50)} -c 512")
    said = set(map(str, changes(settings(""), fresh)))
    assert {"api-key", "hf-token", "system-prompt", "ctx-size unset -> 512"} <= said
    assert "secret" not in str(said)
