import hashlib
import re

import pytest

from api.keys.keyring import Keyring
from runtime.errors import StartupError
from runtime.settings.keys import Key
from tests.settings.support import loaded, refusal, settings
from tests.support.server import ROOT

DIGEST = hashlib.sha256(b"hunter2").hexdigest()


@pytest.fixture
def file(tmp_path):
    def file(text):
        (tmp_path / "file").write_text(text)
        return tmp_path / "file"

    return file


def test_the_manuals_example_sets_every_field(file):
    text = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/teams.md").read_text(), re.DOTALL)[0]
    ann = settings(f"--config {file(text)}").keys[0]
    limits = {"weight": 2, "tokens_per_minute": 20000, "max_running": 4, "max_tokens": 8192, "models": ("local",)}
    assert ann == Key(name="ann", digest=ann.digest, owner="key:ann", tenant="group:team", admin=False, **limits)


@pytest.mark.parametrize("line", ['key = "hunter2"', 'Key = " hunter2 "', f'key_sha256 = "{DIGEST.upper()}  -"'])
def test_a_key_is_given_as_itself_or_as_its_digest(file, line):
    assert settings(f"--config {file(f'[keys.ann]{chr(10)}{line}')}").keys[0].digest == DIGEST


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[keys]", "write each key as a table"),
        ('[keys]\nann = "hunter2"', "write each key as a table"),
        ('[[keys]]\nkey = "hunter2"', "write each key as a table"),
        ("[keys.ann]\nweight = 2", "give key or key-sha256"),
        (f'[keys.ann]\nkey = "hunter2"\nkey-sha256 = "{DIGEST}"', "not both"),
        ('[keys.ann]\nkey = ""', "key takes"),
        ("[keys.ann]\nkey = 0x10", "in quotes"),
        ('[keys.ann]\nkey = ["hunter2"]', "key takes"),
        ('[keys.ann]\nkey-sha256 = "hunter2"', "64 hexadecimal"),
        (f'[keys.ann]\nkey-sha256 = "{hashlib.sha256().hexdigest()}"', "not empty"),
        ('[keys.ann]\nkey = "hunter2"\nmax-token = 5', "did you mean max-tokens?"),
        ('[keys.ann]\nkey = "hunter2"\nmax-running = 0', "from 1 to"),
        ('[keys.ann]\nkey = "hunter2"\nport = 1', "above the first table"),
        ('[keys.ann.lee]\nkey = "hunter2"', '[keys."ann.lee"]'),
        ('[keys."../ann"]\nkey = "hunter2"', "a key's name is"),
        ('[keys.ann]\nkey = "hunter2"\n[keys.Ann]\nkey = "other"', "only in case"),
        (f'[keys.ann]\nkey = "hunter2"\n[keys.bob]\nkey-sha256 = "{DIGEST}"', "have the same key"),
    ],
)
def test_a_mistake_is_named_and_the_secret_is_not(file, text, cause):
    message = refusal(f"--config {file(text)}")
    assert cause in message
    assert "hunter2" not in message


@pytest.mark.parametrize(
    ("line", "keys", "warns"),
    [
        ("abc # carol", ("abc",), False),
        ("abc\t## carol #ops", ("abc",), False),
        ("abc #", ("abc",), False),
        ("k #9fQ2xLr7Vw0pZs4T", ("k #9fQ2xLr7Vw0pZs4T",), True),
        ("abc#def", ("abc#def",), False),
    ],
)
def test_a_line_of_the_key_file_is_one_key(file, line, keys, warns):
    result = loaded(f"--api-key-file {file(line)}")
    assert (result.settings.http.api_key, bool(result.warnings)) == (keys, warns)


def test_a_reload_cannot_open_the_server():
    keys = Keyring(settings("--api-key hunter2"), {})
    with pytest.raises(StartupError, match="no key is left"):
        keys.read(settings(), {})
    assert keys.find([b"wrong", b"hunter2"]) == Key(digest=DIGEST, owner=DIGEST, tenant=DIGEST)
