"""The server's certificate, which a reload replaces when its files have changed."""

import contextlib
import ssl
from dataclasses import dataclass, field
from pathlib import Path

from hypercorn.config import Config

from runtime.errors import StartupError


@dataclass(frozen=True)
class Certificate:
    """`context` is None on a server without TLS. Reading blocks, and raises StartupError."""

    context: ssl.SSLContext | None
    _config: Config
    _contents: list[bytes] | None = field(repr=False)

    @classmethod
    def read(cls, config: Config) -> "Certificate":
        if bool(config.certfile) != bool(config.keyfile):
            raise StartupError("TLS needs both --ssl-cert-file and --ssl-key-file")
        contents = _contents(config)
        try:
            return cls(config.create_ssl_context(), config, contents)
        except OSError as error:
            raise StartupError(f"cannot use {config.certfile} and {config.keyfile} for TLS: {error}") from error

    def renewed(self) -> "Certificate":
        """Return itself if its files are as they were or have gone, so that neither holds up a key's revocation."""
        if _contents(self._config) in (self._contents, None):
            return self
        return self.read(self._config)


def _contents(config: Config) -> list[bytes] | None:
    with contextlib.suppress(OSError):
        return [Path(file).read_bytes() for file in (config.certfile, config.keyfile) if file]
    return None
