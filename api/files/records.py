"""What is known of a stored file, and how files are chosen for a list."""

import re
import secrets
import time

from msgspec import Struct

LONGEST_LIFETIME = 3650 * 86400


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


class Selection(Struct, frozen=True, kw_only=True):
    """A page of an owner's files. It begins past the id `after`, whose file may have been deleted."""

    limit: int
    newest_first: bool = True
    after: str | None = None
    purpose: str | None = None
    ids: tuple[str, ...] | None = None


def new_file_id() -> str:
    """Ids sort by their age, which is the order of every list."""
    return f"file-{time.time_ns() // 1000:014x}{secrets.token_hex(6)}"


def is_file_id(text: str) -> bool:
    return bool(re.fullmatch(r"file-[0-9a-f]{26}", text))
