"""A certificate that is renewed while the server runs."""

import shutil
import ssl

import pytest

from tests.reliability.wire import write_certificate
from tests.router.editing import edited
from tests.support.server import wait_for

CONFIG = "ssl-cert-file = '{}'\nssl-key-file = '{}'\n[models.chat]\nmodel = '{}'\n"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
@pytest.mark.parametrize("loop", ["asyncio", "trio"])
def test_a_reload_takes_a_renewed_certificate_and_refuses_a_broken_one(tmp_path, echo_model, loop):
    cert, key = write_certificate(tmp_path)
    with edited(tmp_path, CONFIG.format(cert, key, echo_model), "--loop", loop, wait=False) as config:
        wait_for(lambda: "listening" in config.server.log())
        address = "127.0.0.1", config.server.port
        first = ssl.get_server_certificate(address)
        assert "with no change" in config.hang_up()

        cert.write_text("half of a certificate")
        assert "nothing was reloaded" in config.hang_up()
        cert.unlink()
        assert "with no change" in config.hang_up()
        assert ssl.get_server_certificate(address) == first

        write_certificate(tmp_path)
        assert "certificate changed" in config.hang_up()
        assert first != ssl.get_server_certificate(address) == cert.read_text()
