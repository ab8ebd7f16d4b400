"""Whose a name's data is, across restarts and between servers that share a data folder."""

import pytest

from api.keys.holders import FILE_NAME
from api.keys.keyring import Keyring
from runtime.errors import StartupError
from tests.settings.support import settings


@pytest.fixture
def configure(tmp_path):
    def configure(config="a.toml", **secrets):
        tables = "".join(f'[keys.{name}]\nkey = "{secret}"\n' for name, secret in secrets.items())
        (tmp_path / config).write_text(f"version = 1\n{tables}")
        return settings(f"--config {tmp_path / config} --data-dir {tmp_path / 'data'}")

    return configure


def names(configured):
    return [key.name for key in Keyring(configured, {}).named()]


def test_a_restart_keeps_a_rotated_name_and_renumbers_one_that_was_removed(configure):
    assert names(configure(intern="first")) == ["intern"]
    assert names(configure(intern="rotated")) == ["intern"]
    assert names(configure()) == []
    assert names(configure(intern="second")) == ["intern#2"]
    assert names(configure(intern="second rotated")) == ["intern#2"]
    assert names(configure(intern="rotated")) == ["intern"]


def test_servers_with_one_folder_share_a_name_only_if_they_give_it_the_same_secret(configure):
    assert names(configure("a.toml", ci="one")) == ["ci"]
    assert names(configure("b.toml", ci="two")) == ["ci#2"]
    assert names(configure("c.toml", ci="one")) == ["ci"]


def test_a_folder_that_cannot_be_written_stops_no_reload_and_is_written_later(configure, tmp_path):
    (tmp_path / "data").touch()
    keyring = Keyring(configure(intern="first", ops="admin"), {})
    keyring.read(configure(ops="admin"), {})
    assert keyring.read(configure(intern="second"), {})[0].name == "intern#2"
    (tmp_path / "data").unlink()
    keyring.read(configure(intern="second"), {})
    assert names(configure(intern="second")) == ["intern#2"]
    assert (tmp_path / "data" / FILE_NAME).stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("content", ['{"version": 2}', "{"])
def test_a_record_that_cannot_be_read_is_named_and_left_alone(configure, tmp_path, content):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / FILE_NAME).write_text(content)
    with pytest.raises(StartupError, match=FILE_NAME):
        names(configure(intern="first"))
    assert (tmp_path / "data" / FILE_NAME).read_text() == content
