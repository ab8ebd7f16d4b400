"""`slotwise keys`, on config files as people write them."""

import codecs
import resource
from datetime import UTC, datetime, timedelta

import pytest

from api.cli import main
from api.keys.holders import Holders, assign_holders
from runtime.settings.file import read_config
from runtime.settings.keys import digest_of

CONFIG = """\
# The team's server
port = 9000

# Ann runs it
[keys.ann]
Key = "hunter2"  # on the fridge
admin = true
models = [
    "chat",
]

# Bob is a guest
[ keys . "bob" ]  # until May
key = "bob's"

# The model
[models.chat]
model = "chat.gguf"\
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "config.toml").write_text(CONFIG)
    return tmp_path / "config.toml"


@pytest.fixture
def keys(path, capsys):
    def keys(*arguments, status=0):
        assert main(["keys", *arguments, "--config", str(path)]) == status
        return capsys.readouterr()

    return keys


def named(path):
    return {key.name: key for key in read_config(str(path))[2].keys}


def test_a_new_secret_is_shown_once_and_only_its_digest_is_stored(keys, path):
    path.chmod(0o640)
    before = path.stat()
    limits = "--tokens-per-day", "2m", "--max-running", "unlimited", "--models", "chat", "--weight", "0.5"
    secret = keys("add", "Zoë O. Lee", *limits, "--expires", "90d", "--admin").out.strip()
    key = named(path)["Zoë O. Lee"]
    assert key.digest == digest_of(secret.encode())
    assert (key.tokens_per_day, key.max_running, key.models, key.weight, key.admin) == (2**21, 0, ("chat",), 0.5, True)
    assert round((key.expires - datetime.now(UTC)) / timedelta(days=1)) == 90
    assert path.read_text().startswith(CONFIG)
    assert (path.stat().st_ino, path.stat().st_mode) == (before.st_ino, before.st_mode)
    listed = keys("list").out
    assert "2097152" in listed.splitlines()[3]
    assert not [hidden for hidden in (secret, key.digest, "hunter2") if hidden in listed]
    assert secret not in path.read_text()


def test_the_first_key_can_follow_the_defaults(keys, path):
    path.write_text("[key-defaults]\nmax-running = 2\n")
    keys("add", "ann")
    assert named(path)["ann"].max_running == 2


def test_a_file_is_edited_through_its_link(keys, path):
    real = path.rename(path.with_name("real.toml"))
    path.symlink_to(real)
    keys("add", "cat")
    assert path.is_symlink()
    assert "cat" in named(real)


def test_a_rotation_changes_only_the_secret(keys, path):
    digest = digest_of(keys("rotate", "ann").out.strip().encode())
    assert path.read_text() == CONFIG.replace('Key = "hunter2"  # on the fridge', f'key-sha256 = "{digest}"') + "\n"


def test_a_removal_keeps_the_comments_of_other_tables(keys, path):
    keys("remove", "bob")
    assert list(named(path)) == ["ann"]
    assert "\n# The model\n[models.chat]" in path.read_text()
    assert "last key" in keys("remove", "ann", status=1).err


def test_a_name_that_is_added_again_has_a_new_holder_though_no_server_saw_it_removed(keys, path):
    def reloaded(known):
        return assign_holders(known, "config", list(named(path).values()))

    first = reloaded(Holders())
    keys("remove", "bob")
    keys("add", "bob")
    second = reloaded(first)
    keys("rotate", "bob")
    assert [known.in_force["config"]["bob"] for known in (first, second, reloaded(second))] == [1, 2, 2]


def test_a_file_from_windows_is_edited_like_any_other(keys, path):
    path.write_bytes(codecs.BOM_UTF8 + CONFIG.replace("\n", "\r\n").encode())
    keys("remove", "bob")
    keys("add", "cat")
    assert list(named(path)) == ["ann", "cat"]
    assert path.read_bytes().count(b"\n") == path.read_bytes().count(b"\r\n")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("add ann", "already"),
        ("add Ann", "only in case"),
        ("add ../cat", "a key's name is"),
        ("add", "give the key's name"),
        ("add cat --expires 2001-01-01", "in the past"),
        ("add cat --expires 2999-01-01T12:00", "with its zone"),
        ("add cat --tokens-per-day 0", '"unlimited"'),
        ("add cat --port 1", "does not take --port"),
        ("rotate anne", "did you mean ann?"),
        ("remove hunter2", "no key has that name"),
        ("delete ann", "add, list, rotate or remove"),
    ],
)
def test_a_mistake_changes_nothing(keys, path, arguments, cause):
    said = keys(*arguments.split(), status=1)
    assert (cause in said.err, "hunter2" in said.err, said.out, path.read_text()) == (True, False, "", CONFIG)


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        ('keys = { ann = { key = "a" } }', "add cat"),
        ('[keys]\nann = { key = "a" }', "rotate ann"),
        ('chat-template = """\n[keys.ann]\nkey = "b"\n"""\n[keys.ann]\nkey = "a"', "rotate ann"),
    ],
)
def test_a_layout_that_cannot_be_edited_is_left_alone(keys, path, text, arguments):
    path.write_text(text)
    assert "nothing was changed" in keys(*arguments.split(), status=1).err
    assert path.read_text() == text


def test_a_full_disk_leaves_the_file_whole(path, monkeypatch):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    monkeypatch.setattr("builtins.print", lambda *_, **__: None)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(CONFIG) + 10, before[1]))
    try:
        status = main(["keys", "add", "cat", "--config", str(path)])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert (status, path.read_text()) == (1, CONFIG)
