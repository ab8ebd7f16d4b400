import pytest

from tests.batches.support import User
from tests.support.server import serving

KEYS = """
[keys.ann]
key = "secret-of-ann"
[keys.bob]
key = "secret-of-bob"
[keys.poor]
key = "secret-of-poor"
tokens-per-minute = 30000
[keys.daily]
key = "secret-of-daily"
tokens-per-day = 10000
[keys.root]
key = "secret-of-root"
admin = true
"""


@pytest.fixture(scope="package")
def server(tmp_path_factory, echo_model):
    folder = tmp_path_factory.mktemp("batches")
    (folder / "config.toml").write_text(KEYS)
    flags = "--config", folder / "config.toml", "-np", 4, "-c", 8192, "--context-shift", "--max-body-size", "1m"
    with serving(folder, "-m", echo_model, *flags) as server:
        yield server


@pytest.fixture
def ann(server):
    return User(server, "ann")
