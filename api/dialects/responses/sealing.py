"""The `encrypted_content` of a compaction item. Only the key that it was made for can have it read, and only here."""

import base64
import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from api.dialects.wire import Json
from runtime.errors import RequestError

# Clients store these items, so every later release opens them. The number is the format's version.
_PREFIX = "slotwise-1."
_NONCE_BYTES = 12


def is_sealed(item: Json) -> bool:
    """Whether this is a compaction item of slotwise's. Codex has other names for its type."""
    content = item.get("encrypted_content")
    is_compaction = item.get("type") in ("compaction", "compaction_summary", "context_compaction")
    return is_compaction and isinstance(content, str) and content.startswith(_PREFIX)


class Seal:
    """AES-256-GCM under the server's `secret`, with the owner as associated data."""

    def __init__(self, secret: bytes, owner: str) -> None:
        self._cipher = AESGCM(secret)
        self._owner = owner.encode()

    def close(self, data: bytes) -> str:
        nonce = os.urandom(_NONCE_BYTES)
        return _PREFIX + base64.urlsafe_b64encode(nonce + self._cipher.encrypt(nonce, data, self._owner)).decode()

    def open(self, content: str) -> bytes:
        try:
            data = base64.urlsafe_b64decode(content.removeprefix(_PREFIX))
            return self._cipher.decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], self._owner)
        except (ValueError, InvalidTag):
            message = (
                "A compaction item cannot be decrypted: it was made for another API key or under another "
                "compaction-secret.json, or it has been changed. Send the history that it stands for in its place."
            )
            raise RequestError(message, param="input") from None
