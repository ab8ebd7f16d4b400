"""What is known of a stored file, and how files are chosen for a list."""

import re
import secrets
import time

from msgspec import Struct

LONGEST_LIFETIME = 3650 * 86400
# Begins the id of every file that a client can list and name.
FILE_PREFIX = "file-"
# What a file counts for at least, since even an empty one takes a row and an inode.
SMALLEST_BYTES = 4096


class StoredFile(Struct, frozen=True, kw_only=True):
    """Times are seconds since the epoch. `content_type` is as in HTTP, and may name a charset."""

    id: str
    owner: str
    filename: str
    content_type: str
    purpose: str
    size: int
    created: float
    expires: float | None

    @property
    def counted(self) -> int:
        """The bytes that it takes of its owner's quota."""
        return max(self.size, SMALLEST_BYTES)


class Selection(Struct, frozen=True, kw_only=True):
    """A page of an owner's files. It begins past the id `after`, whose file may have been deleted."""

    limit: int
    newest_first: bool = True
    after: str | None = None
    purpose: str | None = None
    ids: tuple[str, ...] | None = None
    prefix: str = FILE_PREFIX


def new_file_id(prefix: str = FILE_PREFIX) -> str:
    """Ids sort by their age, which is the order of every list."""
    return f"{prefix}{time.time_ns() // 1000:014x}{secrets.token_hex(6)}"


def is_file_id(text: str) -> bool:
    return bool(re.fullmatch(FILE_PREFIX + "[0-9a-f]{26}", text))
